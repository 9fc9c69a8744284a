"""Which arm to use: switch, keep or undecided. docs/decision.md states the rules."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Literal

import numpy as np

from context_trials.harness.analysis.differences import (
    CostDifference,
    Pair,
    ShareDifference,
    Significance,
    as_advice,
)
from context_trials.harness.analysis.groups import Flags, Group, common_baseline, never_acted
from context_trials.harness.analysis.intervals import Values
from context_trials.harness.analysis.looks import Design

Verdict = Literal["switch", "keep", "undecided"]


@dataclass(frozen=True)
class TaskResults:
    """All that a decision is made on. By arm, the baseline included, there is a value for each task."""

    baseline: str
    margin: float  # in points
    outcomes: Mapping[str, Values]
    costs: Mapping[str, Values]
    ran: Mapping[str, Flags]
    idle: Mapping[str, Values] = field(default_factory=dict)
    design: Design = field(default_factory=Design)
    # It reads journals, so it is asked only of an arm that looks cheaper.
    shared_step_costs: Callable[[str, str], Pair | None] = lambda arm, baseline: None
    missing: Mapping[str, Values] = field(default_factory=dict)

    @classmethod
    def of(
        cls, group: Group, baseline: str | None, margin: float, measure: str | None
    ) -> "TaskResults | None":
        """None if there is nothing to choose between."""
        reference = common_baseline(group.episodes, baseline)
        if reference is None or len(group.arms) < 2:
            return None
        outcomes, costs = group.by_arm(group.scored[group.measure(measure)]), group.by_arm(group.costs)
        shared = cache(group.shared_step_costs)
        return cls(
            reference, margin, outcomes, costs, group.ran, group.idle, group.design, shared, group.missing
        )

    @property
    def arms(self) -> list[str]:
        return [arm for arm in self.outcomes if arm != self.baseline]

    def cheapest(self, arms: Sequence["Evidence"]) -> "Evidence":
        """On the tasks that all of them ran, since tasks differ in cost far more than arms do."""
        costs = np.array([self.costs[one.arm][: min(each.reach for each in arms)] for one in arms])
        shared = costs[:, ~np.isnan(costs).any(axis=0)]
        if not shared.size:
            return max(arms, key=lambda one: one.cost.saving)
        return arms[int(shared.sum(axis=1).argmin())]


@dataclass(frozen=True)
class ZScores:
    """By how many standard errors an arm is ahead of each thing that it might be shown to be."""

    within_margin: float
    cheaper: float
    better: float
    may_win_on_cost: bool  # no guard forbids it

    @property
    def on_cost(self) -> float:
        return min(self.within_margin, self.cheaper) if self.may_win_on_cost else -math.inf

    @property
    def overall(self) -> float:
        return max(self.on_cost, self.better)


class Evidence:
    """One arm against the baseline, on the first `reach` tasks or else on all."""

    def __init__(self, results: TaskResults, arm: str, reach: int | None = None) -> None:
        self.results, self.arm = results, arm
        self.reach = len(results.ran[arm]) if reach is None else reach
        tasks_run = int((results.ran[arm] & results.ran[results.baseline])[:reach].sum())
        self.significance = Significance(results.design, len(results.arms), tasks_run)
        missing = self._pair(results.missing) if results.missing else None
        margin = results.margin / 100
        self.outcome = ShareDifference(self._pair(results.outcomes), self.significance, missing, margin)
        self.cost = CostDifference(self._pair(results.costs), self.significance, missing)
        self.tasks = self.outcome.tasks
        self.idle = arm in results.idle and never_acted(results.idle[arm][:reach])
        # Those on which one of the two arms has a result and an episode is missing.
        self.incomplete_tasks = sum(0 < share < 2 for share in missing[0] + missing[1]) if missing else 0

    def _pair(self, by_arm: Mapping[str, Values]) -> Pair:
        return by_arm[self.arm][: self.reach], by_arm[self.results.baseline][: self.reach]

    @property
    def better(self) -> bool:
        return not self.idle and self.outcome.is_higher

    @property
    def baseline_too_weak(self) -> bool:
        """Against such a baseline, an arm that gives up on half of the tasks is within the margin."""
        return self.outcome.baseline_mean < 2 * self.outcome.margin - 1e-12

    @cached_property
    def cost_that_counts(self) -> CostDifference:
        """If the arm looks cheaper and sometimes stopped early, that on the steps which both arms reached."""
        if not self.cost.saving > 0 or self.outcome.worse_than_margin:
            return self.cost
        shared = self.results.shared_step_costs(self.arm, self.results.baseline)
        return (
            replace(self.cost, means=(shared[0][: self.reach], shared[1][: self.reach]))
            if shared
            else self.cost
        )

    @property
    def saves_by_quitting(self) -> bool:
        return self.cost.is_lower and not self.cost_that_counts.is_lower

    @property
    def wins_on_cost(self) -> bool:
        if self.idle or self.baseline_too_weak:
            return False
        return self.outcome.within_margin and self.cost.is_lower and not self.saves_by_quitting

    @property
    def ruled_out(self) -> bool:
        if self.idle and not self.incomplete_tasks:  # it may have failed just where it first acted
            return True
        return self.outcome.worse_than_margin or (self.cost.no_cheaper and not self.better)

    @cached_property
    def z(self) -> ZScores:
        if not self.tasks:
            return ZScores(0, 0, 0, True)
        costs, test = self.cost_that_counts.costs, self.outcome.worst_case
        cheaper = costs.z_cheaper if costs and costs.arm else None
        allowed = not self.baseline_too_weak and (cheaper is not None or self.tasks < 2)
        return ZScores(test.z(-self.outcome.margin), cheaper or 0.0, test.z(0), allowed)


@dataclass(frozen=True)
class Choice:
    verdict: Verdict
    pick: Evidence | None  # None: the baseline


def choose(arms: Sequence[Evidence]) -> Choice:
    if cheaper := [one for one in arms if one.wins_on_cost]:
        return Choice("switch", cheaper[0].results.cheapest(cheaper))
    if better := [one for one in arms if one.better]:
        return Choice("switch", max(better, key=lambda one: one.outcome.mean))
    if candidates := [one for one in arms if not one.ruled_out]:
        # Arms that solve the same tasks are equally near to a `switch`, and then the cheaper one leads.
        return Choice(
            "undecided", max(candidates, key=lambda one: (one.tasks > 0, one.z.overall, one.cost.saving))
        )
    return Choice("keep", None)


def tasks_to_settle(results: TaskResults, leading: str) -> int | None:
    """The size of a study that would show whether the leader wins, or if it seems not to, rule out every arm.

    It takes the missing episodes to be like the rest. None if they alone may settle it, or no size would.
    """
    arms = [Evidence(replace(results, missing={}), arm) for arm in results.arms]
    leader = arms[results.arms.index(leading)]
    if choose(arms).verdict != "undecided" or leader.ruled_out or not leader.tasks:
        return None
    if leader.z.overall > 0:
        return as_advice(_tasks_to_win(leader))
    return as_advice(max(_tasks_to_rule_out(one) for one in arms if one.tasks and not one.ruled_out))


def _tasks_to_win(one: Evidence) -> float:
    needed = one.significance.tasks_for(one.z.better) if one.z.better > 0 else math.inf
    if one.z.on_cost > 0:
        for_margin = one.significance.tasks_for(one.z.within_margin)
        needed = min(needed, max(for_margin, one.cost_that_counts.tasks_to_settle()))
    return needed


def _tasks_to_rule_out(one: Evidence) -> float:
    needed = one.significance.tasks_for(one.z.within_margin) if one.z.within_margin <= 0 else math.inf
    return min(needed, one.cost.tasks_to_settle()) if one.cost.saving <= 0 else needed
