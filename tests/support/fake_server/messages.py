"""Anthropic's Messages. Haiku 4.5 and Sonnet 4.5 follow the older thinking rules, other names the newer."""

import json
import re
from dataclasses import replace
from itertools import count, groupby

from fake_server.rules import Entry, Prompt, require, require_name, schemas, sign, text_of, unsign

numbers = count()


def is_older(body):
    return "haiku-4-5" in body["model"] or "sonnet-4-5" in body["model"]


def blocks_of(message):
    content = message["content"]
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content


def binding(body, before):
    """Newer models bind a thinking block to all that came before it, which a deferred tool did not."""

    def bare(value):
        if isinstance(value, dict):
            return {key: bare(item) for key, item in value.items() if key != "cache_control"}
        return [bare(item) for item in value] if isinstance(value, list) else value

    if is_older(body):
        return ""
    tools = [tool for tool in body.get("tools", ()) if not tool.get("defer_loading")]
    earlier = [message | {"content": blocks_of(message)} for message in body["messages"][:before]]
    return str(hash(json.dumps(bare([body.get("system"), tools, earlier]), sort_keys=True)))


def wants_thinking(body):
    return body.get("thinking", {}).get("type") == "enabled"


def thinking_went_off(body):
    """Older models stop thinking, with no error, if the turn in progress does not open with a block."""
    if not is_older(body) or not wants_thinking(body):
        return False
    opening = None
    for message in body["messages"]:
        kinds = [block["type"] for block in blocks_of(message)]
        if message["role"] == "user" and "text" in kinds:
            opening = None
        elif message["role"] == "assistant" and opening is None:
            opening = kinds[0]
    return opening not in (None, "thinking")


def check_sender(body, path, headers):
    if headers.get("authorization", "").startswith("Bearer sk-ant-oat"):  # a subscription's token
        is_own = re.search("Claude (Code|Agent SDK)", text_of(body.get("system")))
        require(is_own, "this credential is only authorized for use with Claude Code")


def check_system_messages(messages):
    """Neighbours are judged together. One that only sets the effort may stand anywhere."""
    runs = [(role, list(run)) for role, run in groupby(messages, key=lambda message: message["role"])]
    roles = [None, *(role for role, _ in runs), None]
    for place, (role, run) in enumerate(runs):
        if role == "system" and any(map(blocks_of, run)):
            require(roles[place] == "user", "a system message must follow a user turn")
            require(roles[place + 2] != "user", "a system message must precede an assistant turn, or be last")


def check_references(body):
    """A reference needs its tool. No source says that an old call to a deferred tool needs its reference."""
    names = {tool["name"] for tool in body.get("tools", ())}
    for message in body["messages"]:
        for result in blocks_of(message):
            if result["type"] == "tool_result" and isinstance(result.get("content"), list):
                referred = {part["tool_name"] for part in result["content"] if "tool_name" in part}
                require(referred <= names, "a tool reference was not found in the available tools")


def check(body):
    messages = body["messages"]
    turns = [message["role"] for message in messages if message["role"] != "system"]
    require(turns[:1] == ["user"], "the first message must be the user's")
    check_system_messages(messages)
    check_references(body)
    require(json.dumps(body).count('"cache_control"') <= 4, "at most 4 blocks with cache_control")
    if wants_thinking(body):
        budget = body["thinking"].get("budget_tokens", 0)
        require("haiku-5" not in body["model"], "thinking.type enabled is not supported for this model")
        require(budget >= 1024, "budget_tokens must be at least 1024")
        require(budget < body["max_tokens"], "max_tokens must be greater than budget_tokens")
        require(body.get("temperature", 1) == 1, "temperature must be 1 when thinking is on")
    for tool in body.get("tools", ()):
        require_name(tool["name"])
    waiting = []
    for place, message in enumerate(messages):
        blocks = blocks_of(message)
        if not blocks and message["role"] == "system" and "output_config" in message:
            continue
        require(blocks, "an empty message")
        answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        require(
            sorted(answered) == sorted(waiting), "each tool_use needs its tool_result in the next message"
        )
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        require(not waiting or body.get("tools"), "tool_use blocks need tools to be defined")
        for block in blocks:
            if block["type"] == "text":
                require(block["text"].strip(), "text blocks must not be blank")
            elif block["type"] == "tool_use":
                require(isinstance(block["input"], dict), "input must be an object")
                require_name(block["name"])
            elif block["type"] == "thinking":
                same = unsign(block["signature"])[1] == binding(body, place)
                require(same, "the block is bound to a different conversation")
    require(not waiting, "each tool_use needs its tool_result in the next message")


def read(body):
    entries = [Entry("system", text_of(body["system"]))] if body.get("system") else []
    thinks = not is_older(body) or (wants_thinking(body) and not thinking_went_off(body))
    for message in body["messages"]:
        blocks = blocks_of(message)
        entries += [Entry("tool", text_of(b["content"])) for b in blocks if b["type"] == "tool_result"]
        calls = [(b["name"], json.dumps(b["input"])) for b in blocks if b["type"] == "tool_use"]
        hidden = sum(unsign(b["signature"])[0] for b in blocks if b["type"] == "thinking" and thinks)
        if text_of(blocks) or calls:
            entries.append(Entry(message["role"], text_of(blocks), calls, hidden=hidden))
    return Prompt(schemas(body.get("tools", ()), "input_schema"), entries, not is_older(body))


def reply(body, say, tokens):
    if is_older(body) and (not wants_thinking(body) or thinking_went_off(body)):
        say = replace(say, thinking=None, thinking_tokens=0)
    content = []
    if say.thinks:
        signature = sign(say.thinking_tokens, binding(body, None))
        content.append({"type": "thinking", "thinking": say.thinking or "", "signature": signature})
    if say.text:
        content.append({"type": "text", "text": say.text})
    content += [
        {"type": "tool_use", "id": id_, "name": name, "input": given} for id_, name, given in say.calls
    ]
    usage = {
        "input_tokens": tokens - say.cache_read - say.cache_write,
        "cache_read_input_tokens": say.cache_read,
        "cache_creation_input_tokens": say.cache_write,
        "output_tokens": say.total_output,
    }
    if say.thinking_tokens:
        usage["output_tokens_details"] = {"thinking_tokens": say.thinking_tokens}
    return {
        "id": f"msg_{next(numbers)}",  # Claude Code joins replies that have the same id
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": content,
        "stop_reason": say.reason(done="end_turn", calls="tool_use", cut_off="max_tokens", refused="refusal"),
        "usage": usage,
    }


def error(fail):
    return {"type": "error", "error": {"type": "api_error", "message": fail.message, **fail.fields}}
