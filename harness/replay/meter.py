"""The meter of a replay. Turns come from the log, and summaries from a named model or from nobody."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any

from context_trials.harness.context.meter import Blame, Meter, Models
from context_trials.harness.core.budget import Budget, OverBudget, require_prices
from context_trials.harness.core.errors import LimitReached, Overflow, RequestRejected, StrategyError
from context_trials.harness.core.files import lines, private
from context_trials.harness.core.messages import Message, View
from context_trials.harness.core.model import Model, ModelInfo, Reply
from context_trials.harness.core.notices import notify
from context_trials.harness.core.pricing import IDEAL_CACHE, PromptCache, Usage
from context_trials.harness.core.secrets import Secrets
from context_trials.harness.replay.prices import PreparedLog, SimulatedCall, bare_name
from context_trials.harness.replay.tokens import LastViewCounter
from context_trials.harness.store.journal import Journal, Records

DEFAULT_WRITER = "model="  # the name on the meter of the model that the user gave for summaries
JOURNAL = "summaries.jsonl"


class SummaryWriters:
    """The models that write summaries: the only way by which a log leaves the machine, or money is spent.

    Each reply is kept in `out` before it is used, so no arm and no later replay pays for it again.
    """

    def __init__(
        self, models: Mapping[str | None, Model], budget_usd: float | None = None, out: Path | None = None
    ) -> None:
        self.live: dict[str | None, Model] = {name or DEFAULT_WRITER: model for name, model in models.items()}
        self.secrets = Secrets.of_models(models.values())
        # A log's tokens are not the writer's, so they cannot show that it dropped part of a prompt.
        self.info = {name: replace(model.prepare(), min_prompt_share=0) for name, model in self.live.items()}
        callers = (
            ("model" if name == DEFAULT_WRITER else "helpers.NAME", model, self.info[name])
            for name, model in self.live.items()
        )
        require_prices(callers, budget_usd)
        self._journal = out / JOURNAL if out and models else None
        self.records = self._read()
        self.earlier_usd = sum(answer.get("usd") or 0 for answer in self.records.values())
        self.spent_usd = 0.0  # by this replay, as far as the models' prices are known
        # For all that the journal holds, as a run's is for its folder.
        self._budget = Budget(budget_usd, lambda: self.earlier_usd + self.spent_usd, out if models else None)

    def reserve(self, name: str, most_usd: float, window_usd: float) -> None:
        """With no room, only the arm ends: those that need no summary can still be replayed."""
        try:
            self._budget.reserve(name, most_usd, window_usd)
        except OverBudget as stop:
            raise LimitReached(str(stop)) from None

    def settle(self, name: str, paid_usd: float | None) -> None:
        self._budget.settle(name, paid_usd)

    def write(self, kind: str, key: str, answer: Any) -> None:
        self.spent_usd += answer.get("usd") or 0
        if self._journal:
            lines.append(self._journal, [{"kind": kind, "key": key, "value": answer}])

    def _read(self) -> Records:
        if not self._journal:
            return {}
        damage: list[str] = []
        with lines.writing(self._journal):  # fail now, and not after a call has been paid for
            private.make_folder(self._journal.parent)
            self._journal.touch(private.FILE_MODE)
            private.restrict(self._journal)
            found = list(lines.read(self._journal, damage))
        for line in damage:
            notify(f"Warning: {line}. That summary will be paid for again.")
        return {(record["kind"], record["key"]): record["value"] for record in found}


class ReplayMeter(Meter):
    """It lists an arm's `requests`. They are priced afterwards, with the log's calibration."""

    counter: LastViewCounter

    def __init__(
        self,
        prepared: PreparedLog,
        writers: SummaryWriters,
        counting: Model,
        lead: ModelInfo,
        summary_tokens: Callable[[str], int],
    ) -> None:
        """`summary_tokens` says how long a text to assume for a purpose, where nobody writes it."""
        journal = Journal()
        journal.records, journal.write = writers.records, writers.write
        journal.counts.update(prepared.sizes.known)
        models = Models({None: counting, **writers.live}, {None: lead, **writers.info}, writers)
        super().__init__(models, journal)
        self.counter = LastViewCounter(counting, journal.counts)
        self.requests: list[SimulatedCall] = []
        self._summary_tokens = summary_tokens
        self.assumed = 0  # the tokens of the longest text that nobody wrote
        self.written_by: set[str] = set()
        self._prepared, self._secrets = prepared, writers.secrets
        self._caches: dict[str, PromptCache] = {}
        self._turn = 0
        self._opened = False  # this turn has sent the agent's thread
        self._acts = 0  # before this turn
        self._stand_ins = 0
        self._in_place: View | None = None  # the request that a quoted one stands for
        self._charged_in_place = False

    def continue_from(self, other: "ReplayMeter") -> None:
        self.requests = list(other.requests)
        self.counter.resize(other.counter.known)
        self._caches = {name: cache.copy() for name, cache in other._caches.items()}

    def start_turn(self, turn: int) -> None:
        self._turn = turn
        self._opened = False
        self._acts = len(self.trace.acts)
        self._in_place = None
        if turn in self._prepared.sizes.resized:
            self.counter.resize(self._prepared.sizes.resized[turn])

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

    def _complete(self, model: str | None, view: View, seed: int) -> Reply:
        """A summary is kept with no key in it, and must be used as it is kept, or the next is paid twice."""
        return self._secrets.blank(super()._complete(model, view, seed))

    def charge(self, model: str | None, view: View, tokens: Sequence[int], reply: Reply) -> None:
        """A writer that is the log's own model, or has no prices, is billed as the loop would bill that."""
        info, logged = self.models.info[model], self._prepared.log.calls[self._turn].model
        is_logged = model == DEFAULT_WRITER and bare_name(info.name) == bare_name(logged)
        if info.prices and not is_logged:
            usage = self.bill.caches[model].send_view(view, tokens, reply.usage)
            self.requests.append(SimulatedCall(self._turn, usage, writer_prices=info.prices))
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
        at = None if self._prepared.shows_cache else call.at  # its counts then say what a pause cost
        by_rule = self._caches[call.model].send_view(view, tokens, usage, at)
        in_thread = bool(view.tools)  # the agent's own requests always have one, for what is unlogged
        after_cut = len(self.trace.acts) > self._acts
        self.requests.append(SimulatedCall(self._turn, by_rule, in_thread and not self._opened, after_cut))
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
