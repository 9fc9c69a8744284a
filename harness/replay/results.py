"""What a replay found, as tables."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import pandas as pd

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.notices import first_few
from context_trials.harness.replay.replayer import FileResult, LogResult, Row, TurnCost
from context_trials.harness.replay.spending import Pause

NULLABLE_COUNTS = ("window", "overflow_turn", "recorded_input_tokens")


class Remark(NamedTuple):
    file: str
    kind: str  # the same words for every log
    detail: object

    def __str__(self) -> str:
        return f"{self.file}: {self.kind}: {self.detail}".removesuffix(": ")


@dataclass(frozen=True)
class ReplayResults:
    table: pd.DataFrame  # replay.csv: a row for each log and arm
    logs: pd.DataFrame  # logs.csv: a row for each log
    spending: pd.DataFrame  # spending.csv: a row for each log and part
    breaks: pd.DataFrame  # breaks.csv: a row for each pause that outlasted the cache
    turns: pd.DataFrame  # a row for each log, arm and turn, with `full` among the arms
    remarks: list[Remark]
    impossible: list[str]  # a line for each strategy that cannot be replayed
    refused: list[str]  # a line for each path that is not a log
    requests: Mapping[str, str]  # how each log's first request begins
    spent_usd: float = 0.0  # on summaries, as far as their models' prices are known
    overrides: Mapping[str, Sequence[str]] = field(default_factory=dict)  # that name each arm in a command

    @property
    def notes(self) -> list[str]:
        return [*map(str, self.remarks), *self.impossible]

    @classmethod
    def collect(cls, files: Iterable[FileResult], max_with_turns: int | None) -> Self:
        """Turns take much memory, so `max_with_turns` keeps them only for so many of the longest logs."""
        logs: list[LogResult] = []
        refused: list[str] = []
        remarks: list[Remark] = []
        longest: list[tuple[int, int]] = []  # a heap of each log's tokens and place
        for file in files:
            refused += file.refused
            remarks += (
                Remark(name, "skipped, since other logs hold all its calls", "") for name in file.repeats
            )
            for log in file.logs:
                remarks += (Remark(log.file, *remark) for remark in log.remarks)
                heapq.heappush(longest, (sum(turn.input_tokens for turn in log.turns["full"]), len(logs)))
                logs.append(log)
                if max_with_turns and len(longest) > max_with_turns:
                    logs[heapq.heappop(longest)[1]].turns = {}
        impossible = {
            strategy: f"{strategy} cannot be replayed: {why}"
            for log in logs
            for strategy, why in log.impossible.items()
        }
        rows = [row for log in logs for row in log.rows if row["strategy"] not in impossible]
        if not rows:
            reasons = [*impossible.values(), *refused] or ["name at least one log and one strategy"]
            raise BadInput(first_few(reasons))
        sessions = _sessions(logs)
        spending = ((log.file, *item) for log in logs for item in log.spending.items())
        turns = (
            (log.file, arm, number, *turn)
            for log in logs
            for arm, arm_turns in log.turns.items()
            for number, turn in enumerate(arm_turns, 1)
        )
        return cls(
            _table(rows, sessions),
            _table([log.about for log in logs], sessions),
            pd.DataFrame(spending, columns=["file", "part", "recorded_usd"]),
            pd.DataFrame([pause for log in logs for pause in log.pauses], columns=Pause._fields),
            pd.DataFrame(turns, columns=["file", "arm", "turn", *TurnCost._fields]).astype(
                {"running_usd": float}
            ),
            remarks,
            list(impossible.values()),
            refused,
            {log.file: log.request for log in logs},
        )


def _table(rows: list[Row], sessions: Mapping[str, str]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    counts = {name: "Int64" for name in table.columns if name in NULLABLE_COUNTS}
    money = {name: "float" for name in table.columns if name.endswith("_usd")}
    return table.astype(counts | money).assign(session=table["file"].map(sessions))


def _sessions(logs: Sequence[LogResult]) -> dict[str, str]:
    """For each log's name, that of the log at the top of its subagents."""
    by_id = {key: log for log in logs for key in (log.id, log.file) if key}
    orphans: dict[str, str] = {}  # by a parent that was not read: the first of its subagents
    sessions = {}
    for log in logs:
        top, passed = log, {log.file}
        while top.parent in by_id and by_id[top.parent].file not in passed:
            top = by_id[top.parent]
            passed.add(top.file)
        sessions[log.file] = orphans.setdefault(top.parent, top.file) if top.parent else top.file
    return sessions
