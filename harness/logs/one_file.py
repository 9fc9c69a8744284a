"""All the logs of one file under every arm, boiled down to what the tables need."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from context_trials.harness.core.errors import BadInput, Overflow
from context_trials.harness.logs.branches import play_with_branches, waits
from context_trials.harness.logs.breaks import find_breaks
from context_trials.harness.logs.builder import MALFORMED
from context_trials.harness.logs.cache import Calibration, check_on_later_calls
from context_trials.harness.logs.files import read_file
from context_trials.harness.logs.log import Log
from context_trials.harness.logs.player import MAX_RESERVED, NO_LIMIT, NotReplayable, Player
from context_trials.harness.logs.prepared import Assumptions, prepare
from context_trials.harness.logs.rows import LogRow, Row, log_row, remarks, row
from context_trials.harness.logs.spending import spending
from context_trials.harness.logs.totals import Turn, add_up
from context_trials.harness.logs.writers import Writers
from context_trials.harness.study.plan import Arm

REQUEST_CHARS = 200  # of a session's first request, where the user asks to see it


@dataclass
class LogResult:
    about: LogRow
    id: str
    parent: str
    request: str
    rows: list[Row] = field(default_factory=list)
    turns: dict[str, list[Turn]] = field(default_factory=dict)  # by arm, with `full` among them
    pauses: list[list[object]] = field(default_factory=list)
    spending: dict[str, float] = field(default_factory=dict)
    remarks: list[tuple[str, object]] = field(default_factory=list)
    impossible: dict[str, str] = field(default_factory=dict)  # why, by strategy


@dataclass
class FileResult:
    logs: list[LogResult] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    repeats: list[str] = field(default_factory=list)  # the logs that hold only calls of other logs
    call_keys: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Replayer:
    arms: Sequence[Arm]
    given: Assumptions
    writers: Writers
    our_windows: bool = False  # the user chose none, so one that leaves too little room is not tried

    def replay_file(self, path: Path, counted: set[str]) -> FileResult:
        """`counted` has the keys of the calls that earlier files paid for."""
        result = FileResult()
        for read in read_file(path, result.refused):
            keys = read.call_keys
            log = read.without((keys & counted) | (keys & result.call_keys))
            result.call_keys |= keys
            if not log.paid_calls:
                result.repeats.append(log.name)
                continue
            try:
                result.logs.append(self._replay_log(log))
            except BadInput:  # in the settings, and so the same for every log
                raise
            except (*MALFORMED, ArithmeticError, MemoryError) as error:
                result.refused.append(f"{log.name} could not be replayed: {type(error).__name__}")
        return result

    def _replay_log(self, log: Log) -> LogResult:
        given, prepared = self.given, prepare(log, self.given)
        half_peak = max(2, prepared.sizes.peak // 2)
        windows = {arm.name: NO_LIMIT if arm.full_window else arm.window or half_peak for arm in self.arms}
        arms = () if log.purpose else self.arms
        waiting = {arm.name: (arm.stack, windows[arm.name]) for arm in arms if waits(arm.stack)}
        uncut = Player(prepared, self.writers, given)
        players = play_with_branches(uncut, waiting, given)
        for arm in arms:
            if arm.name not in waiting:
                players[arm.name] = Player(prepared, self.writers, given, arm.stack, windows[arm.name])
        calibration = Calibration(prepared, uncut.meter.requests)
        full = add_up(uncut, calibration)
        about = log_row(prepared, full, check_on_later_calls(prepared, uncut.meter.requests))
        secrets = self.writers.secrets
        request = secrets.blank(log.entries[0].message.content)[:REQUEST_CHARS]
        result = LogResult(about, log.id, log.parent, request)
        result.turns["full"] = full.turns
        result.pauses += find_breaks(uncut, calibration, given.summary_tokens or MAX_RESERVED)
        result.spending = spending(prepared, calibration)
        result.remarks += remarks(prepared, calibration, about)
        for arm in self.arms:
            player = players.pop(arm.name, None)
            try:
                totals = add_up(self._play(player), calibration) if player else full
            except NotReplayable as why:
                result.impossible[arm.strategy or arm.name] = str(why)
            else:
                priced = row(arm, None if arm.full_window else windows[arm.name], totals, about)
                result.rows.append(priced._replace(note=secrets.blank(priced.note)))
                result.turns[arm.name] = totals.turns
        return result

    def _play(self, player: Player) -> Player:
        if self.our_windows and player.prepared.sizes.head > player.window / 2:
            # Every cut would go as deep as it can, and the next would be due a few turns later.
            player.stop = Overflow("nobody would deploy this window")
            return player
        return player.play()
