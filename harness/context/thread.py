"""One conversation of a client that keeps its own history, and sends all of it with every request.

`Conversation` has one, and the `Interceptor` has one for each conversation that it sees.

A reply enters the history only when the client sends it back, so a request may be repeated. A thread is not
safe to use from two Python threads at once, and neither is its meter.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from context_trials.harness.context.context import AgentContext, Spawn
from context_trials.harness.context.meter import Meter
from context_trials.harness.core.errors import BadInput, StrategyError
from context_trials.harness.core.messages import Message, ToolSpec, View
from context_trials.harness.core.model import Reply
from context_trials.harness.core.strategy import Setup, Strategy
from context_trials.harness.core.tool import Result, Tool
from context_trials.harness.wire.codec import Codec
from context_trials.harness.wire.content import Json, with_lost_mark_at_end
from context_trials.harness.wire.request import ClientRequest, Entry
from context_trials.harness.wire.roles import PartRole, roles_of_reminder, roles_of_reply, roles_of_request


@dataclass(frozen=True)
class _Checkpoint:
    context: AgentContext
    seen: list[str]
    system: str
    tools: tuple[ToolSpec, ...]


class Thread:
    def __init__(
        self,
        meter: Meter,
        stack: Sequence[Strategy],
        window: int,
        request: ClientRequest,
        *,
        agent: int = 0,
        pin_first: int = 0,
        spawn: Spawn | None = None,
    ) -> None:
        """`request` gives the system prompt and tools. `agent` numbers the thread in the meter's trace."""
        self.meter, self.agent = meter, agent
        tools = {spec.name: _client_tool(spec) for spec in request.tools}
        setup = Setup(request.system, tools=tuple(tools.values()), pin_first=pin_first)
        self.context = AgentContext(meter, stack, setup, window, spawn or _no_subagents, agent)
        self._system, self._tools = request.system, tuple(tool.spec for tool in tools.values())
        self._first_source = len(self.context.transcript)
        self._seen: list[str] = []  # the digests of the entries that the context has been given
        self._checkpoint: _Checkpoint | None = None
        self._opening = request.digests[:1]
        self._thinking_tokens = 0  # of the latest reply

    @property
    def length(self) -> int:
        """How many of the client's messages it has taken in."""
        return len(self._seen)

    @property
    def added_tools(self) -> list[str]:
        """The tools that strategies added. The client cannot run them: use `context.call`."""
        given = {spec.name for spec in self._tools}
        return [spec.name for spec in self.context.view.tools if spec.name not in given]

    def continues(self, request: ClientRequest) -> bool:
        """Whether the request's history starts with all that this thread has taken in."""
        return request.digests[: len(self._seen)] == self._seen

    def same_setup(self, request: ClientRequest) -> bool:
        return request.system == self._system

    def shares_opening(self, request: ClientRequest) -> bool:
        return request.digests[:1] == self._opening

    def rewind_for(self, request: ClientRequest) -> bool:
        """Go back to before the latest user request, if this history goes on from there in another way.

        That happens when a user edits their last message, or an agent asks a question on the side.
        """
        saved = self._checkpoint
        if saved is None or request.digests[: len(saved.seen)] != saved.seen:
            return False
        self.context, self._seen = saved.context, saved.seen
        self._system, self._tools = saved.system, saved.tools
        self._checkpoint = None
        return True

    def next_view(self, request: ClientRequest) -> View:
        """Take in what is new, let the strategies act, and return the view to send.

        Raises `BadInput` if `request.fault()` or the history is not this thread's. Raises `Overflow` if the
        view does not fit, `StrategyError` if a strategy fails, and whatever the meter raises in a summary.
        """
        self._take_in(request)
        # A strategy spares the last block, and that must be the request or the results, not a reminder.
        tail = self._unseen(request)
        self.context.next_view(extra=self.context.count(*tail))
        return self.current_view(request)

    def _take_in(self, request: ClientRequest) -> None:
        """Add what is new to the context. Strategies admit results, but are not asked to reduce."""
        if fault := request.fault():
            raise BadInput(f"these messages cannot be sent: {fault}")
        if not self.continues(request):
            raise BadInput("the history may only grow: pass your own whole list, not what `prepare` returned")
        self._follow_setup(request)
        new = request.entries[len(self._seen) : _settled(request.entries)]
        if self._seen and any(entry.kind == "request" for entry in new):
            self._checkpoint = _Checkpoint(self.context.copy(), list(self._seen), self._system, self._tools)
        for entry in new:
            self._add(entry, request)

    def current_view(self, request: ClientRequest) -> View:
        """The last good view and all that has come since, with no strategy asked. It may not fit."""
        view = self.context.view
        return replace(view, messages=(*view.messages, *self._unseen(request)))

    def uncut_history(self, request: ClientRequest) -> tuple[Message, ...]:
        return (*self.context.transcript, *self._unseen(request))

    def write(self, codec: Codec, request: ClientRequest, view: View) -> Json:
        """The body to send. It is `request.body` itself when no strategy has changed anything."""
        if view.tools == self._tools:  # as the client gave them, though two may share a name
            view = replace(view, tools=request.tools)
        return codec.write_request(request, view, self._first_source)

    def write_in_place(self, codec: Codec, request: ClientRequest, view: View) -> Json:
        """The body of a strategy's own request in this thread.

        The provider's cache serves it only with the client's own tools, settings and cache marks.
        """
        body, field = self.write(codec, request, view), codec.history_field
        return body | {field: with_lost_mark_at_end(body[field], request.body[field])}

    def replied(self, reply: Reply) -> None:
        """Give it what `Meter.call` returned, so that hidden thinking is counted when it is sent back."""
        self._thinking_tokens = reply.message.thinking_tokens

    def reply_source(self, request: ClientRequest) -> int:
        """The place in the transcript that the reply to this request will have."""
        return self._first_source + len(request.entries)

    def _unseen(self, request: ClientRequest) -> list[Message]:
        entries = request.entries[len(self._seen) :]
        for entry in entries:
            self._count_media(entry)
        first = self._first_source + len(self._seen)
        return [replace(entry.message, source=first + n) for n, entry in enumerate(entries)]

    def _add(self, entry: Entry, request: ClientRequest) -> None:
        context, message = self.context, entry.message
        self._count_media(entry)
        if entry.kind == "request":
            earlier = (request.entries[n] for n in reversed(range(len(self._seen))))
            previous = next((other.kind for other in earlier if other.kind != "reminder"), None)
            interrupts = previous in ("result", "request")
            context.add_request(message.content, interrupts, roles_of_request(message.content))
        elif entry.call_id:
            context.add_reminder(message.content, [PartRole("call", call_id=entry.call_id)])
        elif entry.kind == "reminder":
            context.add_reminder(message.content, roles_of_reminder(message.content))
        elif entry.kind == "reply":
            thinking_tokens = self._thinking_tokens if message.has_thinking else 0
            context.add_reply(replace(message, thinking_tokens=thinking_tokens), roles_of_reply(message))
            self._thinking_tokens = 0
        else:
            reply = next(other for other in reversed(context.transcript) if other.role == "assistant")
            call = next(call for call in reply.calls if call.id == message.call_id)
            context.add_outside_result(call, message)
        self._seen.append(message.digest)

    def _count_media(self, entry: Entry) -> None:
        """An image counts for as long as its message is unedited, which is as long as it is sent."""
        counter = self.meter.counter
        if entry.media_tokens:
            for message in (entry.message, replace(entry.message, thinking={})):
                counter.known[message.digest] = counter.model.count(message) + entry.media_tokens

    def _follow_setup(self, request: ClientRequest) -> None:
        """The client may change its system prompt and tools. What strategies did to them stays."""
        view = self.context.view
        if request.system != self._system:
            if self._system:
                system = view.system.replace(self._system, request.system, 1)
            else:
                system = "\n\n".join(filter(None, (request.system, view.system)))
            view, self._system = replace(view, system=system), request.system
        tools = tuple({spec.name: spec for spec in request.tools}.values())
        if tools != self._tools:
            hidden = [spec for spec in self._tools if spec not in view.tools]
            added = [spec for spec in view.tools if spec not in self._tools]
            view = replace(view, tools=(*(spec for spec in tools if spec not in hidden), *added))
            self._tools = tools
        self.context.view = view


def _settled(entries: Sequence[Entry]) -> int:
    """How many entries there are up to the last request or result. Reminders or a prefill may follow."""
    count = len(entries)
    while count and entries[count - 1].kind in ("reminder", "reply"):
        count -= 1
    return count


def _client_tool(spec: ToolSpec) -> Tool:
    def refuse(*_: object, **__: object) -> str:
        raise StrategyError(f"{spec.name} is your own tool, which a strategy cannot run here")

    return Tool(spec.name, spec.description, refuse, spec.parameters)


def _no_subagents(request: str, setup: Setup) -> Result:
    raise StrategyError("a strategy cannot start a subagent in someone else's agent")
