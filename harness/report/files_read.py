"""The report's section on which files each arm read, against those that its tasks needed."""

import pandas as pd

from context_trials.harness.analysis.pairing import ARM, arm_titles, means_over_tasks
from context_trials.harness.report.section import Section, table_section

MEASURES = ["files_read", "retrieval_precision_at_5", "retrieval_recall", "retrieval_f1"]


def files_section(episodes: pd.DataFrame) -> Section | None:
    if not set(MEASURES) <= set(episodes):
        return None
    values = episodes[MEASURES].apply(pd.to_numeric, errors="coerce")
    known = episodes[[*ARM, "task"]].join(values)[episodes["success"].notna()].dropna(subset=MEASURES)
    if known.empty:
        return None
    table = means_over_tasks(known, ARM, MEASURES, "episodes").drop(columns="episodes")
    findings = [
        f"{name}: {row['files_read']:.1f} files, precision@5 {row['retrieval_precision_at_5']:.2f}, "
        f"recall {row['retrieval_recall']:.2f}, F1 {row['retrieval_f1']:.2f}."
        for name, row in zip(arm_titles(table), table.to_dict("records"), strict=True)
    ]
    return table_section("Files read", findings, {"files_read": table})
