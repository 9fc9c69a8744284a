"""An episode's numbers against its recorded calls. This needs no strategy, so it covers every arm."""

import math
from collections.abc import Mapping
from typing import Any

from context_trials.harness.analysis.reprice import price_trace
from context_trials.harness.core.errors import Mismatch
from context_trials.harness.core.model import ModelInfo
from context_trials.harness.store.journal import Journal
from context_trials.harness.store.schema import Answer, Episode, Trace, dump

TOLERANCE = 1e-8  # CSV files hold ten digits, and libraries may differ in the last


def check_totals(
    episode: Episode, trace: Trace, journal: Journal, models: Mapping[str | None, ModelInfo]
) -> None:
    for number, call in enumerate(trace.calls, 1):
        if (answer := journal.get("answer", call.key, Answer)) is None:
            raise Mismatch(f"request {number} ({call.purpose}) has no recorded reply")
        used = None if call.reply is None else (trace.parts[call.reply].digest, call.usage)
        if used != (answer.reply and (answer.reply.message.digest, answer.reply.usage)):
            raise Mismatch(f"the recorded reply to request {number} ({call.purpose}) is not the one it used")
    answered = [call for call in trace.calls if call.reply is not None]
    total = price_trace(trace, {name: info.prices for name, info in models.items()})
    rebuilt: dict[str, Any] = {
        "turns": sum(call.purpose == "turn" for call in answered),
        "model_calls": len(answered),
        "reductions": len(trace.acts),
        "input_tokens": total.reported.input,
        "cache_read_tokens": total.reported.cache_read,
        "cache_write_tokens": total.reported.cache_write,
        "output_tokens": total.reported.output,
        "peak_tokens": max((call.usage.input for call in answered), default=0),
        "cost_usd": total.cost_usd,
        "billed_usd": total.billed_usd,
    }
    if episode.caching is not None:
        rebuilt["caching"] = {name: dump(use, whole=True) for name, use in total.caching.items()}
    checked = [step for step in episode.steps if step.checked]
    if checked and episode.stop_reason != "skipped":
        rebuilt["success"] = int(all(step.passed for step in checked))
        rebuilt["score"] = sum(step.score or 0 for step in checked) / len(checked)
    check_numbers(episode, rebuilt, "its calls and steps give")


def check_numbers(episode: Episode, rebuilt: Mapping[str, Any], source: str) -> None:
    recorded = dump(episode, whole=True)
    for name, value in rebuilt.items():
        if not agree(recorded[name], value):
            raise Mismatch(f"{name} is recorded as {recorded[name]!r:.200}, but {source} {value!r:.200}")


def agree(first: object, second: object) -> bool:
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=TOLERANCE) or (math.isnan(first) and math.isnan(second))
    return first == second
