"""What must change when an agent's protocol is not the model's, and its calls go through `Model.complete`."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from context_trials.harness.core.errors import Halt
from context_trials.harness.core.model import Reply
from context_trials.harness.wire.codec import Codec, read_tool
from context_trials.harness.wire.content import Json
from context_trials.harness.wire.request import ClientRequest

Warn = Callable[[str], None]


class Translator:
    def __init__(self, replies: int = 0, call_ids: Iterable[str] = ()) -> None:
        """A resumed agent has had some replies already."""
        self._replies, self._call_ids = replies, set(call_ids)

    def with_plain_tools(self, codec: Codec, request: ClientRequest, warn: Warn) -> ClientRequest:
        """Any model can call a function. Only the agent's own provider knows its other kinds of tool."""
        if request.tools_in_history:
            raise Halt(
                f"for a model named {request.model}, the agent offers tools that cannot be translated. "
                "Set agent.model_name to a name that it does not know, such as agent.model_name=model"
            )
        given = request.body.get("tools") or []
        functions = []
        for tool in given:
            if _is_function(tool):
                functions.append({name: value for name, value in tool.items() if name != "defer_loading"})
        left_out = [read_tool(tool).name for tool in given if not _is_function(tool)]
        if left_out:
            warn(f"these tools cannot be translated, and were left out: {', '.join(left_out)}")
        if any(entry.media_tokens for entry in request.entries):
            warn("an image or another attachment cannot be translated, and was left out")
        return request if functions == given else codec.read_request(request.body | {"tools": functions})

    def write_reply(self, codec: Codec, reply: Reply, model: str, warn: Warn) -> Json:
        """Agents need each call to have an id of its own, which a local model does not give it."""
        self._replies += 1
        if reply.message.has_thinking:
            warn("the model's thinking cannot be translated, so later turns go without it")
        calls = []
        for call in reply.message.calls:
            unique = f"{call.id}_{self._replies}" if call.id in self._call_ids else call.id
            self._call_ids.add(unique)
            calls.append(replace(call, id=unique, extra={}))
        message = replace(reply.message, calls=tuple(calls))
        return codec.write_reply(replace(reply, message=message), model, f"reply_{self._replies}")


def _is_function(tool: Json) -> bool:
    return tool.get("type") == "function" or "input_schema" in tool
