"""How many tasks a difference needs, and what difference a number of tasks can show."""

import math
from statistics import NormalDist

import pandas as pd

from context_trials.harness.analysis.differences import POWER, changes, paired_only
from context_trials.harness.analysis.groups import GROUP, Group, choose_baselines
from context_trials.harness.analysis.intervals import ALPHA, paired


def tasks_needed(spread: float, distance: float, tests: int = 1, exact: bool = False) -> float:
    """Tasks for 80% power to detect a difference of `distance`, as one of `tests`.

    `exact` says that a share must pass the sign-flip test too, which moves in whole tasks.
    """
    if distance <= 0:
        return math.inf
    critical, power = NormalDist().inv_cdf(1 - ALPHA / 2 / tests), NormalDist().inv_cdf(POWER)
    # The second term allows for estimating the spread, and the third is a continuity correction.
    return ((critical + power) * spread / distance) ** 2 + critical**2 / 2 + (2 / distance if exact else 0)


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


def smallest_difference(noise: float, tasks: int, arms: int = 2) -> float:
    """As `detectable_difference`, where `noise` is the standard deviation of the tasks' differences."""
    for difference in (thousandths / 1000 for thousandths in range(1, 1000)):
        # However alike the pilot's arms were, a difference makes at least that share of tasks differ.
        spread = max(noise, math.sqrt(difference * (1 - difference)))
        if tasks_needed(spread, difference, max(arms - 1, 1), exact=True) <= tasks:
            return difference
    return 1.0
