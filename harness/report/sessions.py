"""The report's section on coding sessions: "did the work" and "kept to what was said", apart."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from context_trials.harness.analysis.intervals import share_interval
from context_trials.harness.analysis.pairing import ARM, arm_titles, means_over_tasks
from context_trials.harness.report.drawing import heatmap
from context_trials.harness.report.section import Chart, Colours, Section, table_section

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ROWS = 40  # in a figure
MAX_CUTS = 8  # a figure's last column holds this many and more
TITLES = {"work": "Did the work", "kept": "Kept to what was said"}
AXES = {"work": "cuts since the session began", "kept": "cuts since it was said"}
CAPTION = "The share of steps that passed, and the number of sessions behind it."
BY_CUTS = (
    "The figures by cuts leave out steps that were never reached. Later steps and harder ones have more cuts "
    "behind them, so a fall along a row does not show that cutting caused it: compare the arms' totals."
)


def sessions_section(steps: pd.DataFrame) -> Section | None:
    if steps.empty:
        return None
    totals = _shares(steps, [*ARM, "measure"])
    arms = totals[ARM].drop_duplicates()
    arms = arms.assign(name=arm_titles(arms))
    findings = [
        f"{name}: {'; '.join(map(_describe, rows.to_dict('records')))}."
        for name, rows in arms.merge(totals, on=ARM).groupby("name", sort=False)
    ]
    reached = steps[steps["cuts"].notna()]
    if reached.empty:
        return table_section("Coding sessions", findings, {"sessions": totals})
    by_cuts = totals[[*ARM, "measure"]].merge(_shares(reached, [*ARM, "measure", "cuts"]).sort_values("cuts"))
    charts = [
        Chart(f"sessions-{measure}", TITLES[str(measure)], CAPTION, partial(_draw, rows, AXES[str(measure)]))
        for measure, rows in arms.merge(reached, on=ARM).groupby("measure", sort=False)
    ]
    section = table_section(
        "Coding sessions", findings, {"sessions": totals, "sessions_by_cuts": by_cuts}, charts
    )
    return replace(section, notes=[BY_CUTS])


def _describe(row: Mapping[Any, Any]) -> str:
    title = TITLES[row["measure"]].lower()
    return f"{title} in {row['passed']:.0%} of {row['steps']:,} steps ({row['low']:.0%} to {row['high']:.0%})"


def _shares(steps: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    table = means_over_tasks(steps, by, ["passed"], "steps")
    table[["low", "high"]] = list(map(share_interval, table["passed"], table["tasks"]))
    return table


def _draw(steps: pd.DataFrame, axis: str, figure: "Figure", _: Colours) -> None:
    table = _shares(steps.assign(cuts=steps["cuts"].clip(upper=MAX_CUTS)), ["name", "cuts"])
    rows = steps["name"].unique()[:MAX_ROWS]
    shares, sessions = (
        table.pivot(index="name", columns="cuts", values=values).reindex(rows).sort_index(axis="columns")
        for values in ("passed", "tasks")
    )
    heatmap(figure, shares.rename(columns={MAX_CUTS: f"{MAX_CUTS}+"}), sessions)
    figure.set_figheight(figure.get_figheight() + 0.3)
    figure.axes[0].set_xlabel(axis)
