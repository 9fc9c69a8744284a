"""One conversation behind `serve`. The user's work comes first, so a request is sent whatever fails."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from context_trials.harness.context.meter import Meter, Models
from context_trials.harness.context.thread import Thread
from context_trials.harness.core.errors import Halt, Overflow, Stop
from context_trials.harness.core.messages import Message, View
from context_trials.harness.core.model import Reply
from context_trials.harness.core.pricing import Usage
from context_trials.harness.core.strategy import Strategy
from context_trials.harness.proxy.first_sight import cannot_be_due
from context_trials.harness.proxy.spending import Spending, UncutSession, cost
from context_trials.harness.proxy.upstream import ClientCall, UpstreamModel
from context_trials.harness.store.journal import Journal
from context_trials.harness.wire.content import Json
from context_trials.harness.wire.request import Request
from context_trials.strategies.sliding import Sliding

# It drops the oldest turns only when the view does not fit, and then enough for the cache to last a while.
FALLBACK = (Sliding(trigger=1.0, target=0.7),)
BYTES_PER_TOKEN, BYTES_PER_RECORD = 8, 2000  # of memory, roughly
REPLY_WAIT = 1.0  # seconds


@dataclass(frozen=True)
class Turn:
    """A request on its way to the provider."""

    session: "Session"
    view: View
    body: Json | None  # None: the client's own, unchanged
    removed: int  # tokens of the client's history that are not sent
    reply_source: int
    ended: threading.Event = field(default_factory=threading.Event)  # it is on the meter, or never will be


class Session(Thread):
    """Hold `lock` to call `prepare` or `finish`, or to read the meter."""

    def __init__(
        self,
        number: int,
        models: Mapping[str | None, UpstreamModel],
        stack: Sequence[Strategy],
        window: int,
        request: Request,
        pin_first: int,
        spending: Spending,
        say: Callable[[str], None],
    ) -> None:
        self.number, self.lock = number, threading.Lock()
        self.billed = 0.0  # in the unit of its model
        self.last_reply: Message | None = None
        self.open_turn: tuple[int, threading.Event] | None = None  # its `reply_source` and `ended`
        self.size = 0  # bytes of memory, roughly
        self._models, self._stack, self._spending, self._say = models, stack, spending, say
        info = {name: model.info for name, model in models.items()}
        super().__init__(Meter(Models(models, info), Journal()), stack, window, request, pin_first=pin_first)
        self._uncut = UncutSession(info[None].context_limit)
        self._calls_charged = self._acts_seen = 0

    def rewind_for(self, request: Request) -> bool:
        """Not while a strategy is at work on another request."""
        if not self.lock.acquire(blocking=False):
            return False
        try:
            return super().rewind_for(request)
        finally:
            self.lock.release()

    def wait_for_last_reply(self, request: Request) -> None:
        """A quick client sends a reply back before it is on the meter. Call this without the lock."""
        turn, self.open_turn = self.open_turn, None
        if turn:
            reply_source, ended = turn
            if reply_source < self.reply_source(request):
                ended.wait(REPLY_WAIT)

    def prepare(self, call: ClientCall) -> Turn:
        request = call.request
        try:
            with self._asking_as(call):
                view = self._view_for(call)
        except (Stop, Halt) as error:
            view = self._fall_back(request, call.without_secrets(str(error)))
        finally:
            self._charge_summaries()
        while self.meter.warnings:
            self._say(f"session {self.number}: {self.meter.warnings.pop()}")
        body = self.write(call.codec, request, view)
        if body is request.body:
            return Turn(self, view, None, 0, self.reply_source(request))
        whole = self.context.count(*self.context.transcript, *self._unseen(request))
        return Turn(self, view, body, whole - self.context.count(*view.messages), self.reply_source(request))

    def finish(self, turn: Turn, reply: Reply) -> None:
        """Put a reply that the client already has on the meter, and say what it cost."""
        meter, lead = self.meter, self._models[None]
        if not reply.usage.input:  # as in a Chat Completions stream whose client did not ask for usage
            reply = replace(reply, usage=Usage(meter.counter(turn.view), output=meter.counter(reply.message)))
            self._spending.estimated_calls += 1
        lead.relayed = replace(reply, message=replace(reply.message, source=turn.reply_source))
        try:
            reply = meter.call(turn.view, "turn", None, 0, "nobody")
        finally:
            lead.relayed = None
        self.replied(reply)
        self.last_reply, self._calls_charged = reply.message, len(meter.trace.calls)
        just_cut, self._acts_seen = len(meter.trace.acts) > self._acts_seen, len(meter.trace.acts)
        uncut = self._uncut.turn(reply.usage, turn.removed, just_cut)
        prices = meter.lead.prices
        spent = cost(prices, reply.usage)
        self.billed += spent
        self._spending.add(meter.lead, spent, cost(prices, uncut) if uncut else None)
        self._tidy()
        sent = f"{reply.usage.input:,}"
        if turn.removed:
            sent += f" of {reply.usage.input + turn.removed:,}"
        self._say(
            f"session {self.number} turn {meter.purposes['turn']}: sent {sent} tokens | {self._spending}"
        )

    def _view_for(self, call: ClientCall) -> View:
        request, lead = call.request, self._models[None]
        untouched = not self.meter.trace.calls and not self.meter.trace.acts
        if untouched and cannot_be_due(self._stack, request, self.context):
            self.take_in(request)  # it is counted once the reply has gone out
            return self.current_view(request)
        return self.next_view(
            request, lambda view: lead.post(call, self.write_in_place(call.codec, request, view))
        )

    def _fall_back(self, request: Request, why: str) -> View:
        outcome = "Sent the last good view and the new turns"
        acts = len(self.meter.trace.acts)
        with suppress(Overflow), self.context.using(FALLBACK):
            self.next_view(request)
        view = self.current_view(request)
        if len(self.meter.trace.acts) > acts:
            outcome += ", without the oldest"
        if self.context.count(view) > self.context.budget:
            outcome += ", though that is past the window"
        self.meter.note(f"the strategy failed: {why}")
        self._say(f"session {self.number}: the strategy failed: {why}. {outcome}.")
        return view

    def _charge_summaries(self) -> None:
        for call in self.meter.trace.calls[self._calls_charged :]:
            model = self._models[call.model].info
            spent = cost(model.prices, call.usage)
            self._spending.add(model, spent, 0)
            if model.prices:
                self.billed += spent
        self._calls_charged = len(self.meter.trace.calls)
        self._tidy()

    def _tidy(self) -> None:
        """No reply is used twice here, so the journal need not keep any."""
        trace = self.meter.trace
        self.meter.journal.records.clear()
        chars = sum(len(message.content) for message in self.context.transcript)
        records = len(self.context.transcript) + len(trace.calls) + len(trace.notes)
        self.size = max(chars, BYTES_PER_TOKEN * sum(trace.tokens)) + BYTES_PER_RECORD * records

    @contextmanager
    def _asking_as(self, call: ClientCall) -> Iterator[None]:
        for model in self._models.values():
            model.call = call
        try:
            yield
        finally:
            for model in self._models.values():
                model.call = None
