"""Every arm against its baseline: comparisons.csv."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from context_trials.harness.analysis.intervals import ALPHA, ScoreTest, holm, paired
from context_trials.harness.analysis.looks import Design, Look, critical_value
from context_trials.harness.analysis.missing import SHARES, extremes, missing_shares
from context_trials.harness.analysis.pairing import GROUP, REFERENCES, Pairs, TaskMeans, choose_baselines
from context_trials.harness.analysis.power import rounded_up, tasks_needed
from context_trials.harness.analysis.savings import cost_difference
from context_trials.harness.store.schema import MARGIN, Cell

# Raise this when the same episodes would give other intervals, verdicts or stops. Reports and stop_early
# record it, and `verify` works those out again only where it is the same.
METHOD = 3
GAINS = ("success", "score")  # more is better. Of every other measure, less is
AMOUNTS = ("turns", "model_calls", "tool_calls", "input_tokens", "output_tokens", "peak_tokens", "cost_usd")
SPENDING = ("input_tokens", "cost_usd")
BOTH_SOLVED, WHEN_ACTED = "_both_solved", "_when_acted"  # suffixes of a measure's name
EARLY = ("overflow", "limit", "rejected", "strategy_error")
MAX_TASKS = 100_000  # beyond this, a number of tasks is no advice
COLUMNS = [
    *(*GROUP, "arm", "baseline", "measure", "pairs", "difference", "low", "high", "p", "p_adjusted"),
    *("verdict", "arm_mean", "baseline_mean", "gained", "lost", "left_out", "tasks_needed"),
]
Row = dict[str, Any]


def comparisons(
    episodes: pd.DataFrame,
    baseline: str | None = None,
    margin: float = MARGIN,
    cells: Sequence[Cell] = (),
) -> pd.DataFrame:
    rows: list[Row] = []
    for names, group in episodes.groupby(GROUP, sort=False):
        by_measure: dict[str, list[Row]] = {}
        own_cells = [cell for cell in cells if cell.names == names]
        group_rows = list(_compare(group, choose_baselines(group, baseline), own_cells))
        for row in group_rows:
            by_measure.setdefault(row["measure"], []).append(row)
        for family in by_measure.values():
            adjusted = holm(np.array([row["p"] for row in family]))
            for row, p in zip(family, adjusted, strict=True):
                row.update(zip(GROUP, names, strict=True), p_adjusted=p)
                row["verdict"], row["tasks_needed"] = _verdict(row, margin, int(np.isfinite(adjusted).sum()))
        rows += group_rows
    numbers = dict.fromkeys([*COLUMNS[7:12], "arm_mean", "baseline_mean"], "float64")
    return pd.DataFrame(rows, columns=COLUMNS).astype({**numbers, "tasks_needed": "Int64"})


def _compare(group: pd.DataFrame, baselines: Mapping[str, str], cells: Sequence[Cell]) -> Iterator[Row]:
    if not baselines:
        return
    tried = {arm: set(tasks.tolist()) for arm, tasks in group.groupby("arm")["task"]}
    scored = group[group["success"].notna()]
    measures = [name for name in (*GAINS, *AMOUNTS) if name == "success" or scored[name].count()]
    spending = [name for name in SPENDING if name in measures]
    shares = [name for name in GAINS if scored[name].dropna().between(0, 1).all()]
    early = scored["stop_reason"].isin(EARLY).groupby(scored["arm"]).mean()
    managed = ~scored["strategy"].str.casefold().isin(REFERENCES)
    idle = (managed & (scored["reductions"] == 0)).groupby(scored["arm"]).all()
    whole = {
        "": TaskMeans(scored, measures),
        BOTH_SOLVED: TaskMeans(scored[scored["success"] == 1], spending),
    }
    design = Design.of(group)
    missing = missing_shares(group, pd.Index(whole[""].tasks), cells)
    slim = scored[["task", "arm", "success", *spending]]
    units, arms = scored.groupby(["task", "trial"], sort=False).ngroup(), scored["arm"]
    for arm, baseline in baselines.items():
        subsets = dict(whole)
        acted = (arms == arm) & (scored["reductions"] > 0)
        if acted.any():
            # The same trials of the baseline: up to the first act, they were the same episode.
            same_trials = (arms == baseline) & units.isin(units[acted])
            chosen = same_trials | (acted & units.isin(units[same_trials]))
            subsets[WHEN_ACTED] = TaskMeans(slim[chosen], ["success", *spending])
        tasks = len(tried[arm] | tried[baseline])
        facts = {"arm": arm, "baseline": baseline, "tasks": tasks, "idle": idle.get(arm, False)}
        facts["early"] = early.get(arm, 0) - early.get(baseline, 0)
        look = design.look_at(len(tried[arm] & tried[baseline]))
        if design.looks > 1:  # tasks that a dropped arm never got are not missing
            tasks = facts["tasks"] = min(len(tried[arm]), len(tried[baseline]))
        for suffix, table in subsets.items():
            for measure in table.means:
                pairs, share = table.pairs(measure, arm, baseline), measure in shares
                row = _estimate(pairs, measure, share, look)
                if not suffix and row["pairs"] > 1 and (missing[arm] + missing[baseline]).any():
                    means = table.of(measure, arm), table.of(measure, baseline)
                    cases = extremes(means, (missing[arm], missing[baseline]), SHARES if share else None)
                    row |= _between(*(_estimate(Pairs(*case), measure, share, look) for case in cases))
                yield row | facts | {"measure": measure + suffix, "left_out": tasks - row["pairs"]}


def _between(lowest: Row, highest: Row) -> Row:
    """The interval and p-value that hold however the missing episodes end."""
    agree = lowest["difference"] * highest["difference"] > 0
    p = max(lowest["p"], highest["p"]) if agree else 1.0
    return {"low": lowest["low"], "lowest": lowest["lowest"], "high": highest["high"], "p": p}


def _estimate(pairs: Pairs, measure: str, share: bool, look: Look) -> Row:
    change, sign, level = pairs.differences, 1 if measure in GAINS else -1, look.level(ALPHA)
    if measure in SPENDING:
        estimate = cost_difference(pairs.arm, pairs.baseline, change, level)
    else:
        estimate = paired(change, share, level)
    lowest = estimate.low
    if share and len(change) > 1:
        lowest = min(lowest, ScoreTest.of(change).interval(critical_value(level))[0])
    return vars(estimate) | {
        "p": look.corrected(estimate.p),
        "lowest": lowest,
        "pairs": len(change),
        "arm_mean": pairs.arm.mean() if len(change) else math.nan,
        "baseline_mean": pairs.baseline.mean() if len(change) else math.nan,
        "gained": int((sign * change > 0).sum()),
        "lost": int((sign * change < 0).sum()),
        "share": share,
        "sign": sign,
    }


def _verdict(row: Row, margin: float, tests: int) -> tuple[str, int | None]:
    """The verdict, and the number of tasks that it names."""
    difference, pairs = row["difference"], row["pairs"]
    if pairs < 2:
        return f"cannot tell; {'only one task is' if pairs else 'no task is'} paired", None
    if row["p_adjusted"] < ALPHA:
        word = "better" if row["sign"] * difference > 0 else "worse"
        # Using less is no saving if it comes from stopping early.
        if row["measure"] in AMOUNTS and row["early"] * difference < 0:
            word += f", but {'it' if difference < 0 else 'the baseline'} stops early more often"
        return word, None
    if row["idle"]:
        return "cannot tell; the strategy never acted", None
    if row["share"] and row["lowest"] > -margin / 100:
        return f"no worse than {margin:g} {'point' if margin == 1 else 'points'}", None
    if not row["share"] and not row["gained"] + row["lost"]:
        return "cannot tell; no task differs", None
    needed = tasks_needed(row["spread"], abs(difference), tests, row["share"])
    if row["share"]:
        needed = min(needed, tasks_needed(row["spread"], difference + margin / 100))
    # Count tasks to run, since only some will be paired, and ask for more than this study had.
    needed = max(needed, 1.25 * pairs) * row["tasks"] / pairs
    if needed > MAX_TASKS:
        return f"cannot tell; more than {MAX_TASKS:,} tasks would be needed", None
    count = rounded_up(needed)
    return f"cannot tell; about {count:,} tasks would settle it", count
