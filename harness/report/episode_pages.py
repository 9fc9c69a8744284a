"""episodes.html: the grid of tasks by arms, each episode, and two arms side by side.

The page holds only the grid. The episodes of one task and trial are in a file of their own, which is loaded
when one of them is opened. Those files are scripts, since a page on disk may load nothing else.
"""

import base64
import gzip
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import pandas as pd

from context_trials.harness.analysis.pairing import GROUP, group_title
from context_trials.harness.core.settings import digest
from context_trials.harness.report.episode.stored import Row, StoredEpisode, read_steps
from context_trials.harness.report.episode.unit_data import Json, unit_data
from context_trials.harness.report.group import ReportedGroup
from context_trials.harness.report.page import render
from context_trials.harness.store.schema import Trace

MAX_EPISODES = 5_000  # that get a page. Reading more journals would make a report take many minutes
MAX_BYTES = 200_000_000  # of their files
MAX_CHARS = 50_000  # of one message. Only a haystack is longer
_IN_GRID = ["task", "trial", "arm", "success", "score", "cause", "stop_reason"]


@dataclass
class _Unit:
    """One task and trial: a row of the grid."""

    task: str
    trial: str
    cells: list[list[object] | None]  # by arm: success, score, and why it failed
    places: list[int]  # of its episodes, in the group's table
    file: str | None = None

    @property
    def interest(self) -> int:
        """2 where arms disagree, 1 where all failed, and otherwise 0."""
        results = {cell[0] for cell in self.cells if cell}
        return 2 if {0, 1} <= results else int(0 in results)


def episode_files(groups: Sequence[ReportedGroup], max_bytes: int) -> dict[str, bytes]:
    """By their paths in the report's folder."""
    grids = [_units(group.episodes, list(group.board["arm"])) for group in groups]
    chosen = _chosen(groups, grids)
    keys = {key for group, unit in chosen for key in group.episodes["episode"].iloc[unit.places]}
    folders = dict.fromkeys(folder for group in groups for folder, _ in group.cells)
    steps = {folder: read_steps(folder, keys) for folder in folders}
    files = {}
    for group, unit in chosen:
        episodes = list(_stored(group, group.episodes.iloc[unit.places].to_dict("records")))
        episodes = [one for one in episodes if one.row["episode"] in steps[one.folder]]
        if not episodes:
            continue
        own = {one.row["episode"]: steps[one.folder][one.row["episode"]] for one in episodes}
        name = digest(*group.names, unit.task, unit.trial)
        script = _script(name, unit_data(episodes, own, MAX_CHARS))
        max_bytes -= len(script)
        if max_bytes < 0:
            break
        unit.file, files[f"episodes/{name}.js"] = name, script
    index = [
        _grid(group.title, list(group.board["arm"]), units)
        for group, units in zip(groups, grids, strict=True)
    ]
    return files | {"episodes.html": render("episodes", index={"groups": index, "inline": None, "start": {}})}


def single_page(episode: StoredEpisode, other: StoredEpisode | None, call: int | None) -> bytes:
    """The same page for `show`, as one file that holds every text whole. It opens at this episode."""
    episodes = list({one.row["arm"]: one for one in (episode, other) if one}.values())
    arms = [one.row["arm"] for one in episodes]
    (unit,) = _units(pd.DataFrame([one.row for one in episodes]), arms)
    unit.file = "inline"
    start = {"task": unit.task, "trial": unit.trial, "arm": arms[0]}
    if len(arms) > 1:
        start["against"] = arms[1]
    if call is not None:
        start["call"] = str(call + 1)
    data = unit_data(episodes, read_steps(episode.folder, {one.row["episode"] for one in episodes}))
    grid = _grid(group_title([episode.row[name] for name in GROUP]), arms, [unit])
    return render("episodes", index={"groups": [grid], "inline": data, "start": start})


def _units(episodes: pd.DataFrame, arms: list[str]) -> list[_Unit]:
    units: dict[tuple[str, str], _Unit] = {}
    columns = {arm: place for place, arm in enumerate(arms)}
    rows = episodes[_IN_GRID].itertuples(index=False)
    for place, (task, trial, arm, success, score, cause, stop) in enumerate(rows):
        key = str(task), str(trial)
        unit = units.setdefault(key, _Unit(*key, [None] * len(arms), []))
        why = "" if pd.notna(success) and success else cause or ("" if stop == "done" else stop)
        unit.cells[columns[arm]] = [
            None if pd.isna(success) else int(success),
            None if pd.isna(score) else round(float(score), 3),
            why,
        ]
        unit.places.append(place)
    return list(units.values())


def _chosen(
    groups: Sequence[ReportedGroup], grids: Sequence[list[_Unit]]
) -> list[tuple[ReportedGroup, _Unit]]:
    """Those that get a page, the most telling first. Groups take turns, so that each gets its share."""
    queues = [
        [(group, unit) for unit in sorted(units, key=lambda unit: -unit.interest)]
        for group, units in zip(groups, grids, strict=True)
        if group.cells
    ]
    chosen, room = [], MAX_EPISODES
    for group, unit in (pair for turn in zip_longest(*queues) for pair in turn if pair):
        room -= len(unit.places)
        if room < 0:
            break
        chosen.append((group, unit))
    return chosen


def _stored(group: ReportedGroup, rows: Sequence[Row]) -> Iterator[StoredEpisode]:
    """The rows are of one task and trial. One from a CSV, or with a damaged journal, is left out."""
    task, trial = rows[0]["task"], rows[0]["trial"]
    journals = [
        (f, f.read_journal(cell.unit_key(task, trial))) for f, cell in group.cells if task in cell.tasks
    ]
    for row in rows:
        for folder, journal in journals:
            if trace := journal.get("trace", row["episode"], Trace):
                yield StoredEpisode(folder, row, journal, trace)
                break


def _script(name: str, data: Json) -> bytes:
    """Compressed, since published reports are committed. In base64, no text can pass for code."""
    packed = gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 6, mtime=0)
    return b'unitLoaded("%s","%s");\n' % (name.encode(), base64.b64encode(packed))


def _grid(title: str, arms: list[str], units: Sequence[_Unit]) -> Json:
    rows = [[unit.task, unit.trial, unit.file, unit.cells] for unit in units]
    return {"title": title, "arms": arms, "rows": rows}
