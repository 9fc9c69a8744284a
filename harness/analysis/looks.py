"""What looking at a study before its end does to its intervals and p-values: see docs/decision.md.

The looks are equally spaced, and the boundary is Wang and Tsiatis's (1987). An interval at that boundary is a
repeated confidence interval, which holds whatever made the study or an arm stop. The same levels allow for
trials that deal the same commits into new sessions.
"""

import math
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from context_trials.harness.core.errors import BadInput
from context_trials.harness.store.schema import MAX_LOOKS

SHAPE = 0.25  # 0 is O'Brien and Fleming's boundary, which seldom stops early, and 0.5 is Pocock's
DESIGN_COLUMNS = ["planned_tasks", "planned_looks"]  # of episodes.csv, in a study with stop_early


@dataclass(frozen=True)
class Look:
    """By default, the only look of a study that does not stop early."""

    share: float = 1.0  # of the planned tasks that have run
    planned: int = 1  # looks
    widening: float = 1.0  # of every critical value, for tasks that share commits

    def level(self, alpha: float) -> float:
        """The two-sided level to use at this look, so that all looks together keep to `alpha`."""
        return _scaled(self._level_for_looks(alpha), self.widening)

    def _level_for_looks(self, alpha: float) -> float:
        if self.planned == 1:
            return alpha
        constants, overall = _boundary_table(self.planned)
        constant = float(np.interp(critical_value(alpha), overall, constants))
        return math.erfc(constant * self.share ** (SHAPE - 0.5) / math.sqrt(2))

    def corrected(self, p: float) -> float:
        """The smallest `alpha` at which this p-value would count at this look."""
        p = _scaled(p, 1 / self.widening)
        if self.planned == 1 or math.isnan(p):
            return p
        constant = critical_value(p) * self.share ** (0.5 - SHAPE)
        return max(p, math.erfc(float(np.interp(constant, *_boundary_table(self.planned))) / math.sqrt(2)))


@dataclass(frozen=True)
class Design:
    """By default, that of a study which does not stop early."""

    tasks: int = 0
    looks: int = 1
    groupings: int = 1  # of the same commits into sessions

    @classmethod
    def of(cls, episodes: pd.DataFrame) -> "Design":
        """From the columns that `stop_early` adds, so that a run's episodes.csv can stand for the run."""
        planned = episodes.reindex(columns=DESIGN_COLUMNS).dropna(how="all")
        planned = planned[(planned != "").any(axis="columns")]
        grouped = max(1, groupings(episodes).nunique())
        if planned.empty:
            return cls(groupings=grouped)
        tasks, looks = planned.apply(pd.to_numeric, errors="coerce").astype(float).max(skipna=False)
        if not (1 <= looks <= MAX_LOOKS and looks <= tasks < math.inf):
            raise BadInput(
                f"planned_tasks and planned_looks must be plain numbers. There are 1 to {MAX_LOOKS} looks, "
                "and at least as many tasks"
            )
        return cls(int(tasks), int(looks), grouped)

    def look_at(self, tasks: int) -> Look:
        # Two tasks trade commits in each further trial, so their means grow alike. If all the spread is
        # between commits, their variance is then too small by this factor: Kish's design effect.
        widening = math.sqrt(2 * self.groupings / (self.groupings + 1))
        if self.looks == 1:
            return Look(widening=widening)
        return Look(min(max(tasks, 1) / self.tasks, 1.0), self.looks, widening)

    def next_look(self, tasks: int) -> int:
        """The number of tasks at the first look after `tasks`."""
        sizes = (math.ceil(self.tasks * look / self.looks) for look in range(1, self.looks + 1))
        return next(size for size in sizes if size > tasks)


def groupings(episodes: pd.DataFrame) -> "pd.Series[float]":
    """Which grouping of commits into sessions each episode ran. The first is 0, and so is any other task."""
    return pd.to_numeric(episodes.reindex(columns=["grouping"])["grouping"], errors="coerce").fillna(0)


def _scaled(alpha: float, factor: float) -> float:
    """The level whose critical value is `factor` times that of `alpha`."""
    if factor == 1 or math.isnan(alpha):
        return alpha
    return math.erfc(critical_value(alpha) * factor / math.sqrt(2))


def critical_value(alpha: float) -> float:
    """The z beyond which a two-sided test at this level rejects."""
    return -NormalDist().inv_cdf(max(alpha / 2, 1e-300))


@cache
def _boundary_table(looks: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Values of the last look's boundary, and the critical value of a single test that errs as often."""
    constants = np.linspace(0, 8, 65)
    return constants, np.array([critical_value(_crossing_chance(c, looks)) for c in constants])


def _crossing_chance(constant: float, looks: int) -> float:
    """That a sum of standard normal steps crosses either boundary at some look, by numerical integration."""
    from scipy.special import ndtr

    nodes, weights = np.polynomial.legendre.leggauss(80)
    sums, chances, crossed = np.zeros(1), np.ones(1), 0.0
    for look in range(1, looks + 1):
        bound = constant * (look / looks) ** SHAPE * math.sqrt(looks)
        crossed += float(chances @ (ndtr(sums - bound) + ndtr(-sums - bound)))
        steps = np.subtract.outer(bound * nodes, sums)
        sums, chances = bound * nodes, bound * weights * (np.exp(-(steps**2) / 2) @ chances)
        chances /= math.sqrt(2 * math.pi)
    return min(crossed, 1.0)
