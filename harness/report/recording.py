"""`open_episode` and `Recording`: one stored episode, what its cuts changed, and where two diverge."""

import os
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, zip_longest
from typing import Any

import pandas as pd

from context_trials.harness.analysis.groups import GROUP
from context_trials.harness.analysis.tables import read_episodes
from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.messages import Message, ToolSpec, View
from context_trials.harness.core.notices import first_few
from context_trials.harness.store.folder import RunFolder
from context_trials.harness.store.journal import Journal
from context_trials.harness.store.migration import original_result
from context_trials.harness.store.schema import Act, Episode, Outline, StepOutcome, Trace, load

ViewPart = Message | ToolSpec


@dataclass(frozen=True)
class Reduction:
    """All that left or entered the lead's view before one turn. A rewritten message is in both lists."""

    turn: int  # the first to be sent the smaller view, counted from 1
    strategies: tuple[str, ...]
    before: int  # tokens
    after: int
    removed: tuple[Message, ...]
    written: tuple[Message, ...]
    sent: bool = True  # False: the episode ended first, so only the sizes were recorded


@dataclass(frozen=True)
class Divergence:
    """The first lead turn that is not the same in two episodes."""

    turn: int
    reason: str  # view, reply, or end: one episode has no such turn
    mine: tuple[ViewPart, ...]  # what only this episode has there
    theirs: tuple[ViewPart, ...]


@dataclass(frozen=True)
class LeadTurn:
    call: int  # its place in the trace's calls
    prompt: list[int]
    reply: int | None
    view_hash: int  # equal for two views that a model would see as the same


SHORTEST_ID = 4
Row = dict[Any, Any]


def open_episode(run: str | os.PathLike[str], episode: str) -> "Recording":
    """`episode` is TASK/ARM, TASK/ARM/TRIAL, or the start of the `episode` column of episodes.csv."""
    folder = RunFolder(os.fspath(run))
    episodes = read_episodes(folder)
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
    return open_row(folder, found.to_dict("records")[0])  # arms that are the same share an episode


def open_row(folder: RunFolder, row: Row) -> "Recording":
    names = row["model"], row["suite"], row["condition"]
    study = next(c for c in folder.manifest.studies if c.names == names)
    journal = folder.read_journal(study.unit_key(row["task"], row["trial"]))
    trace = journal.get("trace", row["episode"], Trace)
    if trace is None:
        raise BadInput(f"{folder.path} has no valid record of the calls of {row['arm']} on {row['task']}")
    return Recording(folder, row, journal, trace)


def read_steps(folder: RunFolder, keys: Container[str]) -> dict[str, tuple[StepOutcome, ...]]:
    """The graded steps of these episodes."""
    return {
        record["key"]: load(Episode, record).steps for record in folder.records() if record["key"] in keys
    }


@dataclass(repr=False, eq=False)
class Recording:
    """One episode as it was recorded. Made by `open_episode`. Turns and calls are counted from 1."""

    folder: RunFolder
    row: Row  # of episodes.csv
    journal: Journal
    trace: Trace

    @property
    def calls(self) -> pd.DataFrame:
        """A row for each model call. `turn` is empty for a summary, a brief or a subagent's call."""
        calls = self.trace.calls
        turn = pd.Series([call.purpose == "turn" for call in calls], dtype=bool)
        table = {
            "call": range(1, len(calls) + 1),
            "turn": turn.cumsum().where(turn).astype("Int64"),
            "step": [call.step + 1 for call in calls],
            "purpose": [call.purpose for call in calls],
            "agent": [call.agent for call in calls],
            "counted_tokens": [call.counted for call in calls],
            "input_tokens": [call.usage.input for call in calls],
            "output_tokens": [call.usage.output for call in calls],
        }
        return pd.DataFrame(table)

    def view(self, turn: int | None = None, *, call: int | None = None) -> View:
        """Exactly what was sent, in a lead turn or in any call."""
        return self.trace.view(self.prompt(self.call_index(turn, call)))

    @cached_property
    def outline(self) -> Outline | None:
        return self.journal.get("outline", self.trace.outline, Outline)

    @cached_property
    def turns(self) -> list[LeadTurn]:
        return list(_lead_turns(self.trace))

    @cached_property
    def reductions(self) -> tuple[Reduction, ...]:
        return tuple(_reductions(self.trace, self.turns))

    @cached_property
    def originals(self) -> list[tuple[Act, str]]:
        """Each time that a strategy changed a tool result, with the whole result, or "" if that is lost."""
        admitted = (act for act in self.trace.acts if act.kind == "admit")
        return [(act, original_result(act, self.trace, self.journal)) for act in admitted]

    def divergence(self, other: "Recording") -> Divergence | None:
        """The first lead turn that differs, or None when every view and reply is the same."""
        for count, (turn, twin) in enumerate(zip_longest(self.turns, other.turns), 1):
            if turn is None or twin is None:
                return Divergence(count, "end", self._reply(turn), other._reply(twin))
            if turn.view_hash != twin.view_hash:
                mine, theirs = (
                    [self.trace.parts[i] for i in turn.prompt],
                    [other.trace.parts[i] for i in twin.prompt],
                )
                return Divergence(count, "view", _only_in_first(mine, theirs), _only_in_first(theirs, mine))
            if _digests(self._reply(turn)) != _digests(other._reply(twin)):
                return Divergence(count, "reply", self._reply(turn), other._reply(twin))
        return None

    def _reply(self, turn: LeadTurn | None) -> tuple[ViewPart, ...]:
        return () if turn is None or turn.reply is None else (self.trace.parts[turn.reply],)

    @property
    def transcript(self) -> tuple[Message, ...]:
        """All that the lead was told and said."""
        parts = (self.trace.parts[part] for lead in self.trace.transcripts[:1] for part in lead)
        return tuple(part for part in parts if isinstance(part, Message))

    def against(self, arm: str) -> "Recording":
        """The same task and trial under another arm."""
        episodes, same = read_episodes(self.folder), [*GROUP, "task", "trial"]
        rows = episodes[(episodes[same] == [self.row[name] for name in same]).all(axis="columns")]
        if arm not in set(rows["arm"]):
            raise BadInput(f"{self.row['task']} has no arm {arm!r}. It has: {', '.join(rows['arm'])}")
        return open_row(self.folder, rows[rows["arm"] == arm].to_dict("records")[0])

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


def _lead_turns(trace: Trace) -> Iterator[LeadTurn]:
    digests = _digests(trace.parts)
    for number, (call, prompt) in enumerate(trace.prompts()):
        if call.purpose == "turn":
            yield LeadTurn(number, prompt, call.reply, hash(tuple(digests[part] for part in prompt)))


def _reductions(trace: Trace, turns: Sequence[LeadTurn]) -> Iterator[Reduction]:
    transcript = trace.transcripts[0] if trace.transcripts else []
    replies = [i for i, message in enumerate(_messages(trace, transcript)) if message.role == "assistant"]
    # Any others are a strategy's, from before the first request.
    replies = replies[len(replies) - sum(turn.reply is not None for turn in turns) :]
    cuts = [act for act in trace.acts if act.kind == "reduce"]
    earlier: list[int] = []
    seen = count = 0
    for count, turn in enumerate(turns, 1):
        end = replies[count - 1] if count <= len(replies) else len(transcript)
        if acts := [act for act in cuts if act.call <= turn.call]:
            # What would have been sent: the last view, and all that has happened since.
            uncut = earlier + transcript[seen:end]
            removed, written = _without(uncut, turn.prompt), _without(turn.prompt, uncut)
            # The first view has no earlier one to share its system prompt with.
            new = tuple(message for message in _messages(trace, written) if message.role != "system")
            names = tuple(act.strategy for act in acts)
            yield Reduction(count, names, acts[0].before, acts[-1].after, _messages(trace, removed), new)
        earlier, seen, cuts = turn.prompt, end, cuts[len(acts) :]
    if cuts:
        names = tuple(act.strategy for act in cuts)
        yield Reduction(count + 1, names, cuts[0].before, cuts[-1].after, (), (), sent=False)


def _without(parts: Sequence[int], others: Sequence[int]) -> list[int]:
    known = set(others)
    return [part for part in parts if part not in known]


def _only_in_first(parts: Sequence[ViewPart], others: Sequence[ViewPart]) -> tuple[ViewPart, ...]:
    """By place as well as text: of two equal messages, one may have been dropped."""
    known = {(part.digest, getattr(part, "source", None)) for part in others}
    return tuple(part for part in parts if (part.digest, getattr(part, "source", None)) not in known)


def _messages(trace: Trace, numbers: Sequence[int]) -> tuple[Message, ...]:
    return tuple(part for number in numbers if isinstance(part := trace.parts[number], Message))


def _digests(parts: Sequence[ViewPart]) -> list[str]:
    return [part.digest for part in parts]
