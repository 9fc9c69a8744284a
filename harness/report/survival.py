"""The report's section on `probe_all`: how many facts are left after one cut, after two, and so on."""

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from context_trials.harness.analysis.intervals import share_interval
from context_trials.harness.analysis.pairing import GROUP, arm_titles, means_over_tasks
from context_trials.harness.report.drawing import MARKERS, label, legend, resize
from context_trials.harness.report.section import Chart, Colours, Section, table_section

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ARM = [*GROUP, "arm", "strategy"]
SHARES = {"in_view": "still in view", "recalled": "recalled"}
ORIGINS = {"said": "Said", "read": "Only read"}
MAX_CUTS = 8  # in the figure and the sentences
CAPTION = (
    "The share of facts whose value is still in the prompt, and the share that the model gives when asked, "
    "with 95% intervals over tasks. A dashed line is an arm's episodes with no cut, asked at their end."
)


def survival_section(probes: pd.DataFrame, episodes: pd.DataFrame) -> Section | None:
    if "origin" not in probes:
        return None
    probes = probes[(probes["origin"] != "") & (probes["outcome"] != "error")]
    if probes.empty:
        return None
    table = _shares(probes.assign(cuts=probes["reductions"], recalled=probes["outcome"] == "answered"))
    arms = probes[ARM].drop_duplicates()
    table = arms.assign(name=arm_titles(arms)).merge(table, on=ARM)
    shown = _shared_by_most_tasks(table)
    findings = [
        f"{name} recalled {'; '.join(_describe(rows) for _, rows in own.groupby('origin', sort=False))}."
        for name, own in shown.groupby("name", sort=False)
    ]
    findings += _stopped_early(episodes.merge(arms, on=ARM), probes)
    chart = Chart("survival", "Facts left after each cut", CAPTION, partial(_draw, shown))
    return table_section("Survival of facts", findings, {"survival": table.drop(columns="name")}, [chart])


def _shares(probes: pd.DataFrame) -> pd.DataFrame:
    """A task's facts are averaged first, since one lost summary loses them all."""
    by = [*ARM, "origin", "cuts"]
    table = means_over_tasks(probes, by, list(SHARES), "probes")
    for share in SHARES:
        table[share] = values = table.pop(share)  # moved to stand before its interval
        table[[f"{share}_low", f"{share}_high"]] = list(map(share_interval, values, table["tasks"]))
    return table.sort_values(["origin", "cuts"], ascending=[False, True])


def _stopped_early(episodes: pd.DataFrame, probes: pd.DataFrame) -> list[str]:
    """The shares would otherwise seem to cover every episode to its end."""
    stopped = episodes[episodes["stop_reason"] != "done"]
    if stopped.empty:
        return []
    unasked = (~stopped["episode"].isin(probes["episode"])).sum()
    return [
        f"{len(stopped):,} of {len(episodes):,} episodes stopped early. Facts are asked for only after a "
        f"finished request, so these count only up to their last one. Never asked: {unasked:,}."
    ]


def _shared_by_most_tasks(table: pd.DataFrame) -> pd.DataFrame:
    """Without the numbers of cuts that under half of an arm's tasks reached. The CSV file has them all."""
    most = table.groupby(["name", "origin"])["tasks"].transform("max")
    return table[(2 * table["tasks"] >= most) & (table["cuts"] <= MAX_CUTS)]


def _describe(rows: pd.DataFrame) -> str:
    ends = rows.iloc[sorted({0, len(rows) - 1})]
    shares = [
        f"{share:.0%} after {_cuts(cuts)}" for share, cuts in zip(ends["recalled"], ends["cuts"], strict=True)
    ]
    return f"facts that were {ORIGINS[rows['origin'].iloc[0]].lower()}: {' and '.join(shares)}"


def _cuts(count: int) -> str:
    return {0: "no cut", 1: "1 cut"}.get(count, f"{count} cuts")


def _draw(table: pd.DataFrame, figure: "Figure", colours: Colours) -> None:
    resize(figure, 8, 5.2)
    names, marks = list(table["name"].unique()), {}
    panels = figure.subplots(len(ORIGINS), len(SHARES), sharex=True, sharey=True)
    for origin, row in zip(ORIGINS, panels, strict=True):
        for share, axes in zip(SHARES, row, strict=True):
            for name, rows in table[table["origin"] == origin].groupby("name", sort=False):
                colour = colours[rows["strategy"].iloc[0]]
                marks[label(name)] = _draw_arm(axes, rows, share, colour, names.index(name), len(names))
            axes.set_title(f"{ORIGINS[origin]}, {SHARES[share]}")
            axes.set_xticks(range(1, max(table["cuts"].max(), 1) + 1))
            axes.set_ylim(-0.05, 1.05)
            axes.yaxis.set_major_formatter("{x:.0%}")
            axes.grid(axis="y")
    for axes in panels[-1]:
        axes.set_xlabel("cuts since the fact came up")
    legend(figure, marks)


def _draw_arm(axes: "Axes", rows: pd.DataFrame, share: str, colour: str, place: int, arms: int) -> object:
    uncut, cut = rows[rows["cuts"] == 0], rows[rows["cuts"] > 0]
    lines = [axes.axhline(value, color=colour, linestyle="--", linewidth=1) for value in uncut[share]]
    if len(cut):
        beside = cut["cuts"] + 0.35 * (place - (arms - 1) / 2) / arms  # or equal arms would hide each other
        axes.vlines(beside, cut[f"{share}_low"], cut[f"{share}_high"], color=colour, alpha=0.35)
        lines += axes.plot(
            beside, cut[share], color=colour, marker=MARKERS[place % len(MARKERS)], markersize=4
        )
    return lines[-1]
