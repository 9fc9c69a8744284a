"""What difference a study could show, going by its pilot."""

import math

import pandas as pd

from context_trials.harness.analysis.differences import changes, paired_only
from context_trials.harness.analysis.groups import GROUP, Group, choose_baselines
from context_trials.harness.analysis.intervals import paired, smallest_difference


def detectable_difference(pilot: pd.DataFrame, tasks: int, arms: int = 2) -> float | None:
    """The smallest difference in success that a study of `tasks` and `arms` would find four times in five.

    It is a share, for the pilot's noisiest arm, at the pilot's number of trials. 1.0 means that no
    difference could be found, and None that the pilot has fewer than two scored tasks.
    """
    spreads = []
    for _, episodes in pilot[pilot["success"].notna()].groupby(GROUP, sort=False):
        means, baselines = Group(episodes).by_arm(episodes["success"]), choose_baselines(episodes)
        for arm, baseline in baselines.items():
            spreads.append(paired(changes(*paired_only(means[arm], means[baseline])), True).spread)
        if not baselines and len(success := next(iter(means.values()))) > 1:
            # With no second arm to go by, take it to be as variable and unrelated.
            share = (success.sum() + 0.5) / (len(success) + 1)
            spreads.append(math.sqrt(2 * share * (1 - share)))
    known = [spread for spread in spreads if not math.isnan(spread)]
    if not known:
        return None
    return smallest_difference(max(known), tasks, arms)
