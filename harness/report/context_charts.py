"""Figures of what was in the window, from a sample of a run's journals."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

import pandas as pd

from context_trials.harness.core.messages import Message, ToolSpec
from context_trials.harness.report.drawing import is_narrow, label, panel_grid, resize, stacked_bars
from context_trials.harness.report.group import ReportedGroup
from context_trials.harness.report.section import Chart, Colours
from context_trials.harness.store.schema import Trace

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_UNITS = 24  # tasks and trials that are read. More lines than this cannot be told apart
MAX_PANELS = 24
KINDS = ("system", "tools", "history", "outputs")
SIZES_CAPTION = (
    "A line for each episode's lead agent. A dot: the strategy has just acted. A cross: the next "
    "view overflowed. Dashed: the window, less the reserved output."
)


@dataclass(frozen=True)
class WindowUsage:
    sizes: list[int]  # the input tokens of each turn of one episode
    acted: list[int]  # the turns, counted from 0, just before which the strategy acted
    filling: list[int]  # tokens of each of KINDS, summed over the turns
    overflowed: bool


def kind(part: Message | ToolSpec) -> str:
    if isinstance(part, ToolSpec):
        return "tools"
    return {"system": "system", "tool": "outputs"}.get(part.role, "history")


def window_usage(trace: Trace, overflowed: bool = False) -> WindowUsage:
    sizes: list[int] = []
    acted, filling = [], dict.fromkeys(KINDS, 0)
    kinds, last = list(map(kind, trace.parts)), -1
    for number, (call, prompt) in enumerate(trace.prompts()):
        if call.purpose == "turn" and call.reply is not None:
            if any(last < act.call <= number for act in trace.acts):
                acted.append(len(sizes))
            sizes.append(call.counted)
            for part in prompt:
                filling[kinds[part]] += trace.tokens[part]
            filling["system"] += call.counted - sum(trace.tokens[part] for part in prompt)  # the framing
            last = number
    return WindowUsage(sizes, acted, list(filling.values()), overflowed)


def sampled(episodes: pd.DataFrame) -> pd.DataFrame:
    """The tasks and trials that are read: the same for every arm, and in every report."""
    units = episodes[["task", "trial"]].drop_duplicates()
    return units.sample(min(len(units), MAX_UNITS), random_state=0)


def context_charts(group: ReportedGroup) -> Iterator[Chart]:
    units = group.scored[["task", "trial"]].drop_duplicates()
    has_journals = any(folder.journal_units() for folder, _ in group.cells)
    if not has_journals or not group.scored["turns"].any():
        return
    sample = ""
    if len(units) > MAX_UNITS:
        sample = f" From a sample of {MAX_UNITS} of the {len(units):,} episodes of each arm."
    usages = cache(partial(_read_usages, group, sampled(group.scored)))

    def filling(figure: "Figure", _: Colours) -> None:
        means = {
            arm: pd.DataFrame([[n / len(c.sizes) for n in c.filling] for c in own], columns=KINDS).mean()
            for arm, own in usages().items()
        }
        stacked_bars(figure, pd.DataFrame(means, KINDS).T, "tokens in the lead's average turn")

    def sizes(figure: "Figure", colours: Colours) -> None:
        _draw_sizes(group, usages(), figure, colours)

    if group.scored["turns"].max() > 1:
        yield Chart("context", "Context size by turn", SIZES_CAPTION + sample, sizes)
    caption = "History is requests, replies and summaries. Outputs are tool results. Subagents are left out."
    yield Chart("filling", "What fills the window", caption + sample, filling)


def _read_usages(group: ReportedGroup, units: pd.DataFrame) -> dict[str, list[WindowUsage]]:
    usages: dict[str, list[WindowUsage]] = {arm: [] for arm in group.board["arm"]}
    for _, rows in group.scored.merge(units).groupby(["task", "trial"], sort=False):
        task, trial = rows["task"].iloc[0], rows["trial"].iloc[0]
        journals = [
            f.read_journal(cell.unit_key(task, trial)) for f, cell in group.cells if task in cell.tasks
        ]
        for row in rows.to_dict("records"):
            traces = (journal.get("trace", row["episode"], Trace) for journal in journals)
            if trace := next(filter(None, traces), None):
                usage = window_usage(trace, row["stop_reason"] == "overflow")
                if usage.sizes:
                    usages[row["arm"]].append(usage)
    return usages


def _draw_sizes(
    group: ReportedGroup, usages: dict[str, list[WindowUsage]], figure: "Figure", colours: Colours
) -> None:
    arms = group.board[:MAX_PANELS].to_dict("records")
    columns = len(arms) if len(arms) <= 4 else 3 if len(arms) in (5, 6, 9) else 4
    if is_narrow(figure):
        columns = min(columns, 2)
    resize(figure, 9, 1.2 + 2.1 * math.ceil(len(arms) / columns))
    panels = panel_grid(figure, len(arms), columns, sharex=True, sharey=True)
    peak = max((max(usage.sizes) for own in usages.values() for usage in own), default=1)
    reserved = group.cells[0][1].info.max_output_tokens
    for axes, arm in zip(panels, arms, strict=True):
        _draw_episodes(axes, usages[arm["arm"]], colours[arm["strategy"]])
        budget = arm["window"] - reserved
        if budget < 1.5 * peak:
            axes.axhline(budget, color="#666666", ls="--", lw=1)
        axes.set_title(label(arm["arm"], int(11 * figure.get_figwidth()) // columns), loc="left")
        axes.grid(axis="y")
    panels[0].set_ylim(bottom=0)
    panels[0].locator_params(axis="x", integer=True, nbins=5)
    panels[0].yaxis.set_major_formatter("{x:,.0f}")
    figure.supxlabel("turn", size=10)
    figure.supylabel("input tokens", size=10)


def _draw_episodes(axes: "Axes", usages: list[WindowUsage], colour: str) -> None:
    from matplotlib.collections import LineCollection

    lines = [list(enumerate(usage.sizes, 1)) for usage in usages]
    axes.add_collection(LineCollection(lines, colors=colour, linewidths=1, alpha=0.7))
    acted = [(turn + 1, usage.sizes[turn]) for usage in usages for turn in usage.acted]
    overflowed = [(len(usage.sizes), usage.sizes[-1]) for usage in usages if usage.overflowed]
    axes.plot(*zip(*acted, strict=True), ls="", marker="o", color=colour, ms=3.5, mfc="white", alpha=0.7)
    axes.plot(*zip(*overflowed, strict=True), ls="", marker="x", color="#b00020", zorder=3)
    axes.autoscale_view()
