"""`compare` and `Report`: everything that a report says, for the terminal, the files and Python alike."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from context_trials.harness.analysis.cache_shares import share_notes
from context_trials.harness.analysis.cautions import cautions, episode_warnings, few_cost_pairs
from context_trials.harness.analysis.comparisons import comparisons
from context_trials.harness.analysis.differences import METHOD
from context_trials.harness.analysis.groups import BASELINES, GROUP, MEASURES, Group, journal_reader
from context_trials.harness.analysis.reprice import Repricing, prices_of
from context_trials.harness.analysis.sources import read_sources
from context_trials.harness.analysis.tables import leaderboard, named_probes, stopping_table
from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.pricing import Prices
from context_trials.harness.report import drawing, writing
from context_trials.harness.report.arm_means import (
    files_section,
    parallel_time_section,
    recovery_section,
    sessions_section,
    survival_section,
)
from context_trials.harness.report.decision import Decision, decide, decision_sections, decision_table
from context_trials.harness.report.group_sections import group_sections
from context_trials.harness.report.listing import ReportedGroup
from context_trials.harness.report.rot import rot_section
from context_trials.harness.report.section import Chart, Section
from context_trials.harness.store.folder import RunFolder
from context_trials.harness.store.migration import report_assumes_every_hit
from context_trials.harness.store.schema import MARGIN

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Options:
    """What a report was made with. report.json keeps it, so that `verify` can make the tables again."""

    sources: tuple[str, ...]
    baseline: str | None = None
    margin: float = MARGIN
    price_as: str | None = None
    prices: Prices | None = None
    measure: str | None = None  # what the decision goes by. None: what the run chose, or else its suite
    method: int = METHOD


def checked_options(
    sources: Sequence[str],
    baseline: str | None = None,
    margin: float | None = None,
    price_as: str | None = None,
    measure: str | None = None,
) -> Options:
    """With no margin, it is the smallest that the runs were given."""
    if margin is None:
        margin = min((cell.margin for source in sources for cell in RunFolder(source).cells), default=MARGIN)
    if measure not in (None, *MEASURES):
        raise BadInput(f"the measure is {' or '.join(MEASURES)}, not {measure!r}")
    if not 0 <= margin <= 100:
        raise BadInput(f"the margin is in points, from 0 to 100, not {margin:g}")
    prices = prices_of(price_as) if price_as else None
    return Options(tuple(sources), baseline, margin, price_as, prices, measure)


def compare(
    *sources: str | os.PathLike[str],
    baseline: str | None = None,
    margin: float | None = None,
    price_as: str | None = None,
    measure: str | None = None,
) -> "Report":
    """Compare the arms of run folders and CSV files. Raises `BadInput` where they cannot be paired.

    `margin` is in points, and `measure` is success or score. Both are by default the run's own.
    """
    paths = [os.fspath(source) for source in sources]
    return Report(checked_options(paths, baseline, margin, price_as, measure))


class Report:
    """Made by `compare`."""

    def __init__(self, options: Options) -> None:
        self.options = options
        repricing = Repricing(str(options.price_as), options.prices) if options.prices else None
        every_hit = report_assumes_every_hit(options.method)
        sources = read_sources([Path(source) for source in options.sources], repricing, every_hit)
        self.episodes = sources.episodes
        self.leaderboard = leaderboard(self.episodes)
        planned = [cell for cells in sources.cells.values() for _, cell in cells]
        read_journal = journal_reader()
        self._groups = [
            Group(
                episodes,
                sources.cells.get(tuple(map(str, names)), []),
                options.prices,
                read_journal=read_journal,
            )
            for names, episodes in self.episodes.groupby(GROUP, sort=False)
        ]
        self.comparisons = comparisons(self._groups, options.baseline, options.margin)
        if options.baseline and not _has_arm(self.leaderboard, options.baseline):
            arms = ", ".join(self.leaderboard["arm"].unique()[:20])
            raise BadInput(f"the baseline {options.baseline!r} is not among the arms: {arms}")
        self.colours = drawing.colours(self.leaderboard["strategy"])

        probed = {folder for cells in sources.cells.values() for folder, cell in cells if cell.probed}
        probes = named_probes(self.episodes, sorted(probed, key=lambda folder: folder.path))
        extras = (
            sessions_section(self._groups),
            rot_section(self.episodes),
            recovery_section(probes),
            survival_section(probes, self.episodes),
            files_section(self.episodes),
            parallel_time_section(self.episodes),
        )
        self._extras = list(filter(None, extras))
        self.tables = {  # every table that `write` saves, by the name of its file
            "episodes": self.episodes,
            "leaderboard": self.leaderboard,
            "comparisons": self.comparisons,
        }
        self.decisions = list(self._decisions())  # for each group with two arms or more
        self.tables["decision"] = decision_table(self.decisions)
        if stopped := [cell for cell in planned if cell.stopping]:
            self.tables["stopping"] = stopping_table(stopped)
        for section in self._extras:
            self.tables |= section.tables

        notes = sources.notes + (repricing.notes() if repricing else [])
        if self.comparisons.empty and self.leaderboard["arm"].nunique() > 1:
            notes.append("Nothing is compared: arms are paired only within one model, suite and condition.")
        self.general_notes = list(dict.fromkeys(notes + few_cost_pairs(self.comparisons)))

    @property
    def notes(self) -> list[str]:
        """What to know before believing the tables."""
        notes, groups = list(self.general_notes), self.groups
        for group in groups:
            notes += (f"{group.title}: {note}" if len(groups) > 1 else note for note in group.notes)
        return notes

    @property
    def figures(self) -> list[str]:
        """The names that `figure` takes. A figure that the data cannot fill is not among them."""
        return list(self.charts)

    def figure(self, name: str) -> "Figure":
        if name not in self.figures:
            raise BadInput(f"there is no figure {name!r}. There are: {', '.join(self.figures)}")
        return drawing.draw(self.charts[name], self.colours)

    def write(self, out: str | os.PathLike[str]) -> Path:
        """Save the tables, the figures, report.md and report.html, and return the page's path."""
        return writing.write_report(self, Path(out))

    def __str__(self) -> str:
        """The main tables and the notes, as Markdown."""
        return writing.markdown(self, figures=False)

    def _repr_markdown_(self) -> str:
        return str(self)

    def _decisions(self) -> Iterator[Decision]:
        options = self.options
        for group in self._groups:
            measure = options.measure or next((cell.measure for _, cell in group.cells if cell.measure), None)
            if decision := decide(group, options.baseline, options.margin, measure):
                yield decision

    @cached_property
    def sections(self) -> list[Section]:
        return decision_sections(self.decisions) + self._extras + group_sections(self.groups)

    @property
    def charts(self) -> dict[str, Chart]:
        return {chart.name: chart for section in self.sections for chart in section.charts}

    @cached_property
    def groups(self) -> list[ReportedGroup]:
        boards, compared = (dict(iter(t.groupby(GROUP))) for t in (self.leaderboard, self.comparisons))
        groups, wanted = [], self.options.baseline
        for group in self._groups:
            key, episodes, cells = group.names, group.episodes, group.cells
            rows = compared.get(key, self.comparisons[:0])
            notes = list(cautions(episodes, rows, cells[0][1].info.max_output_tokens if cells else None))
            notes += episode_warnings(episodes)
            notes += share_notes(episodes)
            if wanted and not _has_arm(boards[key], wanted):
                notes.append(f"There is no arm {wanted} here, so nothing is compared.")
            elif not wanted and len(rows) and not any(_has_arm(boards[key], name) for name in BASELINES):
                first = rows["baseline"].iloc[0]
                notes.append(
                    f"With no full or none, the baseline is the first arm, {first}, unless you name one."
                )
            groups.append(
                ReportedGroup(
                    episodes,
                    cells,
                    read_journal=group.read_journal,
                    board=boards[key],
                    compared=rows,
                    notes=notes,
                )
            )
        return groups


def _has_arm(board: pd.DataFrame, name: str) -> bool:
    return name.casefold() in {text.casefold() for text in (*board["arm"], *board["strategy"])}
