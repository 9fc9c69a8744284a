"""Chat Completions, as OpenAI, DeepSeek, OpenRouter and vLLM serve it."""

import json
import re

from fake_server.rules import (
    Entry,
    Prompt,
    Refused,
    as_json,
    require,
    require_name,
    schemas,
    sign,
    text_of,
    unsign,
)

GPT_5_6_OR_LATER = re.compile(r"gpt-(5\.[6-9]|[6-9])")


def check(body):
    model = body.get("model", "").lower()
    messages = [m for m in body["messages"] if m["role"] != "system"]
    require(messages and messages[0]["role"] == "user", "the first message must be the user's")
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            require(message["tool_call_id"] in waiting, "a tool message must answer a tool call")
            waiting.remove(message["tool_call_id"])
            continue
        require(not waiting, "tool calls must be followed by their results")
        require(message.get("content") or message.get("tool_calls"), "an empty message")
        require("cache_control" not in message, "unknown field cache_control")
        if model.startswith("deepseek") and message["role"] == "assistant" and body.get("tools"):
            require(message.get("reasoning_content"), "reasoning_content must be passed back")
        for call in message.get("tool_calls") or ():
            waiting.append(call["id"])
            require_name(call["function"]["name"])
            try:
                json.loads(call["function"]["arguments"])
            except ValueError:
                raise Refused("arguments are not JSON") from None
    require(not waiting, "tool calls must be followed by their results")
    require(body.get("tools") != [], "tools must not be empty")
    if body.get("tools") and GPT_5_6_OR_LATER.match(model):
        require(body.get("reasoning_effort") == "none", "function tools with reasoning need /v1/responses")
    for tool in body.get("tools", ()):
        require_name(tool["function"]["name"])
    if re.search("mistral|gemma", model):
        spoken = [m["role"] for m in messages if m["role"] != "tool" and not m.get("tool_calls")]
        alternate = all(role == ("user", "assistant")[place % 2] for place, role in enumerate(spoken))
        require(alternate, "conversation roles must alternate")


def read(body):
    entries = [
        Entry(
            message["role"],
            text_of(message.get("content")),
            [(c["function"]["name"], c["function"]["arguments"]) for c in message.get("tool_calls") or ()],
            message.get("reasoning_content") or "",
            sum(unsign(detail["data"])[0] for detail in message.get("reasoning_details", ())),
        )
        for message in body["messages"]
    ]
    tools = schemas(tool["function"] for tool in body.get("tools", ()))
    return Prompt(tools, entries, keeps_old_thinking="qwen" not in body["model"].lower())


def reply(body, say, tokens):
    model = body["model"]
    message = {"role": "assistant", "content": say.text}
    if say.refused and say.text:  # the model declines in words. A filter leaves none
        message = {"role": "assistant", "content": None, "refusal": say.text}
    if say.thinks and model.startswith(("google/", "openai/", "anthropic/")):  # OpenRouter's names
        detail = {"type": "reasoning.encrypted", "data": sign(say.thinking_tokens), "id": None, "index": 0}
        message |= {"reasoning": say.thinking, "reasoning_details": [detail]}
    elif say.thinking and not model.startswith("gpt-6"):  # OpenAI returns thinking only from Responses
        message["reasoning_content"] = say.thinking
    if say.calls:
        message["tool_calls"] = [
            {"id": id_, "type": "function", "function": {"name": name, "arguments": as_json(given)}}
            for id_, name, given in say.calls
        ]
    refused = "stop" if say.text else "content_filter"
    reason = say.reason(done="stop", calls="tool_calls", cut_off="length", refused=refused)
    usage = {
        "prompt_tokens": tokens,
        "completion_tokens": say.total_output,
        "total_tokens": tokens + say.total_output,
        "prompt_tokens_details": {"cached_tokens": say.cache_read},
    }
    if say.thinking_tokens:
        usage["completion_tokens_details"] = {"reasoning_tokens": say.thinking_tokens}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": usage,
    }


def error(fail):
    return {"error": {"type": "api_error", "message": fail.message, **fail.fields}}
