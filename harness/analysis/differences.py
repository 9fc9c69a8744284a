"""An arm's difference from its baseline in one measure: its interval, and what that shows.

The decision, comparisons.csv and `stop_early` all read these, so a difference has one interval and one
verdict. Estimates come from the tasks that both arms finished. Intervals hold however the missing episodes
end, since leaving them out would help an arm that fails to finish just where it would have lost.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from context_trials.harness.analysis.intervals import (
    ALPHA,
    MIN_TASKS,
    POWER,
    Costs,
    Estimate,
    ScoreTest,
    Values,
    paired,
)
from context_trials.harness.analysis.looks import Design, critical_value

# Raise this when the same episodes would give other intervals, verdicts or stops. Reports and stop_early
# record it, and `verify` works those out again only where it is the same.
METHOD = 3
MAX_TASKS = 100_000  # beyond this, a number of tasks is no advice
Pair = tuple[Values, Values]  # an arm's mean on each task, and its baseline's. NaN where it is unknown


class Significance:
    """What counts as shown, corrected for the looks and, by Bonferroni's method, for the comparisons."""

    def __init__(self, design: Design, comparisons: int, tasks_run: int) -> None:
        self.comparisons = comparisons
        self.tasks_run = tasks_run  # by both arms, with or without a result
        self.look = design.look_at(tasks_run)
        self.level = self.look.level(ALPHA / comparisons)
        # The z that is significant when every planned task has run.
        self.last_boundary = critical_value(design.look_at(design.tasks).level(ALPHA / comparisons))

    def chance_of_showing(self, z: float, tasks: float) -> float:
        """Predictive power: the chance that a statistic now at `z` is significant once `tasks` have run.

        It averages over what the truth may be, with a flat prior, so it does not take the estimate for it.
        """
        share = self.tasks_run / tasks
        if share >= 1:
            return 0.0
        return NormalDist().cdf((z - self.last_boundary * math.sqrt(share)) / math.sqrt(1 - share))

    def tasks_for(self, z: float) -> float:
        """For four chances in five that the statistic becomes significant, on either side."""
        return self.first_size(
            lambda n: self.chance_of_showing(z, n) + self.chance_of_showing(-z, n) >= POWER
        )

    def first_size(self, is_enough: Callable[[float], bool]) -> float:
        tasks = max(1.25 * self.tasks_run, MIN_TASKS)
        while tasks <= MAX_TASKS and not is_enough(tasks):
            tasks *= 1.02
        return tasks


@dataclass(frozen=True)
class Difference:
    """In an amount, such as turns, by a paired t test. Subclasses have the tests for shares and for costs."""

    means: Pair
    significance: Significance
    missing: Pair | None = None  # the share of each task's episodes that have no result

    @cached_property
    def pairs(self) -> Pair:
        return paired_only(*self.means)

    @property
    def tasks(self) -> int:
        return len(self.pairs[0])

    @property
    def mean(self) -> float:
        return _mean(changes(*self.pairs))

    @property
    def arm_mean(self) -> float:
        return _mean(self.pairs[0])

    @property
    def baseline_mean(self) -> float:
        return _mean(self.pairs[1])

    @cached_property
    def interval(self) -> tuple[float, float]:
        lowest, highest = self._t_tests
        return lowest.low, highest.high

    @property
    def p(self) -> float:
        """Before any correction. It is 1 if the missing episodes could change the sign."""
        lowest, highest = self._t_tests
        if self.tasks < 2:
            return math.nan
        return max(lowest.p, highest.p) if lowest.difference * highest.difference > 0 else 1.0

    @property
    def is_higher(self) -> bool:
        return self.interval[0] > 0 and self.p < self.significance.level

    @property
    def is_lower(self) -> bool:
        return self.interval[1] < 0 and self.p < self.significance.level

    def tasks_to_settle(self) -> float:
        """The size of a study that would show which way the difference goes."""
        return self.significance.tasks_for(critical_value(self.p))

    def _limits(self) -> tuple[float, float]:
        """The least and the most that a missing episode could give. Those seen on any task stand in."""
        known = np.concatenate(self.means)
        return np.fmin.reduce(known, initial=np.nan), np.fmax.reduce(known, initial=np.nan)

    @cached_property
    def _extremes(self) -> tuple[Pair, Pair]:
        """The pairs with every missing episode filled in: so that the arm's mean is lowest, and then highest.

        A task on which neither arm has a result is left out, as if it had never run.
        """
        if self.missing is None or not self.tasks:
            return self.pairs, self.pairs
        missing, (least, most) = self.missing, self._limits()
        either = ~(np.isnan(self.means[0]) & np.isnan(self.means[1]))

        def filled(side: int, value: float) -> Values:
            share = missing[side]
            present = np.where(share == 1, 0, self.means[side] * (1 - share))
            return np.where(either, present + value * share, np.nan)

        return paired_only(filled(0, least), filled(1, most)), paired_only(filled(0, most), filled(1, least))

    @cached_property
    def _t_tests(self) -> list[Estimate]:
        cases = self._extremes if self.tasks > 1 else (self.pairs, self.pairs)
        is_share = isinstance(self, ShareDifference)
        return [paired(changes(*case), is_share, self.significance.level) for case in cases]


@dataclass(frozen=True)
class ShareDifference(Difference):
    """In a share, by Tango's test. That is too bold when few tasks differ, so `p` has the exact test too."""

    margin: float = 0  # the loss that is accepted, as a share

    @cached_property
    def worst_case(self) -> ScoreTest:
        return ScoreTest.of(changes(*self._extremes[0]))

    @cached_property
    def _best_case(self) -> ScoreTest:
        return ScoreTest.of(changes(*self._extremes[1]))

    @cached_property
    def interval(self) -> tuple[float, float]:
        if not self.tasks:
            return math.nan, math.nan
        z = critical_value(self.significance.level)
        return self.worst_case.interval(z)[0], self._best_case.interval(z)[1]

    @property
    def p(self) -> float:
        if self.tasks < 2:
            return math.nan
        z = max(self.worst_case.z(0), -self._best_case.z(0), 0)
        return max(math.erfc(z / math.sqrt(2)), super().p)

    @property
    def within_margin(self) -> bool:
        return self.tasks >= MIN_TASKS and self.interval[0] > -self.margin

    @property
    def worse_than_margin(self) -> bool:
        return self.tasks >= MIN_TASKS and self.interval[1] < -self.margin

    @property
    def is_lower(self) -> bool:
        return self.worse_than_margin or super().is_lower

    def tasks_to_settle(self) -> float:
        """Or on which side of the margin it lies, if that takes fewer."""
        return min(self.significance.tasks_for(self.worst_case.z(tested)) for tested in (0, -self.margin))

    def _limits(self) -> tuple[float, float]:
        return 0.0, 1.0


class CostDifference(Difference):
    """In dollars or tokens. What is tested is the saving, which is a share of the baseline's cost."""

    @cached_property
    def costs(self) -> Costs | None:
        return _costs(*self.pairs)

    @property
    def saving(self) -> float:
        return self.costs.saving if self.costs else math.nan

    @cached_property
    def saving_interval(self) -> tuple[float, float]:
        best, worst = (_costs(*case) for case in self._extremes)
        if not (self.costs and worst and worst.arm):
            return math.nan, math.nan
        high = best.saving_interval(self.significance.level)[1] if best and best.arm else 1.0
        return worst.saving_interval(self.significance.level)[0], high

    @cached_property
    def interval(self) -> tuple[float, float]:
        """In the measure's own unit. It crosses zero only if the saving's interval does."""
        low, high = (0 - saving * self.baseline_mean for saving in reversed(self.saving_interval))
        if math.isnan(low) or low == high == 0:
            return low, high
        # The baseline's mean is uncertain too, so each end reaches as far as a t interval with a runaway.
        level, (lowest, highest) = self.significance.level, self._extremes
        wide_low = min(low, self._t_tests[0].low, -Costs.of(*lowest).swapped().highest_difference(level))
        wide_high = max(high, self._t_tests[1].high, Costs.of(*highest).highest_difference(level))
        if low > 0:
            wide_low = max(wide_low, 0.0)
        if high < 0:
            wide_high = min(wide_high, 0.0)
        return wide_low, wide_high

    @property
    def is_higher(self) -> bool:
        return self.tasks >= MIN_TASKS and self.saving_interval[1] < 0

    @property
    def is_lower(self) -> bool:
        return self.tasks >= MIN_TASKS and self.saving_interval[0] > 0

    @cached_property
    def p(self) -> float:
        best, worst = (_costs(*case) for case in self._extremes)
        if not (self.costs and worst and worst.arm):
            return math.nan
        p = min(worst.p_cheaper(), best.swapped().p_cheaper() if best and best.arm else 1.0)
        return p if self.tasks >= MIN_TASKS else max(p, 2 / 2**self.tasks)

    @property
    def no_cheaper(self) -> bool:
        return self.tasks >= MIN_TASKS and self.saving_interval[1] <= 0

    def tasks_to_settle(self) -> float:
        """A saving that is plain to see may still need more tasks to outweigh the allowance for a runaway."""
        if not (self.costs and self.costs.arm):
            return math.inf
        costs, significance = self.costs if self.saving > 0 else self.costs.swapped(), self.significance

        def outweighs(tasks: float) -> bool:
            larger = replace(costs, tasks=round(tasks * costs.tasks / significance.tasks_run))
            return larger.with_runaway().z_cheaper >= significance.last_boundary

        z = costs.z_cheaper
        return max(significance.tasks_for(z), significance.first_size(outweighs) if z > 1 else 0)


def paired_only(arm: Values, baseline: Values) -> Pair:
    both = ~np.isnan(arm + baseline)
    return arm[both], baseline[both]


def changes(arm: Values, baseline: Values) -> Values:
    """A difference that is only rounding error counts as a tie."""
    return np.where(np.abs(arm - baseline) <= 1e-9 * np.abs(baseline), 0.0, arm - baseline)


def as_advice(tasks: float) -> int | None:
    """Rounded up to two digits, since a number of tasks is a rough guide. None if it is too many."""
    if tasks > MAX_TASKS:
        return None
    step: int = 10 ** max(0, int(math.log10(tasks)) - 1)
    return math.ceil(tasks / step) * step


def _mean(values: Values) -> float:
    if not len(values):
        return math.nan
    mean = math.fsum(values) / len(values)
    return 0.0 if abs(mean) < 1e-12 * np.abs(values).max() else mean  # gains and losses that cancel


def _costs(own: Values, baseline: Values) -> Costs | None:
    if len(own) < 2 or not baseline.any():
        return None
    costs = Costs.of(own, baseline)
    if not changes(own, baseline).any():  # the same episodes, so none can have run away
        return Costs(costs.tasks, costs.baseline, costs.baseline, 0, 0, 0)
    return costs
