"""What the tasks show of one arm against the baseline, corrected for the number of arms and of looks."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from context_trials.harness.analysis.intervals import ALPHA, ScoreTest, Values, paired
from context_trials.harness.analysis.looks import Design, critical_value
from context_trials.harness.analysis.missing import SHARES, Pair, extremes, paired_only
from context_trials.harness.analysis.savings import Costs

Flags = NDArray[np.bool_]
MIN_TASKS = 6  # with fewer, even a sign that never changes would come up by chance over 5% of the time


@dataclass(frozen=True)
class Contest:
    """The arms of one group. Each array has a value for each task, which is NaN where it is unknown."""

    baseline: str
    margin: float  # in points
    outcomes: Mapping[str, Values]  # by arm, the baseline included
    costs: Mapping[str, Values]
    ran: Mapping[str, Flags]  # True also where the episode ended in error
    idle: Mapping[str, Flags] = field(default_factory=dict)  # True where a strategy did not act
    design: Design = field(default_factory=Design)
    # An arm's and the baseline's costs on the steps that both reached. Only an arm that quit early has any.
    # It reads journals, so it is asked only of an arm that looks cheaper.
    shared_step_costs: Callable[[str], tuple[Values, Values] | None] = lambda arm: None
    missing: Mapping[str, Values] = field(default_factory=dict)  # the share of episodes that have no result

    @property
    def arms(self) -> list[str]:
        return [arm for arm in self.outcomes if arm != self.baseline]

    @property
    def alpha(self) -> float:
        """For one arm, by Bonferroni's correction."""
        return ALPHA / len(self.arms)

    @cached_property
    def last_boundary(self) -> float:
        """The z that is significant when every planned task has run."""
        return critical_value(self.design.look_at(self.design.tasks).level(self.alpha))

    def cheapest(self, arms: Sequence["Evidence"]) -> "Evidence":
        """On the tasks that all of them ran, since tasks differ in cost far more than arms do."""
        costs = np.array([self.costs[one.arm][: min(each.reach for each in arms)] for one in arms])
        shared = costs[:, ~np.isnan(costs).any(axis=0)]
        if not shared.size:
            return max(arms, key=lambda one: one.saving)
        return arms[int(shared.sum(axis=1).argmin())]


class Evidence:
    """From the first `reach` tasks, or else all. Differences and savings are shares, and NaN if unknown.

    Estimates come from the tasks that both arms finished. Intervals hold however the missing episodes end.
    """

    def __init__(self, contest: Contest, arm: str, reach: int | None = None) -> None:
        self.contest, self.arm = contest, arm
        self.reach = len(contest.ran[arm]) if reach is None else reach
        self.margin = contest.margin / 100
        self.tasks_run = int((contest.ran[arm] & contest.ran[contest.baseline])[: self.reach].sum())
        self.look = contest.design.look_at(self.tasks_run)
        self.level = self.look.level(contest.alpha)

        outcomes = contest.outcomes[arm], contest.outcomes[contest.baseline]
        own, baseline = self._pairs(*outcomes)
        worst, best = self._extremes(outcomes, SHARES)
        self.tasks, self._differences = len(own), worst[0] - worst[1]
        self.test = ScoreTest.of(self._differences) if self.tasks else None  # of the arm's worst case
        self.difference = self.low = self.high = self.baseline_mean = math.nan
        if self.test:
            self.difference = math.fsum(own - baseline) / self.tasks
            self.low = self.test.interval(critical_value(self.level))[0]
            self.high = ScoreTest.of(best[0] - best[1]).interval(critical_value(self.level))[1]
            self.baseline_mean = float(baseline.mean())
        scored = ~np.isnan(contest.outcomes[arm][: self.reach])
        known = arm in contest.idle and scored.any()
        self.idle = bool(known and contest.idle[arm][: self.reach][scored].all())

        costs = contest.costs[arm], contest.costs[contest.baseline]
        self.costs = _costs(*self._pairs(*costs))
        self.saving = self.costs.saving if self.costs else math.nan
        self.saving_low, self.saving_high = self._saving_interval(costs)

    @property
    def incomplete_tasks(self) -> int:
        """Those on which one of the two arms has a result and an episode is missing."""
        own, baseline = self._missing
        return int(((own + baseline > 0) & (own + baseline < 2)).sum())

    @property
    def within_margin(self) -> bool:
        return self.tasks >= MIN_TASKS and self.low > -self.margin

    @property
    def worse_than_margin(self) -> bool:
        return self.tasks >= MIN_TASKS and self.high < -self.margin

    @cached_property
    def better(self) -> bool:
        """The exact test must agree, since the score test is too bold when few tasks differ."""
        return not self.idle and self.low > 0 and paired(self._differences, True).p < self.level

    @property
    def cheaper(self) -> bool:
        return self.costs is not None and self.costs.tasks >= MIN_TASKS and self.saving_low > 0

    @property
    def no_cheaper(self) -> bool:
        return self.costs is not None and self.costs.tasks >= MIN_TASKS and self.saving_high <= 0

    @property
    def baseline_too_weak(self) -> bool:
        """Against such a baseline, an arm that gives up on half of the tasks is within the margin."""
        return self.baseline_mean < 2 * self.margin - 1e-12

    @cached_property
    def _on_shared_steps(self) -> Pair | None:
        return self.contest.shared_step_costs(self.arm)

    @property
    def shared_step_costs(self) -> Costs | None:
        return _costs(*self._pairs(*self._on_shared_steps)) if self._on_shared_steps else self.costs

    @property
    def saves_by_quitting(self) -> bool:
        """The saving is shown over whole episodes, but not on the steps that both arms reached."""
        if not self.cheaper or not self._on_shared_steps:
            return False
        return not self._saving_interval(self._on_shared_steps)[0] > 0

    @property
    def wins_on_cost(self) -> bool:
        if self.idle or self.baseline_too_weak:
            return False
        return self.within_margin and self.cheaper and not self.saves_by_quitting

    @property
    def ruled_out(self) -> bool:
        if self.idle and not self.incomplete_tasks:  # it may have failed just where it first acted
            return True
        return self.worse_than_margin or (self.no_cheaper and not self.better)

    def _pairs(self, own: Values, baseline: Values) -> tuple[Values, Values]:
        return paired_only(own[: self.reach], baseline[: self.reach])

    @cached_property
    def _missing(self) -> Pair:
        shares, none = self.contest.missing, np.zeros(self.reach)
        return shares.get(self.arm, none)[: self.reach], shares.get(self.contest.baseline, none)[: self.reach]

    def _extremes(self, means: Pair, limits: tuple[float, float] | None = None) -> tuple[Pair, Pair]:
        return extremes((means[0][: self.reach], means[1][: self.reach]), self._missing, limits)

    def _saving_interval(self, means: Pair) -> tuple[float, float]:
        if _costs(*self._pairs(*means)) is None:
            return math.nan, math.nan
        best, worst = (_costs(*case) for case in self._extremes(means))
        if not (worst and worst.arm):
            return math.nan, math.nan
        high = best.saving_interval(self.level)[1] if best and best.arm else 1.0
        return worst.saving_interval(self.level)[0], high


def _costs(own: Values, baseline: Values) -> Costs | None:
    if len(own) < 2 or not baseline.any():
        return None
    costs = Costs.of(own, baseline)
    if np.allclose(own, baseline, rtol=1e-9, atol=0):  # the same episodes, so none can have run away
        return Costs(costs.tasks, costs.baseline, costs.baseline, 0, 0, 0)
    return costs
