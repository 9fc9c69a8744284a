"""A replay's charts."""

from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING, Any

import pandas as pd

from context_trials.harness.replay.recommendation import Recommendation
from context_trials.harness.replay.results import ReplayResults
from context_trials.harness.replay.spending import MISS, TOOL
from context_trials.harness.report import drawing
from context_trials.harness.report.section import Chart, Colours

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_LOGS = 4
PART_COLOURS = {TOOL: drawing.LAYERS[1], MISS: drawing.LAYERS[5], "": drawing.LAYERS[0]}  # by its first words
DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)))  # for the arms of one strategy
WINDOW: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 0.8}


def cost_against_risk(answer: Recommendation) -> list[Chart]:
    """There is none where no arm cut."""
    arms = answer.usable.sort_index()
    caption = "Each point is a strategy at one window. Lower left is better."
    chart = Chart("arms", "Simulated cost against risk", caption, partial(_draw_arms, answer, arms))
    return [chart] if len(arms) else []


def _draw_arms(answer: Recommendation, arms: pd.DataFrame, figure: "Figure", colours: Colours) -> None:
    from matplotlib.lines import Line2D

    drawing.resize(figure, 8, 4.2)
    axes = figure.subplots()
    marks = {"as they ran": axes.axhline(0, color=drawing.BUILT_IN_COLOURS["full"], linewidth=1)}
    arms = arms.assign(risk=100 * arms["at_risk"] / max(answer.turns, 1), change=-100 * arms["saving"])
    for strategy, points in arms.groupby("strategy", sort=False):
        colour = colours[str(strategy)]
        (marks[drawing.label(strategy)],) = axes.plot(points["risk"], points["change"], color=colour, lw=1.2)
    for marker, (window, points) in zip(cycle(drawing.MARKERS), arms.groupby("window", dropna=False)):
        fills = points["strategy"].map(colours).tolist()
        axes.scatter(points["risk"], points["change"], 45, fills, marker=marker, zorder=3, clip_on=False)
        if points["window"].notna().all():
            marks[f"window of {window:,.0f}"] = Line2D([], [], color="grey", marker=marker, linestyle="")
    axes.set(xlabel="turns at risk, %", ylabel="change in simulated cost, %")
    axes.margins(0.08)
    axes.set_xlim(left=0)
    axes.grid(axis="y")
    drawing.legend(figure, marks)


def cost_by_part(parts: "pd.Series[float]") -> Chart:
    caption = (
        "A token is charged to its part each time that it is sent. A miss is the extra over a cache read."
    )
    return Chart("parts", "Recorded cost by part", caption, partial(_draw_parts, parts))


def _draw_parts(parts: "pd.Series[float]", figure: "Figure", _: Colours) -> None:
    names = list(map(str, parts.index))
    (axes,) = drawing.arm_rows(figure, names)
    colours = [
        next(colour for start, colour in PART_COLOURS.items() if name.startswith(start)) for name in names
    ]
    bars = axes.barh(range(len(parts)), parts, 0.7, color=colours)
    axes.bar_label(bars, [f"{usd / parts.sum():.0%}" for usd in parts], padding=3, size=9)
    axes.margins(x=0.12)
    axes.set_xlabel("recorded cost, $")


def by_turn(results: ReplayResults, window: int | None) -> Chart:
    """Context size and running cost. Of several windows, it shows this one, or else the smallest."""
    table, turns = results.table, results.turns
    if table.groupby("file")["window"].nunique().max() > 1:
        table = table[table["window"].isna() | (table["window"] == (window or table["window"].min()))]
    turns = turns[turns["arm"].isin(["full", *table["arm"]])]
    sizes = turns[turns["arm"] == "full"].groupby("file", sort=False)["input_tokens"].sum()
    files, logs = list(sizes.nlargest(MAX_LOGS).index), len(results.logs)
    some = f", on the {len(files)} longest of {logs:,} logs" if len(files) < logs else ""
    title = f"Simulated cost{some}. Replay cannot measure completion"
    return Chart("replay", title, "", partial(_draw_logs, table, turns, files))


def _draw_logs(
    table: pd.DataFrame, turns: pd.DataFrame, files: list[str], figure: "Figure", palette: Colours
) -> None:
    from matplotlib.lines import Line2D

    strategies = {"full": "full", **dict(zip(table["arm"], table["strategy"], strict=True))}
    styles: dict[str, dict[str, Any]] = {}
    for place, (arm, strategy) in enumerate(strategies.items()):
        dash = DASHES[list(strategies.values())[:place].count(strategy) % len(DASHES)]
        styles[arm] = {"color": palette[strategy], "linestyle": dash, "linewidth": 1.3}
    bounds = set(table.loc[table["lower_bound"] == 1, "arm"])
    names = [f"{drawing.label(arm)} (lower bound)" if arm in bounds else drawing.label(arm) for arm in styles]
    names += ["window", "stopped"]
    marks = (*styles.values(), WINDOW, {"color": "black", "linestyle": "", "marker": "x"})
    columns = max(1, 120 // (8 + max(map(len, names))))
    figure.set_size_inches(11, 0.8 + 2.7 * len(files) + 0.22 * len(names) / columns)
    handles = [Line2D([], [], **mark) for mark in marks]
    figure.legend(handles, names, ncols=columns, loc="outside lower center")
    for name, panels in zip(files, figure.subplots(len(files), 2, squeeze=False), strict=True):
        panels[0].set_title(drawing.label(name if "#" in name else name.rpartition("/")[2], 70), loc="left")
        _draw_log(table[table["file"] == name], turns[turns["file"] == name], styles, *panels)


def _draw_log(
    rows: pd.DataFrame, turns: pd.DataFrame, styles: dict[str, dict[str, Any]], context: "Axes", cost: "Axes"
) -> None:
    stopped = set(rows.loc[rows["stop_reason"] != "done", "arm"])
    for arm, points in turns.groupby("arm", sort=False):
        style = dict(styles[str(arm)])
        if arm in stopped:
            style |= {"marker": "x", "markevery": [-1]}
        context.plot(points["turn"], points["input_tokens"] / 1000, **style)
        cost.plot(points["turn"], points["running_usd"], **style)
    for window in rows["window"].dropna().unique():
        if window < 2 * turns["input_tokens"].max():
            context.axhline(window / 1000, **WINDOW)
    for axes, unit in ((context, "context, thousand tokens"), (cost, "running cost, $")):
        axes.set(xlabel="turn", ylabel=unit, ylim=(0, None))
        axes.locator_params(nbins=5)
        axes.locator_params(axis="x", integer=True)
    if rows["full_usd"].isna().all():
        cost.set_axis_off()
        cost.text(0.5, 0.5, "no price known", ha="center", transform=cost.transAxes)
