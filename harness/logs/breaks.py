"""What a pause costs that outlasts the cache, and what compacting before it saves over compacting after.

The summary is asked for in place, as one more message, which is how an agent's own compact command works.
So before the pause it reads the history from the cache, and after it, at the full rate.
"""

from collections.abc import Iterator
from itertools import pairwise

from context_trials.harness.core.pricing import Prices, PromptCache, Usage
from context_trials.harness.logs.cache import Calibration
from context_trials.harness.logs.player import Player

COLUMNS = [
    "file",
    "turn",
    "idle_seconds",
    "context_tokens",
    "resume_usd",
    "compact_before_usd",
    "compact_after_usd",
]


def find_breaks(full: Player, calibration: Calibration, summary: int) -> Iterator[list[object]]:
    """Each price is of the first request after the pause, with the summary where there is one."""
    log, sizes = full.prepared.log, full.prepared.sizes
    replies = [(entry.call, entry.message) for entry in log.entries if entry.call]
    for turn, ((last, reply), (call, _)) in enumerate(pairwise(replies), 1):
        prices = full.prepared.tariffs[call.model].prices
        if not prices or prices.cache == "none" or last.at is None or call.at is None:
            continue
        cached, resumed = full.played[turn - 1].input_tokens, full.played[turn].input_tokens
        history = cached + full.meter.counter(reply)
        shown = calibration.shown.get(turn)
        lost = calibration.expired(turn) and not (shown and shown.cache_read > cached / 2)
        if lost and not call.history_only and sizes.head + summary < history <= resumed:
            fresh = _cold(prices, sizes.head + summary + resumed - history)
            warm = cached - cached % prices.cache_step if cached >= prices.cache_minimum else 0
            before, after = (fresh + prices.cost(Usage(history, read, 0, summary)) for read in (warm, 0))
            yield [
                log.name,
                turn + 1,
                round(call.at - last.at),
                history,
                _cold(prices, resumed),
                before,
                after,
            ]


def _cold(prices: Prices, tokens: int) -> float:
    return prices.cost(PromptCache(prices).send([""], [tokens], 0, Usage(tokens)))
