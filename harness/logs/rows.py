"""A finished replay as a row of replay.csv, and what a reader should know about its log."""

from collections.abc import Iterator
from typing import NamedTuple

from context_trials.harness.core.errors import Overflow
from context_trials.harness.core.pricing import weighted_tokens
from context_trials.harness.logs.cache import Calibration, Check
from context_trials.harness.logs.prepared import PreparedLog
from context_trials.harness.logs.totals import Totals
from context_trials.harness.study.plan import Arm

NEAR = 0.05  # how far the simulation may be from the record before we say so


class Row(NamedTuple):
    """docs/replay.md explains the columns. New ones go last."""

    file: str
    strategy: str
    window: int | None
    turns: int
    reductions: int
    overflow_turn: int | None
    peak_tokens: int
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    cost_usd: float | None
    recorded_input_tokens: int | None
    recorded_usd: float | None
    at_risk_turns: int
    arm: str
    stop_reason: str
    lower_bound: int
    full_usd: float | None
    priced_as: str
    note: str


NULLABLE = {
    **dict.fromkeys(("window", "overflow_turn", "recorded_input_tokens"), "Int64"),
    **dict.fromkeys(("cost_usd", "recorded_usd", "full_usd"), "float"),
}


class LogRow(NamedTuple):
    """A row of logs.csv: what holds for a log under every arm."""

    file: str
    session: str
    agent: str
    model: str  # of its last turn
    calls: int
    turns: int
    peak_tokens: int
    recorded_input_tokens: int | None
    recorded_usd: float | None
    full_usd: float | None
    full_weighted_tokens: float
    held_out_simulated_usd: float | None
    held_out_recorded_usd: float | None


LOG_NULLABLE = {"recorded_input_tokens": "Int64"} | {
    name: "float" for name in LogRow._fields if "usd" in name
}


def log_row(prepared: PreparedLog, full: Totals, check: Check | None) -> LogRow:
    log = prepared.log
    usages = [call.usage for call in log.paid_calls]
    return LogRow(
        log.name,
        log.name,
        log.agent,
        prepared.tariffs[log.calls[-1].model].name,
        len(usages),
        len(full.turns),
        full.peak_tokens,
        sum(usage.input for usage in usages if usage) if all(usages) else None,
        prepared.recorded_usd,
        full.cost_usd,
        weighted_tokens(full.usage.input, full.usage.cache_read, full.usage.output),
        *(check or (None, None)),
    )


def row(arm: Arm, window: int | None, totals: Totals, log: LogRow) -> Row:
    player, usage, stopped_at = totals.player, totals.usage, len(totals.turns) + 1
    head = player.prepared.sizes.head
    notes = {
        f"stopped at turn {stopped_at}: {player.stop}": player.stop,
        f"the system prompt and tools take {head} tokens of the window": window and head > window / 2,
        "a lower bound: nothing is paged back in": player.lower_bound,
        f"summary length assumed: {player.meter.assumed} tokens": player.meter.assumed,
        f"summaries written by {', '.join(sorted(player.meter.written_by))}": player.meter.written_by,
    }
    return Row(
        file=log.file,
        strategy=arm.strategy or arm.name,
        window=window,
        turns=len(totals.turns),
        reductions=totals.reductions,
        overflow_turn=stopped_at if isinstance(player.stop, Overflow) else None,
        peak_tokens=totals.peak_tokens,
        input_tokens=usage.input,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        output_tokens=usage.output,
        cost_usd=totals.cost_usd,
        recorded_input_tokens=log.recorded_input_tokens,
        recorded_usd=log.recorded_usd,
        at_risk_turns=sum(turn.at_risk for turn in totals.turns),
        arm=arm.name,
        stop_reason=player.stop.reason if player.stop else "done",
        lower_bound=int(player.lower_bound),
        full_usd=log.full_usd,
        priced_as=player.prepared.priced_as,
        note="; ".join(note for note, holds in notes.items() if holds),
    )


def remarks(prepared: PreparedLog, calibration: Calibration, row: LogRow) -> Iterator[tuple[str, object]]:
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
    if abs(calibration.price_level - 1) > NEAR:
        yield (
            "its costs are not today's list prices, so every arm's are scaled",
            f"{calibration.price_level:.2f}",
        )
    comparable = prepared.own_cache and prepared.tariffs == prepared.own_tariffs and not calibration.shown
    if comparable and row.full_usd and row.recorded_usd and abs(row.full_usd / row.recorded_usd - 1) > NEAR:
        kind = "it has no cache counts, so the cache rule is assumed. Simulated over recorded cost"
        yield kind, f"{row.full_usd / row.recorded_usd:.2f}"
