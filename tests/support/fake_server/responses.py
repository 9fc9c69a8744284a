"""OpenAI's Responses. Nothing is stored, so reasoning can come back only in its encrypted form."""

from itertools import count, pairwise

from fake_server.chat import error
from fake_server.rules import Entry, Prompt, as_json, require, require_name, schemas, sign, text_of, unsign

__all__ = ["check", "error", "read", "reply"]

CALLS, RESULTS = ("function_call", "custom_tool_call"), ("function_call_output", "custom_tool_call_output")
CHATGPT_BACKEND = "/backend-api/codex"  # the path of a ChatGPT login's upstream
LITE_HEADER = "x-openai-internal-codex-responses-lite"
numbers = count()


def check_sender(body, path, headers):
    if LITE_HEADER in headers:
        context = (body.get("reasoning") or {}).get("context")
        require(context == "all_turns", "Responses-Lite requires reasoning.context to be all_turns")
        require(body.get("parallel_tool_calls") is False, "Responses-Lite requires parallel_tool_calls=false")
    if path.startswith(CHATGPT_BACKEND):
        require("max_output_tokens" not in body, "Unsupported parameter: max_output_tokens")
        require(body.get("store") is False, "store must be set to false")


def named_tools(body):
    """The service's own tools, such as web search, have only a type."""
    return [tool for tool in body.get("tools", ()) if "name" in tool or tool.get("type") == "function"]


def check(body):
    require("seed" not in body, "Unknown parameter: 'seed'.")
    for tool in named_tools(body):
        require_name(tool["name"])
    ids = [item["id"] for item in body["input"] if "id" in item]
    require(len(ids) == len(set(ids)), "duplicate item id")
    called, waiting = set(), set()
    for item, following in pairwise([*body["input"], {}]):
        if item.get("type") in CALLS:
            require_name(item["name"])
            require(len(item["call_id"]) <= 64, "call_id is too long")
            called.add(item["call_id"])
            waiting.add(item["call_id"])
        elif item.get("type") in RESULTS:
            require(item["call_id"] in called, "no tool call found for this output")
            waiting.discard(item["call_id"])  # a call may have several outputs
        elif item.get("type") == "reasoning":
            require(item.get("encrypted_content"), "the reasoning item is not stored")
            unsign(item["encrypted_content"])
            followed = following.get("type") in (*CALLS, "reasoning")
            require(followed or following.get("role") == "assistant", "reasoning needs its following item")
        elif item.get("role") == "user":
            require(not waiting, "no tool output found for a function call")
    require(not waiting, "no tool output found for a function call")


def read(body):
    entries = [Entry("system", body["instructions"])] if body.get("instructions") else []
    for item in body["input"]:
        kind = item.get("type", "message")
        if kind == "additional_tools":
            entries.append(Entry("system", as_json(item["tools"])))
        elif kind in RESULTS:
            entries.append(Entry("tool", text_of(item["output"])))
        elif kind == "agent_message":  # from one of Codex's agents to another
            entries.append(Entry("user", text_of(item["content"])))
        elif kind == "message" and item["role"] != "assistant":
            entries.append(Entry(item["role"], text_of(item["content"])))
        else:
            if entries[-1].role != "assistant":
                entries.append(Entry("assistant"))
            if kind == "reasoning":
                entries[-1].hidden += unsign(item["encrypted_content"])[0]
            elif kind in CALLS:
                entries[-1].calls.append((item["name"], item.get("arguments") or item.get("input", "")))
            else:
                entries[-1].text += text_of(item["content"])
    keeps = (body.get("reasoning") or {}).get("context") != "current_turn"
    return Prompt(schemas(named_tools(body)), entries, keeps)


def reply(body, say, tokens):
    output = []
    if say.thinks:
        summary = [{"type": "summary_text", "text": say.thinking}] if say.thinking else []
        output.append({"type": "reasoning", "id": f"rs_{next(numbers)}", "summary": summary})
        if "reasoning.encrypted_content" in (body.get("include") or ()):
            output[0]["encrypted_content"] = sign(say.thinking_tokens)
    if say.text:
        part = {"type": "output_text", "text": say.text, "annotations": []}
        if say.refused:
            part = {"type": "refusal", "refusal": say.text}
        message = {"type": "message", "id": f"msg_{next(numbers)}", "role": "assistant"}
        output.append(message | {"status": "completed", "content": [part]})
    for id_, name, given in say.calls:
        call = {"type": "function_call", "id": f"fc_{next(numbers)}", "status": "completed"}
        if name == "exec":  # Codex's tool for JavaScript takes free text
            output.append(call | {"type": "custom_tool_call", "call_id": id_, "name": name, "input": given})
        else:
            output.append(call | {"call_id": id_, "name": name, "arguments": as_json(given)})
    refused = None if say.text else "content_filter"
    reason = say.reason(done=None, calls=None, cut_off="max_output_tokens", refused=refused)
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": body["model"],
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": reason} if reason else None,
        "output": output,
        "usage": {
            "input_tokens": tokens,
            "input_tokens_details": {"cached_tokens": say.cache_read},
            "output_tokens": say.total_output,
            "output_tokens_details": {"reasoning_tokens": say.thinking_tokens},
            "total_tokens": tokens + say.total_output,
        },
    }
