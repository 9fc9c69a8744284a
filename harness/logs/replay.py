"""Every log under every arm."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from pydantic import ValidationError

from context_trials.harness.core.budget import DEFAULT_BUDGET_USD
from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.model import Model
from context_trials.harness.core.notices import first_few
from context_trials.harness.core.settings import explain
from context_trials.harness.core.strategy import Strategy
from context_trials.harness.logs import breaks
from context_trials.harness.logs.answer import Answer
from context_trials.harness.logs.figure import MAX_LOGS, by_turn
from context_trials.harness.logs.files import find_files
from context_trials.harness.logs.many_files import replay_files
from context_trials.harness.logs.one_file import FileResult, LogResult, Replayer
from context_trials.harness.logs.output import refuse_to_overwrite, write_files
from context_trials.harness.logs.player import reserved_in
from context_trials.harness.logs.prepared import Assumptions
from context_trials.harness.logs.results import Remark, Results
from context_trials.harness.logs.rows import LOG_NULLABLE, NULLABLE, LogRow, Row
from context_trials.harness.logs.totals import Turn
from context_trials.harness.logs.writers import Writers
from context_trials.harness.models.api import ApiModel
from context_trials.harness.study.plan import Arm

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Replays(Results):
    @property
    def answer(self) -> str:
        """What to do, over all the logs."""
        return " ".join(Answer(self).sentences)

    def figure(self) -> "Figure":
        """Context size and running cost by turn, for the longest logs."""
        return by_turn(self, Answer(self).window)

    def write(self, out: Path | str, show_text: bool = False) -> None:
        """With `show_text`, the page quotes the start of the costliest sessions' first requests."""
        write_files(self, self.figure(), Path(out), show_text)


def replay(
    logs: Path | str | Iterable[Path | str],
    strategies: Mapping[str, Strategy | Sequence[Strategy]],
    *,
    window: int | None = None,
    model: Model | str | None = None,
    budget_usd: float | None = DEFAULT_BUDGET_USD,
    out: Path | str | None = None,
    **assumptions: Any,
) -> Replays:
    """Price each named strategy, or stack, on these files and folders.

    `model` writes the summaries, within `budget_usd`. They are kept in `out`, and not paid for again.
    """
    stacks = {name: [some] if isinstance(some, Strategy) else some for name, some in strategies.items()}
    models: dict[str | None, Model] = {
        name: ApiModel(name=name) for stack in stacks.values() for s in stack for name in s.helper_models()
    }
    if model:
        models[None] = ApiModel(name=model) if isinstance(model, str) else model
    try:
        given = Assumptions(**assumptions)
    except ValidationError as error:
        raise BadInput(explain(error)) from None
    if out:
        refuse_to_overwrite(Path(out))
    arms = [Arm(name, stack, window, name == "full") for name, stack in stacks.items()]
    replayer = Replayer(arms, given, Writers(models, budget_usd, Path(out) if out else None))
    return replay_paths(map(Path, [logs] if isinstance(logs, Path | str) else logs), replayer)


def replay_paths(paths: Iterable[Path], replayer: Replayer, as_command: bool = False) -> Replays:
    """The command may fork, and keeps the turns only of the logs that its figure shows."""
    for arm in replayer.arms:
        if arm.window is not None and arm.window <= reserved_in(arm.window, replayer.given):
            raise BadInput(f"window={arm.window} leaves no room for input: lower max_output_tokens")
    collected = _Collected(MAX_LOGS if as_command else None)
    for result in replay_files(find_files(paths), replayer, parallel=as_command):
        collected.add(result)
    return collected.finish(replayer.writers.spent_usd)


@dataclass
class _Collected:
    max_with_turns: int | None
    logs: list[LogResult] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    longest: list[tuple[float, int]] = field(default_factory=list)  # a heap of the logs that keep their turns

    def add(self, result: FileResult) -> None:
        self.refused += result.refused
        self.remarks += (
            Remark(name, "skipped, since other logs hold all its calls", "") for name in result.repeats
        )
        for log in result.logs:
            self.remarks += (Remark(log.about.file, *remark) for remark in log.remarks)
            heapq.heappush(
                self.longest, (sum(turn.input_tokens for turn in log.turns["full"]), len(self.logs))
            )
            self.logs.append(log)
            if self.max_with_turns and len(self.longest) > self.max_with_turns:
                self.logs[heapq.heappop(self.longest)[1]].turns = {}

    def finish(self, spent_usd: float) -> Replays:
        logs = self.logs
        impossible = {
            strategy: f"{strategy} cannot be replayed: {why}"
            for log in logs
            for strategy, why in log.impossible.items()
        }
        rows = [row for log in logs for row in log.rows if row.strategy not in impossible]
        if not rows:
            reasons = [*impossible.values(), *self.refused] or ["name at least one log and one strategy"]
            raise BadInput(first_few(reasons))
        sessions = _sessions(logs)
        table = pd.DataFrame(rows, columns=Row._fields).astype(NULLABLE)
        about = [log.about._replace(session=sessions[log.about.file]) for log in logs]
        turns = (
            (log.about.file, arm, number, *turn)
            for log in logs
            for arm, arm_turns in log.turns.items()
            for number, turn in enumerate(arm_turns, 1)
        )
        spending = ((log.about.file, *item) for log in logs for item in log.spending.items())
        notes = [f"{file}: {kind}: {detail}".removesuffix(": ") for file, kind, detail in self.remarks]
        return Replays(
            table.assign(session=table["file"].map(sessions)),
            pd.DataFrame(turns, columns=["file", "arm", "turn", *Turn._fields]).astype(
                {"running_usd": float}
            ),
            pd.DataFrame([pause for log in logs for pause in log.pauses], columns=breaks.COLUMNS),
            [*notes, *impossible.values()],
            self.refused,
            spent_usd,
            logs=pd.DataFrame(about, columns=LogRow._fields).astype(LOG_NULLABLE),
            spending=pd.DataFrame(spending, columns=["file", "part", "recorded_usd"]),
            remarks=self.remarks,
            requests={log.about.file: log.request for log in logs},
        )


def _sessions(logs: Sequence[LogResult]) -> dict[str, str]:
    """For each log's name, that of the log at the top of its subagents."""
    by_id = {key: log for log in logs for key in (log.id, log.about.file) if key}
    orphans: dict[str, str] = {}  # by a parent that was not read: the first of its subagents
    sessions = {}
    for log in logs:
        top, passed = log, {log.about.file}
        while top.parent in by_id and by_id[top.parent].about.file not in passed:
            top = by_id[top.parent]
            passed.add(top.about.file)
        sessions[log.about.file] = (
            orphans.setdefault(top.parent, top.about.file) if top.parent else top.about.file
        )
    return sessions
