"""From a group's episodes to the arrays that a decision is made on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pandas as pd

from context_trials.harness.analysis.cache_shares import change_at, shares_in
from context_trials.harness.analysis.comparisons import EARLY
from context_trials.harness.analysis.evidence import Contest, Flags
from context_trials.harness.analysis.intervals import Values
from context_trials.harness.analysis.looks import Design
from context_trials.harness.analysis.missing import missing_shares
from context_trials.harness.analysis.pairing import REFERENCES, common_baseline
from context_trials.harness.analysis.reprice import price_trace
from context_trials.harness.core.cache_use import Shares
from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.pricing import Prices, weighted_tokens
from context_trials.harness.store.folder import RunFolder
from context_trials.harness.store.schema import Cell, Trace

MEASURES = ("success", "score")


@dataclass(frozen=True)
class GroupData:
    """The episodes of one model, suite and condition, and where they came from."""

    episodes: pd.DataFrame
    cells: Sequence[tuple[RunFolder, Cell]] = ()  # empty for a CSV
    prices: Prices | None = None  # of the model under test, if the episodes were repriced

    @cached_property
    def scored(self) -> pd.DataFrame:
        return self.episodes[self.episodes["success"].notna()]

    @cached_property
    def unit(self) -> str | None:
        """What cost is counted in: dollars, or tokens if some arm has no price. None if neither is known."""
        dollars = self.scored["cost_usd"].astype(float)
        priced = dollars.any() and dollars.groupby(self.scored["arm"]).count().all()
        if not priced and self.scored["input_tokens"].count():
            return "tokens"
        return "dollars" if dollars.any() else None

    @cached_property
    def costs(self) -> "pd.Series[float]":
        """Of each scored episode, in `unit`."""
        if self.unit != "tokens":
            return self.scored["cost_usd"].astype(float)
        names = ["input_tokens", "output_tokens", "priced_read_tokens", "cache_read_tokens"]
        sent, written, priced, reported = (self.scored[name].astype(float) for name in names)
        return pd.Series(weighted_tokens(sent, priced.fillna(reported).fillna(0), written.fillna(0)))

    def measure(self, wanted: str | None) -> str:
        """A coding session has several steps and seldom passes them all, so it goes by `score`."""
        scores = self.scored["score"].dropna()
        usable = self.scored.empty or (len(scores) > 0 and scores.between(0, 1).all())
        if wanted == "score" and not usable:
            raise BadInput("to go by score, the episodes need a column of that name, with values from 0 to 1")
        sessions = "session_steps" in self.episodes and self.episodes["session_steps"].notna().any()
        return wanted or ("score" if sessions and usable else "success")

    def contest(
        self, baseline: str | None, margin: float, measure: str | None, order: Sequence[str] = ()
    ) -> Contest | None:
        """None if there is nothing to choose between. `order` names the tasks, by default as they come."""
        episodes, scored = self.episodes, self.scored
        arms, reference = list(episodes["arm"].unique()), common_baseline(episodes, baseline)
        if reference is None or len(arms) < 2:
            return None
        tasks = pd.Index(order or episodes["task"].unique())

        def by_arm(rows: pd.DataFrame, values: "pd.Series[float]") -> dict[str, Values]:
            places = pd.Index(arms).get_indexer(pd.Index(rows["arm"])) * len(tasks)
            places += tasks.get_indexer(pd.Index(rows["task"]))
            counts = np.bincount(places, minlength=len(arms) * len(tasks)).astype(float)
            counts[counts == 0] = np.nan
            sums = np.bincount(places, values.to_numpy(float, na_value=np.nan), len(counts))
            return dict(zip(arms, (sums / counts).reshape(len(arms), -1), strict=True))

        @cache
        def shared_step_costs(arm: str) -> tuple[Values, Values] | None:
            both = scored[scored["arm"].isin([arm, reference])]
            if (costs := self._on_shared_steps(both, arm)) is None:
                return None
            means = by_arm(both, costs)
            return means[arm], means[reference]

        managed = ~scored["strategy"].str.casefold().isin(REFERENCES)
        idle = by_arm(scored, (managed & (scored["reductions"] == 0)).astype(float))
        present = by_arm(episodes, pd.Series(1.0, episodes.index))
        ran: dict[str, Flags] = {arm: values == 1 for arm, values in present.items()}
        return Contest(
            reference,
            margin,
            by_arm(scored, scored[self.measure(measure)]),
            by_arm(scored, self.costs),
            ran,
            {arm: values == 1 for arm, values in idle.items()},
            Design.of(episodes),
            shared_step_costs,
            missing_shares(episodes, tasks, [cell for _, cell in self.cells]),
        )

    def _on_shared_steps(self, both: pd.DataFrame, arm: str) -> "pd.Series[float] | None":
        """Where `arm` stopped early, only the steps that it finished count, for it and for the baseline.

        A CSV has no steps, so there the whole episode is left out. None if the arm never stopped early.
        """
        quit_early = both[(both["arm"] == arm) & both["stop_reason"].isin(EARLY)]
        if quit_early.empty:
            return None
        units = quit_early[["task", "trial", "episode"]].itertuples(index=False)
        finished = {(task, trial): self._steps_reached.get(key, 1) - 1 for task, trial, key in units}
        costs = self.costs[both.index].copy()
        for row, task, trial, key in both[["task", "trial", "episode"]].itertuples():
            if (task, trial) in finished:
                steps = finished[task, trial]
                shares = shares_in(both.loc[row].to_dict())
                costs[row] = self._cost_of_first(steps, key, shares) if steps > 0 else 0.0
        return costs

    @cached_property
    def _steps_reached(self) -> dict[str, int]:
        records = (record for folder in {folder for folder, _ in self.cells} for record in folder.records())
        return {record["key"]: sum(step["reached"] for step in record["steps"]) for record in records}

    @cached_property
    def _places(self) -> dict[str, tuple[RunFolder, Cell, tuple[str, int, str]]]:
        return {
            cell.episode_key(*slot): (folder, cell, slot)
            for folder, cell in self.cells
            for slot in cell.slots()
        }

    def _cost_of_first(self, steps: int, episode: str, shares: Mapping[str, Shares]) -> float:
        """NaN if the episode's calls are not at hand."""
        if episode not in self._places:
            return np.nan
        folder, cell, (task, trial, arm) = self._places[episode]
        trace = folder.read_journal(cell.unit_key(task, trial)).get("trace", episode, Trace)
        if trace is None:
            return np.nan
        prices = {name: info.prices for name, info in cell.models(arm).items()}
        if self.prices:
            prices[None] = self.prices
        bill = price_trace(replace(trace, calls=[call for call in trace.calls if call.step < steps]), prices)
        more_usd, more_read, _ = change_at(bill.caching, shares)
        if self.unit == "dollars":
            return np.nan if bill.cost_usd is None else bill.cost_usd + more_usd
        read = bill.priced.cache_read + more_read
        return float(weighted_tokens(bill.reported.input, read, bill.reported.output))
