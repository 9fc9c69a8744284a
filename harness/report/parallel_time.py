"""The report's section on how long episodes would take if children in worktrees ran side by side."""

import pandas as pd

from context_trials.harness.analysis.pairing import ARM, arm_titles, means_over_tasks
from context_trials.harness.report.section import Section, table_section

MEASURES = ["seconds", "side_by_side_seconds"]


def parallel_time_section(episodes: pd.DataFrame) -> Section | None:
    if not set(MEASURES) <= set(episodes):
        return None
    values = episodes[MEASURES].apply(pd.to_numeric, errors="coerce")
    # An episode that used no worktree has nothing to overlap.
    values["side_by_side_seconds"] = values["side_by_side_seconds"].fillna(values["seconds"])
    known = episodes[[*ARM, "task"]].join(values)[episodes["success"].notna()].dropna(subset=MEASURES)
    if known.empty:
        return None
    table = means_over_tasks(known, ARM, MEASURES, "episodes")[[*ARM, *MEASURES]]
    findings = []
    for name, row in zip(arm_titles(table), table.to_dict("records"), strict=True):
        finding = f"{name}: {row['seconds']:.1f} s an episode"
        if row["side_by_side_seconds"] < row["seconds"]:
            finding += f", or an estimated {row['side_by_side_seconds']:.1f} s with its children side by side"
        findings.append(f"{finding}.")
    return table_section("Time", findings, {"parallel_time": table})
