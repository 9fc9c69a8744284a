"""One model on one suite under one condition, with all that the report knows of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlencode

import pandas as pd

from context_trials.harness.analysis.comparisons import WEIGHTED
from context_trials.harness.analysis.groups import Group


def grid_link(group: str, **filters: Sequence[str]) -> str:
    """From the report's page to the grid of tasks by arms of the group with this title."""
    return "episodes.html#" + urlencode({"group": group, **filters}, doseq=True, errors="replace")


@dataclass(frozen=True, kw_only=True)
class ReportedGroup(Group):
    board: pd.DataFrame  # its rows of the leaderboard
    compared: pd.DataFrame  # its rows of the comparisons
    notes: Sequence[str]

    @property
    def spending(self) -> str | None:
        """What stands for cost: dollars, or input tokens where no price is known."""
        return next((name for name in ("cost_usd", "input_tokens") if self.scored[name].count()), None)

    @property
    def cost_measure(self) -> str | None:
        """The measure of the comparisons that the decision takes for cost."""
        return WEIGHTED if self.unit == "tokens" else self.spending

    @property
    def baseline(self) -> str:
        names = self.compared["baseline"].unique()
        return str(names[0]) if len(names) == 1 else "the baseline at the same window"

    def link(self, **filters: Sequence[str]) -> str:
        return grid_link(self.title, **filters)

    def rows_for(self, name: str) -> pd.DataFrame:
        return self.compared[self.compared["measure"] == name]
