"""One agent's history in each of the three protocols."""

import json

from scripted import filler

from context_trials.harness.wire.protocols import CODECS

SCHEMA = {"type": "object", "properties": {}}
ABSENT = object()  # as the value of a field, leaves it out of the request
TOOLS = {
    "chat": [
        {"type": "function", "function": {"name": "read", "description": "Read.", "parameters": SCHEMA}}
    ],
    "messages": [{"name": "read", "description": "Read.", "input_schema": SCHEMA}],
    "responses": [{"type": "function", "name": "read", "description": "Read.", "parameters": SCHEMA}],
}


def tool_turn(protocol, results, arguments=None):
    """A reply that calls `read` once for each of `results`, which are by call id, and then the results."""
    arguments = arguments or {}
    function = {"name": "read", "arguments": json.dumps(arguments)}
    if protocol == "chat":
        calls = [{"id": id_, "type": "function", "function": function} for id_ in sorted(results)]
        answers = [{"role": "tool", "tool_call_id": id_, "content": text} for id_, text in results.items()]
        return [{"role": "assistant", "content": None, "tool_calls": calls}, *answers]
    if protocol == "messages":
        calls = [
            {"type": "tool_use", "id": id_, "name": "read", "input": arguments} for id_ in sorted(results)
        ]
        answers = [
            {"type": "tool_result", "tool_use_id": id_, "content": text} for id_, text in results.items()
        ]
        return [{"role": "assistant", "content": calls}, {"role": "user", "content": answers}]
    calls = [{"type": "function_call", "call_id": id_, **function} for id_ in sorted(results)]
    return calls + [
        {"type": "function_call_output", "call_id": i, "output": text} for i, text in results.items()
    ]


def history(protocol, turns, request="Go."):
    items = [{"role": "user", "content": request}]
    for n in range(turns):
        items += tool_turn(protocol, {f"c{n}": f"{filler(300)}end{n}"})
    return items


def request_body(protocol, items, **fields):
    codec = CODECS[protocol]
    body = {"model": "my-model", codec.limit_field: 100, "tools": TOOLS[protocol], **fields}
    body = {name: value for name, value in body.items() if value is not ABSENT}
    if codec.system_field:
        return {codec.system_field: "Be brief.", codec.history_field: items, **body}
    return {"messages": [{"role": "system", "content": "Be brief."}, *items], **body}
