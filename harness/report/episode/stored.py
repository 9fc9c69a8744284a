"""Find an episode in a run folder, and read its record and its trace."""

import os
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import pandas as pd

from context_trials.harness.analysis.pairing import GROUP
from context_trials.harness.analysis.tables import read_episodes
from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.messages import Message
from context_trials.harness.core.notices import first_few
from context_trials.harness.core.settings import digest
from context_trials.harness.report.episode import changes
from context_trials.harness.store.folder import RunFolder
from context_trials.harness.store.journal import Journal
from context_trials.harness.store.schema import Act, Episode, Outline, StepOutcome, Trace, load

SHORTEST_ID = 4
OPENING_CHARS = 40
Row = dict[Any, Any]


def find_episode(run: str | os.PathLike[str], episode: str) -> "StoredEpisode":
    folder = RunFolder(os.fspath(run))
    return open_row(folder, find_rows(folder, episode).to_dict("records")[0])


def find_rows(folder: RunFolder, episode: str) -> pd.DataFrame:
    """The rows of episodes.csv for one episode. Arms that are the same share an episode."""
    run, episodes = folder.path, read_episodes(folder)
    names = episodes["task"].astype(str) + "/" + episodes["arm"].astype(str)
    found = episodes[(names == episode) & (episodes["trial"] == 0)]
    if found.empty:
        found = episodes[names + "/" + episodes["trial"].astype(str) == episode]
    if found.empty and len(episode) >= SHORTEST_ID:
        found = episodes[episodes["episode"].astype(str).str.startswith(episode)]
    if found.empty:
        example = f", such as {names.iloc[0]}" if len(names) else ""
        raise BadInput(f"{run} has no episode {episode!r}. Give TASK/ARM{example}, or an id that show lists")
    if found["episode"].nunique() > 1:
        ids = [f"{r['episode'][:8]} ({r['condition'] or r['model']})" for r in found.to_dict("records")]
        raise BadInput(f"{episode!r} names {len(found)} episodes. Give an id: {first_few(ids, 8)}")
    return found


def open_row(folder: RunFolder, row: Row) -> "StoredEpisode":
    names = row["model"], row["suite"], row["condition"]
    cell = next(c for c in folder.manifest.cells if c.names == names)
    journal = folder.read_journal(cell.unit_key(row["task"], row["trial"]))
    trace = journal.get("trace", row["episode"], Trace)
    if trace is None:
        raise BadInput(f"{folder.path} has no valid record of the calls of {row['arm']} on {row['task']}")
    return StoredEpisode(folder, row, journal, trace)


def read_steps(folder: RunFolder, keys: Container[str]) -> dict[str, tuple[StepOutcome, ...]]:
    """The graded steps of these episodes."""
    return {
        record["key"]: load(Episode, record).steps for record in folder.records() if record["key"] in keys
    }


@dataclass
class StoredEpisode:
    folder: RunFolder
    row: Row  # of episodes.csv
    journal: Journal
    trace: Trace

    @cached_property
    def outline(self) -> Outline | None:
        return self.journal.get("outline", self.trace.outline, Outline)

    @cached_property
    def turns(self) -> list[changes.LeadTurn]:
        return list(changes.lead_turns(self.trace))

    @cached_property
    def reductions(self) -> tuple[changes.Reduction, ...]:
        return tuple(changes.reductions(self.trace, self.turns))

    @cached_property
    def originals(self) -> list[tuple[Act, str]]:
        """Each time that a strategy changed a tool result, with the whole result, or "" if that is lost."""
        return [
            (act, act.original or self._find_original(act)) for act in self.trace.acts if act.kind == "admit"
        ]

    def _find_original(self, act: Act) -> str:
        """An older act has only a size. Take the one result of that size that opens like one sent."""
        records, counts = self.journal.records.items(), self.journal.counts
        results = {value["result"]["text"] for (kind, _), value in records if kind == "result"}
        sent = [self.trace.parts[part] for call in self.trace.calls[act.call :][:1] for part in call.add]
        openings = tuple(
            m.content[:OPENING_CHARS] for m in sent if isinstance(m, Message) and m.role == "tool"
        )
        found = [
            text for text in results if text.startswith(openings) and counts.get(digest(text)) == act.before
        ]
        return found[0] if len(found) == 1 else ""

    def divergence(self, other: "StoredEpisode") -> changes.Divergence | None:
        return changes.divergence(self.trace, self.turns, other.trace, other.turns)

    @property
    def transcript(self) -> tuple[Message, ...]:
        parts = (self.trace.parts[part] for lead in self.trace.transcripts[:1] for part in lead)
        return tuple(part for part in parts if isinstance(part, Message))

    def against(self, arm: str) -> "StoredEpisode":
        return open_row(self.folder, self.rows_under(arm).to_dict("records")[0])

    def rows_under(self, arm: str) -> pd.DataFrame:
        episodes, same = read_episodes(self.folder), [*GROUP, "task", "trial"]
        rows = episodes[(episodes[same] == [self.row[name] for name in same]).all(axis="columns")]
        if arm not in set(rows["arm"]):
            raise BadInput(f"{self.row['task']} has no arm {arm!r}. It has: {', '.join(rows['arm'])}")
        return rows[rows["arm"] == arm]

    def call_index(self, turn: int | None, call: int | None) -> int:
        """Where a turn or a call, counted from 1, is in `trace.calls`."""
        if (turn is None) == (call is None):
            raise BadInput("give either a turn or a call")
        word, number = ("call", call or 0) if turn is None else ("turn", turn)
        indexes = [i for i, one in enumerate(self.trace.calls) if turn is None or one.purpose == "turn"]
        if not 1 <= number <= len(indexes):
            raise BadInput(f"there is no {word} {number}: this episode has {len(indexes)}")
        return indexes[number - 1]

    def prompt(self, index: int) -> list[int]:
        return next(islice(self.trace.prompts(), index, None))[1]
