"""A strategy in the user's own agent, on its own list of messages."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import BaseModel

from context_trials.harness.context.meter import Meter, Models
from context_trials.harness.context.thread import Thread
from context_trials.harness.core.errors import BadInput, StrategyError
from context_trials.harness.core.messages import Message, View
from context_trials.harness.core.model import Model, ModelInfo, Reply
from context_trials.harness.core.strategy import Setup, Strategy, refusal_outside_loop
from context_trials.harness.core.tool import Result
from context_trials.harness.models.api import COUNTING_ONLY, ApiModel
from context_trials.harness.store.journal import Journal
from context_trials.harness.wire.chat_completions import to_wire
from context_trials.harness.wire.codec import Codec, read_tool
from context_trials.harness.wire.content import Json
from context_trials.harness.wire.protocols import CHAT, CODECS, MESSAGES, codec_for_history
from context_trials.harness.wire.request import ClientRequest


@dataclass(frozen=True)
class Prepared:
    messages: list[Json]
    tools: list[Json]
    tokens: int
    system: str | list[Json] | None = None  # Anthropic's `system`, or the `instructions` of Responses


class Conversation:
    """Call `prepare` with your whole history before each model call, and send what it returns.

    The history may be in the format of Chat Completions, Anthropic Messages or Responses, and comes back in
    the same one. It remembers its cuts, so a summary is written once and the prefix stays stable. It raises
    `Overflow` when the view cannot fit, and `StrategyError` when the strategy fails.
    """

    def __init__(
        self,
        strategy: Strategy | Sequence[Strategy],
        window: int,
        *,
        max_output_tokens: int = 1024,
        model: Model | str | None = None,
        tools: Sequence[Json] = (),
        run_child: Callable[[list[Json], list[Json]], str] | None = None,
        pin_first: int = 0,
        system: str | Sequence[Json] | None = None,
        protocol: Literal["chat", "messages", "responses"] | None = None,
    ) -> None:
        """`model` counts tokens and writes summaries. `run_child(messages, tools)` serves `Subagent`.

        `system` is a system prompt that is sent apart from the messages, so that it is counted. `protocol`
        is by default told from the messages and tools.
        """
        if protocol is not None and protocol not in CODECS:
            raise BadInput(f"protocol={protocol!r} is not one of {', '.join(CODECS)}")
        if max_output_tokens >= window:
            raise BadInput(
                f"window={window} leaves no room for input: max_output_tokens reserves {max_output_tokens}"
            )
        self._stack = [strategy] if isinstance(strategy, Strategy) else list(strategy)
        if reason := refusal_outside_loop(self._stack):
            raise BadInput(reason)
        self._window, self._reserved, self._pin_first = window, max_output_tokens, pin_first
        self._run_child = run_child
        lead = self._named(model) if isinstance(model, str) else model
        live: dict[str | None, Model] = _OnDemand(self._named)
        live[None] = lead or _CountingOnly(name=COUNTING_ONLY)
        info: dict[str | None, ModelInfo] = _OnDemand(
            lambda name: ModelInfo(name, name, window, max_output_tokens)
        )
        info[None] = replace(info[""], thinking_bound=getattr(lead, "thinking_bound", True))
        self._meter = Meter(Models(live, info), Journal())
        self._tools, self._system, self._protocol = _as_json(tools), _as_json(system), protocol
        self._codec: Codec = CHAT
        self._thread: Thread | None = None

    def prepare(self, messages: Sequence[Mapping[str, Any]]) -> Prepared:
        request = self._read(_as_json(messages))
        if self._thread is None:
            self._thread = Thread(
                self._meter, self._stack, self._window, request, pin_first=self._pin_first, spawn=self._spawn
            )
        view = self._thread.next_view(request)
        while self._meter.warnings:
            warnings.warn(self._meter.warnings.pop(), stacklevel=2)
        body = self._thread.write(self._codec, request, view)
        history, system = body[self._codec.history_field], body.get(self._codec.system_field or "system")
        return Prepared(history, list(body.get("tools", ())), self._thread.context.count(view), system)

    def call_tool(self, name: str, arguments: str) -> str:
        """Run a tool that the strategy added, such as `fetch` or `delegate`. `arguments` is JSON."""
        if self._thread is None or any(read_tool(tool).name == name for tool in self._tools):
            raise BadInput(f"{name} is not a tool that the strategy added")
        return self._thread.context.call(name, arguments).text

    def _read(self, history: list[Json]) -> ClientRequest:
        if not all(isinstance(item, dict) for item in (*history, *self._tools)):
            raise BadInput("each message and each tool must be a dictionary")
        codec = CODECS[self._protocol] if self._protocol else codec_for_history(history, self._tools)
        if codec is CHAT and self._system is not None:
            if self._protocol or any(message.get("role") == "tool" for message in history):
                raise BadInput("in Chat Completions the system prompt is a message, so leave out system=")
            codec = MESSAGES  # plain text so far, which reads the same in Responses
        self._codec = codec
        body = {codec.history_field: history, "tools": self._tools}
        if codec is CHAT:  # a bare schema will do for a tool
            body["tools"] = [_as_chat_tool(tool) for tool in self._tools]
        elif self._system is not None and codec.system_field:
            body[codec.system_field] = self._system
        return codec.read_request(body)

    def _spawn(self, request: str, setup: Setup) -> Result:
        if self._run_child is None:
            raise StrategyError("a subagent needs your agent loop: pass run_child=")
        view = setup.view()
        messages = [to_wire(message) for message in (*view.prompt, Message("user", request))]
        return Result(self._run_child(messages, [self._codec.write_tool(tool) for tool in view.tools]))

    def _named(self, name: str) -> Model:
        return ApiModel(name=name, context_limit=self._window, max_output_tokens=self._reserved)


def apply_strategy(
    strategy: Strategy | Sequence[Strategy],
    messages: Sequence[Mapping[str, Any]],
    window: int,
    **options: Any,
) -> list[Json]:
    """The messages to send now. The options are `Conversation`'s, which is the better fit for a loop."""
    return Conversation(strategy, window, **options).prepare(messages).messages


class _OnDemand(dict[str | None, Any]):
    """Helper models by name. Here a strategy may ask for any, with no plan that lists them first."""

    def __init__(self, make: Callable[[str], Any]) -> None:
        self.make = make

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, self.make(name))


class _CountingOnly(ApiModel):
    def complete(self, view: View, seed: int) -> Reply:
        raise StrategyError("writing a summary or a brief needs a model: pass model=")


def _as_chat_tool(tool: Json) -> Json:
    if "function" in tool or "custom" in tool:
        return tool
    return CHAT.write_tool(read_tool(tool))


def _as_json(value: Any) -> Any:
    """A copy in plain lists and dictionaries. Providers' SDKs return messages and blocks as objects."""
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_none=True, by_alias=True)
    if isinstance(value, Mapping):
        return {name: _as_json(item) for name, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_as_json(item) for item in value]
    return value
