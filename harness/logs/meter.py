"""The meter of a replay. Turns come from the log, and summaries from a named model or from nobody."""

from collections.abc import Callable, Sequence
from math import inf

from context_trials.harness.context.meter import Blame, Meter, Models
from context_trials.harness.core.errors import Overflow, RequestRejected, StrategyError
from context_trials.harness.core.messages import Message, View
from context_trials.harness.core.model import Model, ModelInfo, Reply
from context_trials.harness.core.pricing import IDEAL_CACHE, PromptCache, Usage
from context_trials.harness.logs.cache import Request, shows_cache
from context_trials.harness.logs.counting import GrowingCounter
from context_trials.harness.logs.prepared import PreparedLog
from context_trials.harness.logs.writers import DEFAULT_WRITER, Writers
from context_trials.harness.store.journal import Journal


class ReplayMeter(Meter):
    """It lists an arm's `requests`. They are priced afterwards, with the log's calibration."""

    def __init__(
        self,
        prepared: PreparedLog,
        writers: Writers,
        counting: Model,
        lead: ModelInfo,
        summary_tokens: Callable[[str], int],
    ) -> None:
        """`summary_tokens` says how long a text to assume for a purpose, where nobody writes it."""
        journal = Journal()
        journal.records, journal.write = writers.records, writers.write
        journal.counts.update(prepared.sizes.known)
        live: dict[str | None, Model] = dict([(None, counting), *writers.live.items()])
        info = dict([(None, lead), *writers.info.items()])
        super().__init__(Models(live, info, writers), journal)
        self.counter = self._sizes = GrowingCounter(counting, journal.counts)
        self.requests: list[Request] = []
        self._summary_tokens = summary_tokens
        self.assumed = 0  # the tokens of the longest text that nobody wrote
        self.written_by: set[str] = set()
        self._prepared = prepared
        self._timed = not shows_cache(prepared)  # otherwise the log says what a pause cost
        self._caches: dict[str, PromptCache] = {}
        self._turn, self._opened, self._acts, self._stand_ins = 0, False, 0, 0
        self._in_place: View | None = None  # the request that a quoted one stands for
        self._charged_in_place = False

    def continue_from(self, other: "ReplayMeter") -> None:
        self.requests = list(other.requests)
        self._sizes.resize(dict(other.counter.known))
        self._caches = {name: cache.copy() for name, cache in other._caches.items()}

    def start_turn(self, turn: int) -> None:
        self._turn, self._opened, self._acts = turn, False, len(self.trace.acts)
        self._in_place = None
        if turn in self._prepared.sizes.resized:
            self._sizes.resize(self._prepared.sizes.resized[turn])

    def call(
        self,
        view: View,
        purpose: str,
        model: str | None,
        agent: int,
        blame: Blame,
        max_input: float = inf,
        send: Callable[[], Reply] | None = None,
    ) -> Reply:
        writer = model or DEFAULT_WRITER
        if model is None and writer not in self.models.info:
            return self._stand_in(view, self._summary_tokens(purpose))
        if view.tools:  # the strategy then quotes the history
            self._in_place, self._charged_in_place = view, False
            raise RequestRejected("the log lacks the agent's own prompt, so its thread cannot be continued")
        try:
            reply = super().call(view, purpose, writer, agent, "nobody")  # a replay scores nothing
        except Overflow:
            name = self.models.info[writer].name
            raise StrategyError(f"{name} cannot read a request of this window") from None
        self.written_by.add(self.models.info[writer].name)
        return reply

    def charge(self, model: str | None, view: View, tokens: Sequence[int], reply: Reply) -> None:
        """A writer that is the log's own model, or has no prices, is billed as the loop would bill that."""
        info, logged = self.models.info[model], self._prepared.log.calls[self._turn].model
        is_logged = model == DEFAULT_WRITER and info.name.rpartition("/")[2] == logged.rpartition("/")[2]
        if info.prices and not is_logged:
            cache = self._caches.setdefault(f"writer: {model}", PromptCache(info.prices))
            usage = cache.send_view(view, tokens, reply.usage)
            self.requests.append(Request(self._turn, usage, writer=model))
        elif self._in_place is None:
            self.charge_as_logged(view, self.counter(reply.message.content))
        elif not self._charged_in_place:  # a history that is quoted in pieces is still one request in place
            self.charge_as_logged(self._in_place, self.counter(reply.message.content))
            self._charged_in_place = True

    def charge_as_logged(self, view: View, output_tokens: int) -> None:
        call = self._prepared.log.calls[self._turn]
        if call.model not in self._caches:
            self._caches[call.model] = PromptCache(self._prepared.tariffs[call.model].prices or IDEAL_CACHE)
        tokens = self.counter.each(view)
        usage = Usage(sum(tokens), output=output_tokens)
        by_rule = self._caches[call.model].send_view(view, tokens, usage, call.at if self._timed else None)
        in_thread = bool(view.tools)  # the agent's own requests always have one, for what is unlogged
        after_cut = len(self.trace.acts) > self._acts
        self.requests.append(Request(self._turn, by_rule, in_thread and not self._opened, after_cut))
        self._opened |= in_thread

    def _stand_in(self, view: View, tokens: int) -> Reply:
        """A text that says nothing in at most `tokens` tokens. Its number keeps it from hitting the cache."""
        self._stand_ins += 1
        self.assumed = max(self.assumed, tokens)
        opening = f"({self._stand_ins})"
        words = (tokens - self.counter(opening) - 1) * 1000 // max(1, self.counter(" so" * 1000))
        text = opening + " so" * words
        self.charge_as_logged(view, self.counter(text))
        return Reply(Message("assistant", text))
