"""The report's section on probes: what each arm could still give of the facts that it had removed."""

import math
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from context_trials.harness.analysis.intervals import share_interval
from context_trials.harness.analysis.pairing import ARM, arm_titles, means_over_tasks
from context_trials.harness.report.drawing import heatmap
from context_trials.harness.report.section import Chart, Colours, Section, table_section

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHARES = ["recovered", "answered", "fetched", "in_view"]
MAX_ROWS, MAX_REDUCTIONS = 40, 12  # in the figure
CAPTION = (
    "The share of removed facts that were answered or fetched, and the number of tasks behind it. Each arm "
    "is asked only about what it removed, so rows hold different facts."
)


def recovery_section(probes: pd.DataFrame) -> Section | None:
    probes = probes[probes["outcome"] != "error"]
    if "origin" in probes:  # probe_all also asks about facts that were never removed
        probes = probes[probes["origin"] == ""]
    if probes.empty:
        return None
    answered, fetched = (probes["outcome"] == name for name in ("answered", "fetched"))
    probes = probes.assign(recovered=answered | fetched, answered=answered, fetched=fetched)
    table, by_arm = _shares(probes, [*ARM, "reductions"]), _shares(probes, ARM)
    names = arm_titles(by_arm)
    sentences = [
        f"{name}: {row['recovered']:.0%} of removed facts recovered ({row['answered']:.0%} answered, "
        f"{row['fetched']:.0%} fetched). Probes: {row['probes']:,}. Tasks: {row['tasks']:,}."
        for name, row in zip(names, by_arm.to_dict("records"), strict=True)
    ]
    table = by_arm[ARM].assign(name=names).merge(table.sort_values("reductions", kind="stable"), on=ARM)
    chart = Chart("recovery", "Removed facts recovered", CAPTION, partial(_draw, table))
    return table_section("Recovery probes", sentences, {"recovery": table.drop(columns="name")}, [chart])


def _shares(probes: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    table = means_over_tasks(probes, by, SHARES, "probes")
    table[["low", "high"]] = list(map(share_interval, table["recovered"], table["tasks"]))
    return table[[*by, "tasks", "probes", "recovered", "low", "high", *SHARES[1:]]]


def _draw(table: pd.DataFrame, figure: "Figure", _: Colours) -> None:
    cells = table.pivot(index="name", columns="reductions", values=["recovered", "tasks"])
    rows, counts = table["name"].unique()[:MAX_ROWS], sorted(table["reductions"].unique())
    # Evenly spread over the numbers that occur, the first among them.
    counts = counts[:: math.ceil(len(counts) / MAX_REDUCTIONS)]
    heatmap(figure, *(pd.DataFrame(cells[n]).reindex(rows, columns=counts) for n in ("recovered", "tasks")))
    figure.set_figheight(figure.get_figheight() + 0.3)
    figure.axes[0].set_xlabel("reductions that the fact has been through")
