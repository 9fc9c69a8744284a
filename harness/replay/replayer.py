"""All the logs of one file under every arm, as rows for the tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from context_trials.harness.core.errors import BadInput, Overflow
from context_trials.harness.core.pricing import Usage, weighted_tokens
from context_trials.harness.logs.builder import MALFORMED
from context_trials.harness.logs.files import read_file
from context_trials.harness.logs.log import Log
from context_trials.harness.replay.meter import SummaryWriters
from context_trials.harness.replay.player import NO_LIMIT, NotReplayable, Player, play_with_branches, waits
from context_trials.harness.replay.prices import (
    Assumptions,
    CacheCalibration,
    PreparedLog,
    check_on_later_calls,
    prepare,
)
from context_trials.harness.replay.spending import Pause, find_pauses, spending
from context_trials.harness.study.plan import Arm

REQUEST_CHARS = 200  # of a session's first request, where the user asks to see it
NEAR = 0.05  # how far the simulation may be from the record before we say so
Row = dict[str, Any]  # docs/replay.md explains the columns. New ones go last


class TurnCost(NamedTuple):
    input_tokens: int
    running_usd: float | None
    reduced: bool
    at_risk: bool


class Totals(NamedTuple):
    """What one arm would have paid for one log."""

    player: Player
    turns: list[TurnCost]  # without the replies that are only history
    reductions: int
    peak_tokens: int
    usage: Usage  # of turns, summaries and the log's side calls
    cost_usd: float | None


@dataclass
class LogResult:
    file: str
    id: str
    parent: str
    request: str
    about: Row  # of logs.csv
    pauses: list[Pause]
    spending: dict[str, float]
    remarks: list[tuple[str, object]]
    turns: dict[str, list[TurnCost]]  # by arm, with `full` among them
    rows: list[Row] = field(default_factory=list)  # of replay.csv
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
    writers: SummaryWriters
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
        prepared, blank = prepare(log, self.given), self.writers.secrets.blank
        half_peak = max(2, prepared.sizes.peak // 2)
        windows = {arm.name: NO_LIMIT if arm.full_window else arm.window or half_peak for arm in self.arms}
        arms = () if log.purpose else self.arms
        waiting = {arm.name: (arm.stack, windows[arm.name]) for arm in arms if waits(arm.stack)}
        uncut = Player(prepared, self.writers)
        players = play_with_branches(uncut, waiting)
        for arm in arms:
            if arm.name not in waiting:
                players[arm.name] = Player(prepared, self.writers, arm.stack, windows[arm.name])
        calibration = CacheCalibration(prepared, uncut.meter.requests)
        full = _add_up(uncut, calibration)
        about = _log_row(full)
        result = LogResult(
            log.name,
            log.id,
            log.parent,
            blank(log.entries[0].message.content)[:REQUEST_CHARS],
            about,
            list(find_pauses(uncut, calibration)),
            spending(prepared, calibration),
            list(_remarks(prepared, calibration, full.cost_usd)),
            {"full": full.turns},
        )
        for arm in self.arms:
            player = players.pop(arm.name, None)
            try:
                totals = _add_up(self._play(player), calibration) if player else full
            except NotReplayable as why:
                result.impossible[arm.strategy or arm.name] = str(why)
            else:
                row = _arm_row(arm, None if arm.full_window else windows[arm.name], totals, about)
                result.rows.append(row | {"note": blank(row["note"])})
                result.turns[arm.name] = totals.turns
        return result

    def _play(self, player: Player) -> Player:
        if self.our_windows and player.prepared.sizes.head > player.window / 2:
            # Every cut would go as deep as it can, and the next would be due a few turns later.
            player.stop = Overflow("nobody would deploy this window")
            return player
        return player.play()


def _add_up(player: Player, calibration: CacheCalibration) -> Totals:
    prepared, log = player.prepared, player.prepared.log
    priced = all(tariff.prices for tariff in prepared.tariffs.values())
    usage, peak, cost = Usage(), 0, 0.0
    running = {}
    for request in player.meter.requests:
        call = log.calls[request.turn]
        # A call whose usage the agent logged as zero is a turn, and cost nothing that we know of.
        if not call.history_only and (not call.usage or call.usage.input):
            if request.writer and (prices := player.meter.models.info[request.writer].prices):
                usage += request.by_rule
                cost += prices.cost(request.by_rule)
            else:
                split, usd = calibration.price(request)
                usage += split
                cost += usd or 0.0
                peak = max(peak, split.input)
        running[request.turn] = cost
    own = [(turn, played) for turn, played in enumerate(player.played) if not log.calls[turn].history_only]
    turns = [
        TurnCost(
            played.input_tokens, running[turn] if priced else None, bool(played.reductions), played.at_risk
        )
        for turn, played in own
    ]
    for call in () if player.stop else log.side_calls:  # no strategy changes these
        usage += call.usage or Usage()
        cost += (prepared.tariffs[call.model].cost(call.usage) or 0.0) * calibration.price_level
    reductions = sum(played.reductions for _, played in own)
    return Totals(player, turns, reductions, peak, usage, cost if priced else None)


def _log_row(full: Totals) -> Row:
    """What holds for a log under every arm."""
    prepared, log = full.player.prepared, full.player.prepared.log
    usages = [call.usage for call in log.paid_calls]
    simulated, recorded = check_on_later_calls(prepared, full.player.meter.requests) or (None, None)
    return {
        "file": log.name,
        "session": log.name,  # until the other logs are read
        "agent": log.agent,
        "model": prepared.tariffs[log.calls[-1].model].name,
        "calls": len(usages),
        "turns": len(full.turns),
        "peak_tokens": full.peak_tokens,
        "recorded_input_tokens": sum(usage.input for usage in usages if usage) if all(usages) else None,
        "recorded_usd": prepared.recorded_usd,
        "full_usd": full.cost_usd,
        "full_weighted_tokens": weighted_tokens(full.usage.input, full.usage.cache_read, full.usage.output),
        "held_out_simulated_usd": simulated,
        "held_out_recorded_usd": recorded,
    }


def _arm_row(arm: Arm, window: int | None, totals: Totals, log: Row) -> Row:
    player, usage = totals.player, totals.usage
    stopped_at = len(totals.turns) + 1
    head = player.prepared.sizes.head
    notes = {
        f"stopped at turn {stopped_at}: {player.stop}": player.stop,
        f"the system prompt and tools take {head} tokens of the window": window and head > window / 2,
        "a lower bound: nothing is paged back in": player.lower_bound,
        f"summary length assumed: {player.meter.assumed} tokens": player.meter.assumed,
        f"summaries written by {', '.join(sorted(player.meter.written_by))}": player.meter.written_by,
    }
    return {
        "file": log["file"],
        "strategy": arm.strategy or arm.name,
        "window": window,
        "turns": len(totals.turns),
        "reductions": totals.reductions,
        "overflow_turn": stopped_at if isinstance(player.stop, Overflow) else None,
        "peak_tokens": totals.peak_tokens,
        "input_tokens": usage.input,
        "cache_read_tokens": usage.cache_read,
        "cache_write_tokens": usage.cache_write,
        "output_tokens": usage.output,
        "cost_usd": totals.cost_usd,
        "recorded_input_tokens": log["recorded_input_tokens"],
        "recorded_usd": log["recorded_usd"],
        "at_risk_turns": sum(turn.at_risk for turn in totals.turns),
        "arm": arm.name,
        "stop_reason": player.stop.reason if player.stop else "done",
        "lower_bound": int(player.lower_bound),
        "full_usd": log["full_usd"],
        "priced_as": player.prepared.priced_as,
        "note": "; ".join(note for note, holds in notes.items() if holds),
    }


def _remarks(
    prepared: PreparedLog, calibration: CacheCalibration, full_usd: float | None
) -> Iterator[tuple[str, object]]:
    """Each is a kind of remark, the same for every log, and this log's figure or name."""
    log = prepared.log
    yield from log.oddities.items()
    if bare := sum(not call.usage for call in log.paid_calls):
        yield "calls with no usage, whose tokens are estimates", bare
    if prepared.sizes.shrank:
        yield "prompts that shrank in a way that the log does not show", prepared.sizes.shrank
    for name, tariff in prepared.tariffs.items():
        if not tariff.prices:
            yield "no price is known, so add price_as=MODEL", name or "it names no model"
    if abs((level := calibration.price_level) - 1) > NEAR:
        yield "its costs are not today's list prices, so every arm's are scaled", f"{level:.2f}"
    comparable = prepared.own_cache and prepared.at_own_prices and not calibration.shown
    if comparable and full_usd and (usd := prepared.recorded_usd) and abs(full_usd / usd - 1) > NEAR:
        kind = "it has no cache counts, so the cache rule is assumed. Simulated over recorded cost"
        yield kind, f"{full_usd / usd:.2f}"
