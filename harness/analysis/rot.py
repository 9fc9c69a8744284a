"""Context rot: each arm's score by length, where it falls, and whether by chance. See docs/experiments.md."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from context_trials.harness.analysis.intervals import Values, share_interval

LINE = 0.85  # of the score at the shortest length
FALL_ALPHA = 0.025  # for each of two permutation tests, so at most 5% of flat curves raise an alarm
LINE_ALPHA = 0.05  # one-sided, for being under the line once a fall is established
MIN_DRAWS, MAX_DRAWS, WORK = 199, 3999, 2_000_000  # draws times scores are kept near WORK


@dataclass(frozen=True)
class Drop:
    """A place is an index into a curve's lengths."""

    fallen: int | None = None  # the first place that is significantly under the line
    steepest: int | None = None  # the place after which the score drops most
    size: float = math.nan  # of that drop
    p: float = math.nan  # of that drop, allowing for its having been picked

    @property
    def cliff(self) -> int | None:
        return self.steepest if self.p <= FALL_ALPHA else None


def find_drop(grid: Values) -> Drop:
    """`grid` has a row per task and a column per length, with NaN where there is no score."""
    if grid.shape[1] < 2:
        return Drop()
    seen = ~np.isnan(grid)
    pairs = (seen[:, :-1] & seen[:, 1:]).sum(axis=0)
    # Row 0 is what was observed. In the others, each task's scores are shuffled among its lengths.
    draws = min(max(WORK // grid.size, MIN_DRAWS), MAX_DRAWS)
    sums, drops = np.zeros((draws + 1, grid.shape[1])), np.zeros((draws + 1, grid.shape[1] - 1))
    for pattern, permuted in _permuted_sums(grid, seen, draws):
        sums += permuted
        drops += (permuted[:, :-1] - permuted[:, 1:]) * (pattern[:-1] & pattern[1:])
    # With as many tasks at every length this ranks drops by size. Otherwise a few tasks count for less.
    weighted = (drops / np.sqrt(np.maximum(pairs, 1))).round(9)
    steepest, p = int(weighted[0].argmax()), _p_value(weighted.max(axis=1))
    falls = p <= FALL_ALPHA or _p_value(_largest_fall(sums, seen.sum(axis=0))) <= FALL_ALPHA
    under = (place for place in range(1, grid.shape[1]) if _under_line(grid[:, 0], grid[:, place]))
    fallen = next(under, None) if falls else None
    if weighted[0, steepest] <= 0:
        return Drop(fallen)
    return Drop(fallen, steepest, float(drops[0, steepest] / pairs[steepest]), p)


def _permuted_sums(
    grid: Values, seen: NDArray[np.bool_], draws: int
) -> Iterator[tuple[NDArray[np.bool_], Values]]:
    """For the tasks that were scored at the same lengths: each draw's sum at every length.

    A task's own mean is taken off, so that a length does not look worse for having the harder tasks.
    """
    rng = np.random.default_rng(0)
    for pattern in np.unique(seen, axis=0):
        scores = grid[(seen == pattern).all(axis=1)][:, pattern]
        scores = scores - scores.mean(axis=1, keepdims=True)
        scores = scores[scores.any(axis=1)]
        sums = np.zeros((draws + 1, len(pattern)))
        sums[0, pattern] = scores.sum(axis=0)
        batch = max(1, WORK // max(scores.size, 1))
        for first in range(1, draws + 1, batch):
            copies = np.broadcast_to(scores, (min(batch, draws + 1 - first), *scores.shape))
            sums[first : first + batch, pattern] = rng.permuted(copies, axis=2).sum(axis=1)
        yield pattern, sums


def _largest_fall(sums: Values, counts: Values) -> Values:
    """Of each draw: the most that any run of lengths lies below all the lengths before it."""
    totals, tasks = sums.cumsum(axis=1), counts.cumsum()
    largest = np.full(len(sums), -np.inf)
    for last in range(len(counts) - 1):
        later, number = totals[:, last + 1 :] - totals[:, [last]], tasks[last + 1 :] - tasks[last]
        falls = (totals[:, [last]] / tasks[last] - later / number) / np.sqrt(1 / tasks[last] + 1 / number)
        largest = np.maximum(largest, falls.max(axis=1))
    return largest


def _p_value(statistics: Values) -> float:
    return float((statistics >= statistics[0] - 1e-9).mean())


def _under_line(shortest: Values, scores: Values) -> bool:
    """A paired t test. Half a pseudo-task at each extreme keeps tied tasks from proving too much."""
    from scipy.special import stdtr

    margins = scores - LINE * shortest
    margins = margins[~np.isnan(margins)]
    count = len(margins)
    if count < 2:
        return False
    mean = (margins.sum() + (1 - LINE) / 2) / (count + 1)
    variance = ((margins**2).sum() + (1 + LINE**2) / 2 - (count + 1) * mean**2) / count
    return bool(stdtr(count, mean / math.sqrt(variance / (count + 1))) <= LINE_ALPHA)


NAMES = ["model", "suite", "condition", "arm", "strategy"]
UNANSWERED = ("abstained", "refused", "empty")
MAX_LENGTHS = 100
# Swept settings that change only the length, or where a fact stands in it.
_LENGTH_SETTING = re.compile(r"(?:^|,)(length|history|filler_lines|depth)=([^,]*)")


@dataclass
class Curve:
    names: dict[str, str]
    unit: str
    episodes: pd.DataFrame  # with `at`, its length on the curve, and `value`, its score or NaN

    @property
    def subject(self) -> str:
        return " on ".join(filter(None, (self.names["model"], self.names["suite"])))

    @property
    def title(self) -> str:
        return ", ".join(filter(None, (self.subject, self.names["condition"], self.names["arm"])))

    @cached_property
    def scored(self) -> pd.DataFrame:
        return self.episodes[self.episodes["value"].notna()]

    @cached_property
    def grid(self) -> pd.DataFrame:
        """A row per task and a column per length. A task's trials and depths count as one."""
        grid = self.scored.groupby(["task", "at"])["value"].mean().unstack()
        if len(grid) and grid.count(axis="columns").max() == 1:
            # Each length has tasks of its own. Independent samples may be paired in any fixed way.
            return pd.DataFrame({at: grid[at].dropna().reset_index(drop=True) for at in grid})
        return grid

    @cached_property
    def drop(self) -> Drop:
        return find_drop(self.grid.to_numpy(float))

    @property
    def lengths(self) -> list[int]:
        """Those with a score."""
        return [int(at) for at in self.grid.columns]

    @property
    def partial_credit(self) -> bool:
        return bool((self.scored["value"] != self.scored["success"]).any())

    @cached_property
    def points(self) -> pd.DataFrame:
        """A row per length, scored or not. Each episode is in one of the counts after `episodes`."""
        rows, stop = self.episodes, self.episodes["stop_reason"]
        failed = rows["value"].notna() & (rows["success"] == 0)
        kind = pd.Series("errors", rows.index).mask(rows["value"].notna(), "correct").mask(failed, "wrong")
        kind = kind.mask(failed & rows["outcome"].isin(UNANSWERED), rows["outcome"])
        kind = kind.mask(failed & (stop == "overflow"), "overflow").mask(stop == "skipped", "skipped")
        kind = kind.mask(failed & (rows["cause"] == "refusal"), "refused").mask(_cut_off(rows), "cut_off")
        kinds = ["correct", "wrong", *UNANSWERED, "overflow", "skipped", "errors", "cut_off"]
        counts = pd.DataFrame({name: kind == name for name in kinds}).groupby(rows["at"]).sum()
        tasks = self.grid.count().reindex(counts.index, fill_value=0).astype(int)
        score = self.grid.mean().reindex(counts.index).astype(float)
        low, high = zip(*map(share_interval, score, tasks), strict=True)
        points = pd.DataFrame({"tasks": tasks, "score": score, "score_low": low, "score_high": high})
        points["success"] = self.scored.groupby(["at", "task"])["success"].mean().groupby("at").mean()
        return points.assign(episodes=counts.sum(axis="columns")).join(counts).rename_axis("length")


def find_curves(episodes: pd.DataFrame) -> list[Curve]:
    """Empty when nothing sweeps a length."""
    conditions = episodes["condition"].unique()
    swept = {condition: dict(_LENGTH_SETTING.findall(condition)) for condition in conditions}
    if "length" not in episodes and not any("filler_lines" in along for along in swept.values()):
        return []
    texts = ["task", "stop_reason", "cause", "outcome", "difficulty", "limits_hash"]
    numbers = ["length", "depth", "success", "score", "window"]
    rows = episodes.reindex(columns=[*NAMES, *texts, *numbers])
    rows[texts] = rows[texts].astype(object).fillna("").astype(str)
    rows[numbers] = rows[numbers].apply(pd.to_numeric, errors="coerce").astype(float)
    for key in ("length", "history", "filler_lines"):
        rows[f"swept_{key}"] = rows["condition"].map({c: along.get(key) for c, along in swept.items()})
    rows["condition"] = rows["condition"].map({c: _LENGTH_SETTING.sub("", c).lstrip(",") for c in conditions})
    # Runs that were merged may hold other settings under the same names. Those make curves of their own.
    windows = rows["window"].fillna(0).where(rows["limits_hash"] != "", 0).astype(str)
    rows["settings"] = rows["difficulty"] + rows["limits_hash"] + windows
    curves = []
    for names, arm in rows.groupby(NAMES, sort=False):
        parts = arm.groupby("settings", sort=False)
        for number, (_, part) in enumerate(parts, 1):
            named = dict(zip(NAMES, map(str, names), strict=True))
            if len(parts) > 1:
                named["condition"] = f"{named['condition']},settings={number}".lstrip(",")
            if curve := _curve(named, part):
                curves.append(curve)
    return curves


def _curve(names: dict[str, str], rows: pd.DataFrame) -> Curve | None:
    at, unit = rows["length"], "tokens"
    if rows["swept_history"].notna().all():  # each question has a length of its own
        at = at.groupby(rows["swept_history"]).transform("median")
    elif at.isna().all():
        at, unit = pd.to_numeric(rows["swept_filler_lines"], errors="coerce"), "filler lines"
    elif rows["swept_length"].isna().any() and at.value_counts().median() < 2:
        return None  # a column that measures each task, and is no sweep
    known = np.isfinite(at) & (at >= 0)
    rows = rows[known].assign(at=at[known].round().astype(int))
    if not 2 <= rows["at"].nunique() <= MAX_LENGTHS:
        return None
    scored = rows["success"].notna()
    measure = "score" if rows.loc[scored, "score"].between(0, 1).all() else "success"
    return Curve(names, unit, rows.assign(value=rows[measure].where(scored & ~_cut_off(rows))))


def _cut_off(rows: pd.DataFrame) -> "pd.Series[bool]":
    """It failed at the output limit, which says nothing of what the model could find in its input."""
    return (rows["success"] == 0) & (rows["cause"] == "cut_off")
