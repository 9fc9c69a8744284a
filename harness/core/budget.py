"""The budget: a request's worst case is reserved before it is sent, and settled once its cost is known."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

from context_trials.harness.core.errors import BadInput, Halt
from context_trials.harness.core.files import lines
from context_trials.harness.core.model import Model, ModelInfo
from context_trials.harness.core.notices import dollars, notify

DEFAULT_BUDGET_USD = 20.0
RESERVATIONS = "reservations.jsonl"
POLL_SECONDS = 0.1  # how often a waiting call looks whether the run has stopped


class OverBudget(Halt):
    """The next call could pass the budget. `suggested_usd` is a budget that would let the work go on."""

    def __init__(self, text: str, suggested_usd: int = 0) -> None:
        super().__init__(text)
        self.suggested_usd = suggested_usd


class Account(Protocol):
    """What a call needs of a budget. On Ray, the budget itself is on another machine."""

    def reserve(self, name: str, most_usd: float, window_usd: float) -> None:
        """Return once the request may be sent, or raise `Halt`.

        `most_usd` is its worst case. `window_usd` is that of a prompt which fills the model's context.
        """

    def settle(self, name: str, paid_usd: float | None) -> None:
        """`paid_usd` is already among the payments. None: no reply came, but it may have been billed."""


class Budget:
    """Keeps payments, unanswered requests and requests in flight within `limit_usd`, for any threads.

    A reservation is on disk before its request is sent, so after a crash it counts as unanswered.
    """

    def __init__(
        self,
        limit_usd: float | None = None,
        spent_usd: Callable[[], float] = lambda: 0.0,
        folder: Path | None = None,
        check_running: Callable[[], None] = lambda: None,
    ) -> None:
        """`spent_usd` gives the payments so far. `check_running` raises `Halt` once the run has stopped."""
        self.limit_usd, self._spent_usd, self._check_running = limit_usd, spent_usd, check_running
        self._file = folder / RESERVATIONS if folder else None
        latest = {record["name"]: record for record in lines.read(self._file, [])} if self._file else {}
        # The worst case of every request that may have been billed, and whose reply we never read.
        self.unanswered_usd = float(sum(record["usd"] for record in latest.values()))
        # The most by which a call has cost more than its worst case, as when a gateway adds to the prompt.
        self._excess_usd = max((record.get("excess", 0.0) for record in latest.values()), default=0.0)
        self._has_seen_a_bill = any(record.get("paid") for record in latest.values())
        self._in_flight: dict[str, tuple[float, float]] = {}  # each one's worst case, and the room it holds
        self._queue: deque[str] = deque()
        self._changed = threading.Condition()

    @property
    def left_usd(self) -> float:
        if self.limit_usd is None:
            return math.inf
        return self.limit_usd - self._spent_usd() - self.unanswered_usd

    def reserve(self, name: str, most_usd: float, window_usd: float) -> None:
        self._check_running()
        if not most_usd:
            return
        with self._changed:
            # In order of arrival, or small calls could keep a large one waiting to the end of the run.
            self._queue.append(name)
            try:
                while not (self._queue[0] == name and self._admit(name, most_usd, window_usd)):
                    self._changed.wait(POLL_SECONDS)
                    self._check_running()
            finally:
                self._queue.remove(name)
                self._changed.notify_all()
            needed = self._with_excess(most_usd)
        try:
            self._record({"name": name, "usd": needed})
        except Halt:  # the disk is full, so the request is not sent
            with self._changed:
                del self._in_flight[name]
            raise

    def settle(self, name: str, paid_usd: float | None) -> None:
        with self._changed:
            if name not in self._in_flight:  # it was free
                return
            most_usd, _ = self._in_flight.pop(name)
            self._changed.notify_all()
            if paid_usd is None:
                self.unanswered_usd += self._with_excess(most_usd)
                return
            excess = max(0.0, paid_usd - most_usd)
            is_first_excess = excess > 0 and not self._excess_usd
            self._excess_usd = max(self._excess_usd, excess)
            self._has_seen_a_bill |= paid_usd > 0
        self._record({"name": name, "usd": 0, "paid": paid_usd, "excess": excess})
        if is_first_excess and self.limit_usd is not None:
            notify(
                f"Note: a call cost {dollars(paid_usd)}, where its request accounts for at most "
                f"{dollars(most_usd)}. The budget now reserves more for each call."
            )

    def _admit(self, name: str, most_usd: float, window_usd: float) -> bool:
        """False if only calls in flight are in the way, since most of what they hold will come back."""
        needed, left = self._with_excess(most_usd), self.left_usd
        if needed > left:
            raise self._stop(needed)
        # A first bill shows whether the server adds to the prompt. Until then, allow for any prompt.
        room = needed if self._has_seen_a_bill else max(needed, window_usd)
        if self._in_flight and room + sum(held for _, held in self._in_flight.values()) > left:
            return False
        self._in_flight[name] = most_usd, room
        return True

    def _with_excess(self, most_usd: float) -> float:
        return most_usd + 2 * self._excess_usd

    def _stop(self, needed_usd: float) -> OverBudget:
        limit, spent = self.limit_usd or 0.0, self._spent_usd()
        text = (
            f"budget_usd={limit:g} leaves no room for the next call, which could cost {dollars(needed_usd)}: "
            f"{dollars(spent)} is spent"
        )
        if self.unanswered_usd:
            text += f", and up to {dollars(self.unanswered_usd)} on calls that got no reply"
        suggested = math.ceil(2 * max(limit, spent + self.unanswered_usd, needed_usd))
        advice = "To go on, raise it, or lift it with budget_usd=null"
        return OverBudget(f"{text}. {advice}", suggested)

    def _record(self, record: dict[str, Any]) -> None:
        if self._file:
            lines.append(self._file, [record])


def require_prices(models: Iterable[tuple[str, Model, ModelInfo]], budget_usd: float | None) -> None:
    """Refuse a budget that could not hold. Each model comes with its place in the settings."""
    if budget_usd is None:
        return
    listed = list(models)
    # Whoever sets a budget expects a bill, even from a server that looks like their own.
    counts_nothing = budget_usd != DEFAULT_BUDGET_USD and not any(info.prices for _, _, info in listed)
    for setting, model, info in listed:
        if not info.prices and (counts_nothing or getattr(model, "hosted", False)):
            raise BadInput(
                f"budget_usd needs a price for {info.name}: set {setting}.prices.input and .output, in "
                "dollars per million tokens, or lift the budget with budget_usd=null"
            )
