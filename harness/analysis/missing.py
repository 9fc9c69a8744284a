"""Episodes that have no result. Each could have ended any way, so an interval covers both extremes.

Leaving them out would help an arm that fails to finish just where it would have lost.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from context_trials.harness.analysis.intervals import Values
from context_trials.harness.analysis.looks import Design
from context_trials.harness.store.schema import Cell

Pair = tuple[Values, Values]  # an arm's mean on each task, and its baseline's
SHARES = 0.0, 1.0  # the extremes of success and score


def missing_shares(
    episodes: pd.DataFrame, tasks: "pd.Index[str]", cells: Sequence[Cell] = ()
) -> dict[str, Values]:
    """By arm, the share of each task's episodes that are unscored, or that only other arms have."""
    by_task = episodes.groupby(["arm", "task"], sort=False)["success"]
    rows, scored = (
        counts.unstack(fill_value=0).reindex(columns=tasks, fill_value=0).astype(float)
        for counts in (by_task.size(), by_task.count())
    )
    # An arm may have been given fewer trials than the others, but not on some tasks only.
    expected = np.minimum.outer(rows.max(axis="columns").to_numpy(), rows.max().to_numpy())
    if Design.of(episodes).looks > 1:  # stop_early gives the arms different tasks on purpose
        expected[:] = 0
    for place, arm in enumerate(rows.index):
        if planned := [task for cell in cells if arm in cell.arms for task in cell.tasks]:
            expected[place, ~tasks.isin(planned)] = 0
    expected = np.maximum(expected, rows.to_numpy())
    shares = (expected - scored.to_numpy()) / np.maximum(expected, 1)
    return dict(zip(rows.index, shares, strict=True))


def extremes(means: Pair, missing: Pair, limits: tuple[float, float] | None = None) -> tuple[Pair, Pair]:
    """The pairs with every missing episode filled in: so that the arm's mean is lowest, and then highest.

    `limits` are the least and the most that an episode can give. An amount has none, so the least and the
    most that either arm had on a task stand in. A task on which neither arm has a result is left out, as if
    it had never run.
    """
    known = np.concatenate(means)
    least, most = limits or (np.fmin.reduce(known, initial=np.nan), np.fmax.reduce(known, initial=np.nan))
    either = ~(np.isnan(means[0]) & np.isnan(means[1]))

    def filled(side: int, value: float) -> Values:
        share = missing[side]
        present = np.where(share == 1, 0, means[side] * (1 - share))
        return np.where(either, present + value * share, np.nan)

    return paired_only(filled(0, least), filled(1, most)), paired_only(filled(0, most), filled(1, least))


def paired_only(arm: Values, baseline: Values) -> Pair:
    both = ~np.isnan(arm + baseline)
    return arm[both], baseline[both]
