"""Which episodes are compared with which. The task is the unit: its trials are averaged first."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from context_trials.harness.analysis.intervals import Values

GROUP = ["model", "suite", "condition"]  # episodes are compared only within one of these
ARM = [*GROUP, "arm"]
REFERENCES = ("full", "none")  # the strategies that do nothing
BASELINES = ("native", *REFERENCES)  # in order of preference


def group_title(names: Sequence[object]) -> str:
    model, suite, condition = map(str, names)
    return ", ".join(filter(None, (" on ".join(filter(None, (model, suite))), condition))) or "All episodes"


def arm_titles(table: pd.DataFrame) -> list[str]:
    """Each row's arm, with its group if the table has several."""
    if len(table[GROUP].drop_duplicates()) == 1:
        return table["arm"].tolist()
    return [f"{group_title(names)}, {arm}" for *names, arm in table[ARM].itertuples(index=False)]


def means_over_tasks(rows: pd.DataFrame, by: list[str], measures: Sequence[str], count: str) -> pd.DataFrame:
    """A task's rows are averaged first, as they are not independent. The column `count` counts rows."""
    tasks = rows.groupby([*by, "task"], sort=False)[list(measures)].mean().groupby(level=by, sort=False)
    counts = pd.DataFrame({"tasks": tasks.size(), count: rows.groupby(by, sort=False).size()})
    return counts.join(tasks.mean()).reset_index()


def choose_baselines(episodes: pd.DataFrame, wanted: str | None = None) -> dict[str, str]:
    """Each arm's baseline, in one group: `wanted`, or else `native`, `full`, `none` or the first arm.

    Where that names a strategy with several arms, each arm is compared with the one at its own window.
    """
    window, candidates = _baseline_candidates(episodes, wanted)
    if not candidates:
        return {}
    largest = max(candidates, key=window.__getitem__)
    return {
        arm: next((name for name in candidates if window[name] == window[arm]), largest)
        for arm in window
        if arm not in candidates
    }


def common_baseline(episodes: pd.DataFrame, wanted: str | None = None) -> str | None:
    """One for all arms of a group, as a choice among them needs: of several, that with the largest window."""
    window, candidates = _baseline_candidates(episodes, wanted)
    return max(candidates, key=window.__getitem__, default=None)


def _baseline_candidates(episodes: pd.DataFrame, wanted: str | None) -> tuple[dict[str, float], list[str]]:
    """Each arm's window, and the arms that can be a baseline."""
    arms = episodes.drop_duplicates("arm")
    window = dict(zip(arms["arm"], arms["window"].astype(float).fillna(0), strict=True))
    found = (
        arms.loc[arms[column].str.casefold() == name.casefold(), "arm"].tolist()
        for name in ([wanted] if wanted else BASELINES)
        for column in ("arm", "strategy")
    )
    return window, next(filter(None, found), [] if wanted else [*window][:1])


@dataclass(frozen=True)
class Pairs:
    """One measure, on the tasks where two arms both have it."""

    arm: Values
    baseline: Values
    tasks: NDArray[np.object_] = field(default_factory=lambda: np.empty(0, object))  # their names, if needed

    @property
    def differences(self) -> Values:
        """A difference that is only rounding error counts as a tie."""
        change = self.arm - self.baseline
        return np.where(np.abs(change) <= 1e-9 * np.abs(self.baseline), 0.0, change)


class TaskMeans:
    """Each measure's mean for each arm and task. One unknown value makes its mean unknown."""

    def __init__(self, episodes: pd.DataFrame, measures: Sequence[str]) -> None:
        tasks, names = pd.factorize(episodes["task"])
        arms, arm_names = pd.factorize(episodes["arm"])
        self.tasks = np.asarray(names, dtype=object)
        self._rows = {name: row for row, name in enumerate(arm_names)}
        # The last row stays unknown, and stands for any arm that has no episode here.
        places, shape = arms * len(names) + tasks, (len(arm_names) + 1, len(names))
        counts = np.bincount(places, minlength=shape[0] * shape[1]).astype(float)
        counts[counts == 0] = np.nan
        self.means: dict[str, Values] = {}
        for measure in measures:
            sums = np.bincount(places, episodes[measure].to_numpy(float, na_value=np.nan), len(counts))
            self.means[measure] = (sums / counts).reshape(shape)

    def of(self, measure: str, arm: str) -> Values:
        return np.asarray(self.means[measure][self._rows.get(arm, -1)])

    def pairs(self, measure: str, arm: str, baseline: str) -> Pairs:
        first, second = self.of(measure, arm), self.of(measure, baseline)
        both = ~np.isnan(first + second)
        return Pairs(first[both], second[both], self.tasks[both])
