"""Which episodes are compared with which. The task is the unit: its trials are averaged first."""

from collections.abc import Sequence

import pandas as pd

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
