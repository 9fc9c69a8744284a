"""What one arm would have paid for one log."""

from dataclasses import dataclass
from typing import NamedTuple

from context_trials.harness.core.pricing import Usage
from context_trials.harness.logs.cache import Calibration
from context_trials.harness.logs.player import Player


class Turn(NamedTuple):
    input_tokens: int
    running_usd: float | None
    reduced: bool
    at_risk: bool


@dataclass(frozen=True)
class Totals:
    player: Player
    turns: list[Turn]  # without the replies that are only history
    reductions: int
    peak_tokens: int
    usage: Usage  # of turns, summaries and the log's side calls
    cost_usd: float | None


def add_up(player: Player, calibration: Calibration) -> Totals:
    prepared, log = player.prepared, player.prepared.log
    usage, peak = Usage(), 0
    priced = all(tariff.prices for tariff in prepared.tariffs.values())
    cost, running = 0.0, {}
    for request in player.meter.requests:
        call = log.calls[request.turn]
        # A call whose usage the agent logged as zero is a turn, and cost nothing that we know of.
        if not call.history_only and (not call.usage or call.usage.input):
            if request.writer and (prices := player.meter.models.info[request.writer].prices):
                split, usd = request.by_rule, prices.cost(request.by_rule)
            else:
                split, known_usd = calibration.price(request)
                usd, peak = known_usd or 0.0, max(peak, split.input)
            usage, cost = usage + split, cost + usd
        running[request.turn] = cost
    own = [(turn, played) for turn, played in enumerate(player.played) if not log.calls[turn].history_only]
    turns = [
        Turn(played.input_tokens, running[turn] if priced else None, bool(played.reductions), played.at_risk)
        for turn, played in own
    ]
    for call in () if player.stop else log.side_calls:  # no strategy changes these
        usage += call.usage or Usage()
        cost += (prepared.tariffs[call.model].cost(call.usage) or 0.0) * calibration.price_level
    reductions = sum(played.reductions for _, played in own)
    return Totals(player, turns, reductions, peak, usage, cost if priced else None)
