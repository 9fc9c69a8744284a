"""What was spent, and an estimate of what the same turns would have cost uncut."""

import threading
from collections import defaultdict
from dataclasses import replace

from context_trials.harness.core.model import ModelInfo
from context_trials.harness.core.pricing import Usage, weighted_tokens

UNKNOWN_LIMIT = 0  # as a model's `context_limit`


class UncutSession:
    """The usage that one session would have had with no strategy, turn by turn.

    Its prompt is never longer than the model's limit. Its cache works as well as the real session's does
    between cuts, and goes on working where a cut made the real one miss.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._last_sent = self._last_whole = 0  # tokens
        self._hit_rate = 1.0  # until one is seen, the guess that claims the least saving

    def turn(self, usage: Usage, removed: int, just_cut: bool) -> Usage | None:
        """`removed` tokens of the history were not sent. None if that matters and the limit is unknown."""
        whole = usage.input + removed
        if self._last_sent and not just_cut:
            self._hit_rate = min(1.0, usage.cache_read / self._last_sent)
        new = max(0, whole - self._last_whole) if self._last_whole else 0
        self._last_sent, self._last_whole = usage.input, whole
        if not removed:
            return usage
        if self._limit == UNKNOWN_LIMIT:
            return None
        size = min(whole, max(self._limit, usage.input))
        read = min(size, max(usage.cache_read, round(self._hit_rate * (size - new))))
        written = size - read if usage.cache_write else 0
        return replace(usage, input=size, cache_read=read, cache_write=written).with_hour_share(
            usage.hour_share
        )


class Spending:
    """The totals of all sessions. Models with no price are added up apart, in tokens."""

    def __init__(self) -> None:
        self.spent: dict[str, float] = defaultdict(float)  # by unit
        self.uncut: dict[str, float] = defaultdict(float)
        self.limit_unknown = False
        self.estimated_calls = 0  # the provider reported no usage
        self.lost_calls = 0  # the provider may have billed them, but their replies did not arrive whole
        self._lock = threading.Lock()

    def add(self, model: ModelInfo, spent: Usage, uncut: Usage | None) -> None:
        """`uncut` is empty for a summary, and None where it cannot be estimated."""
        unit, cost = ("dollars", model.prices.cost) if model.prices else ("tokens", _in_tokens)
        with self._lock:
            self.spent[unit] += cost(spent)
            self.uncut[unit] += cost(uncut or Usage())
            self.limit_unknown |= uncut is None

    def __str__(self) -> str:
        with self._lock:
            sentences = [self._describe(unit) for unit in self.spent] or ["spent nothing"]
        if self.estimated_calls:
            sentences.append(f"calls counted by estimate: {self.estimated_calls}")
        if self.lost_calls:
            sentences.append(f"unfinished calls not counted: {self.lost_calls}")
        return "; ".join(sentences)

    def _describe(self, unit: str) -> str:
        spent, uncut = self.spent[unit], self.uncut[unit]
        if self.limit_unknown:
            return f"spent {_amount(spent, unit)}, saving unknown until context_limit is set"
        share = f" ({(uncut - spent) / uncut:.0%})" if uncut else ""
        return f"spent {_amount(spent, unit)}, estimated saving {_amount(uncut - spent, unit)}{share}"


def _in_tokens(usage: Usage) -> float:
    total = usage + Usage()  # with its iterations
    return float(weighted_tokens(total.input, total.cache_read, total.output))


def _amount(value: float, unit: str) -> str:
    sign = "-" if value < 0 else ""
    return f"{sign}${abs(value):,.4f}" if unit == "dollars" else f"{value:,.0f} tokens"
