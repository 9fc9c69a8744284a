"""Cuts that a provider makes: which models have them, how they are asked for, and what comes back.

See docs/strategies.md for the documents that these shapes follow.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from context_trials.harness.core.errors import ProviderError
from context_trials.harness.core.messages import COMPACTION, Message, ProviderEdit
from context_trials.harness.core.model import Reply
from context_trials.harness.models import provider
from context_trials.harness.wire.content import Json, read_content
from context_trials.harness.wire.usage import read_usage

CLEAR_TOOL_USES = "clear_tool_uses_20250919"
ACCESS = ("api_base", "base_url", "api_key", "organization", "extra_headers", "ssl_verify", "timeout")
OPAQUE = "[an encrypted item from the provider's compaction]"  # for readers of the episode. It is never sent


def features(name: str) -> tuple[str, ...]:
    maker, entry = provider.split_name(name)[0], provider.table_entry(name)
    on_responses = "/v1/responses" in entry.get("supported_endpoints", ()) or entry.get("mode") == "responses"
    found = {
        "anthropic-clear": maker == "anthropic" and (provider.claude_version(name) or (4, 0)) >= (4, 0),
        "anthropic-compact": maker == "anthropic" and entry.get("supports_anthropic_compaction"),
        "openai-compact": maker == "openai" and (on_responses or "responses/" in name),
    }
    return tuple(feature for feature, present in found.items() if present)


def as_sent(message: Message) -> Message:
    """A compaction opens our view as a user message. To the provider it is something that the model said."""
    return replace(message, role="assistant", content="") if COMPACTION in message.thinking else message


def for_claude(request: Json, edit: ProviderEdit | None) -> Json:
    """The arguments of `litellm.completion`, which adds the beta headers."""
    for message in request["messages"]:
        if COMPACTION in message:
            message.update(
                content=None, provider_specific_fields={"compaction_blocks": [message.pop(COMPACTION)]}
            )
    if edit is None:
        return request
    if edit.kind == "compact":
        return request | {"compaction": {"type": "summarize"}}
    clear = {
        "type": CLEAR_TOOL_USES,
        "trigger": {"type": "input_tokens", "value": edit.trigger},
        "keep": {"type": "tool_uses", "value": edit.keep},
    }
    return request | {"context_management": {"edits": [clear]}}


def read_claude(reply: Reply, body: Mapping[str, Any], edit: ProviderEdit) -> Reply:
    """`body` is the provider's own JSON. litellm has already added up the usage of its iterations."""
    if edit.kind == "compact":
        blocks = [
            block for block in body["content"] if block["type"] == "compaction" and block.get("content")
        ]
        compacted = tuple(Message("user", block["content"], thinking={COMPACTION: block}) for block in blocks)
        summary = Message("assistant", "".join(message.content for message in compacted))
        return replace(
            reply, message=summary, compacted=compacted, cut_off=body["stop_reason"] == "max_tokens"
        )
    applied = (body.get("context_management") or {}).get("applied_edits") or ()
    cleared = sum(done["cleared_tool_uses"] for done in applied if done["type"] == CLEAR_TOOL_USES)
    # litellm files the report among the fields that we send back, where it would pass for thinking.
    fields = dict(reply.message.thinking)
    specific = dict(fields.pop("provider_specific_fields", {}))
    specific.pop("context_management", None)
    if specific:
        fields["provider_specific_fields"] = specific
    return replace(reply, message=replace(reply.message, thinking=fields), cleared_results=cleared)


def for_responses(request: Json) -> Json:
    """The arguments of `Connection.completion` for a turn after a compaction, which only Responses reads."""
    messages = [message for message in request["messages"] if COMPACTION not in message]
    model = f"openai/responses/{provider.bare_name(request['model'])}"
    return request | {"model": model, "messages": messages, "input": _responses_input(request["messages"])}


def for_compact(request: Json) -> Json:
    """The arguments of `litellm.compact_responses`. That endpoint takes no other settings of the model."""
    tools = [{"type": "function", **tool["function"]} for tool in request.get("tools", ())]
    body = {"input": _responses_input(request["messages"]), "tools": tools or None}
    access = {name: request[name] for name in ACCESS if name in request}
    return {"model": f"openai/{provider.bare_name(request['model'])}", **body, **access}


def _responses_input(messages: Sequence[Json]) -> list[Any]:
    """The `input` that litellm writes for a turn, so that the cache holds it, with the compacted items."""
    from litellm.completion_extras.litellm_responses_transformation.transformation import (
        LiteLLMResponsesTransformationHandler,
    )

    convert = LiteLLMResponsesTransformationHandler().convert_chat_completion_messages_to_responses_api
    items = []
    for is_compacted, run in groupby(messages, key=lambda message: COMPACTION in message):
        if is_compacted:
            items += [message[COMPACTION] for message in run]
        else:
            items += convert(list(run), preserve_system_instructions=False, replay_openai_history=True)[0]
    return items


def read_openai(body: Mapping[str, Any], model: str) -> Reply:
    """The answer of /responses/compact. All of its output is the next input."""
    raw = body.get("usage") or {}
    usage, output = read_usage(raw), body.get("output") or []
    if not usage.input:
        raise ProviderError(f"{model} answered without token counts")
    # The item cannot be counted. Until the next reply says better, it is taken to be all the output.
    size = usage.output - ((raw.get("output_tokens_details") or {}).get("reasoning_tokens") or 0)
    compacted = []
    for item in output:
        text = read_content(item.get("content"))[0]
        if item.get("role") == "user":
            compacted.append(Message("user", text))
        elif item.get("role") != "system":  # every request opens with that anyway
            hidden = size if item["type"] == "compaction" else 0
            compacted.append(
                Message("user", text or OPAQUE, thinking={COMPACTION: item}, thinking_tokens=hidden)
            )
    succeeded = any(item.get("type") == "compaction" for item in output)
    return Reply(
        Message("assistant", OPAQUE), usage, raw_usage=raw, compacted=tuple(compacted) if succeeded else ()
    )
