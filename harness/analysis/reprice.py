"""`cost_usd` again, from the recorded calls, at another model's prices and under its cache rule."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import pandas as pd

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.pricing import Bill, CacheUse, Prices
from context_trials.harness.models.provider import find_prices
from context_trials.harness.store.folder import RunFolder
from context_trials.harness.store.schema import Trace

PRICED = ["cost_usd", "priced_read_tokens", "priced_write_tokens"]
SHORT_SHARE = 0.1  # of calls. An episode's first few are often short, and matter little


def price_trace(trace: Trace, prices: Mapping[str | None, Prices | None]) -> Bill:
    total = Bill(prices)
    for call, prompt in trace.prompts():
        if call.reply is not None:
            total.add(call.model, trace.view(prompt), [trace.tokens[part] for part in prompt], call.usage)
    return total


def prices_of(model: str) -> Prices:
    prices = find_prices(model)
    if prices is None:
        raise BadInput(f"--price-as: litellm's table has no price for {model}: check it, or upgrade litellm")
    return prices


@dataclass
class Repricing:
    model: str
    prices: Prices
    calls: int = 0
    short: int = 0  # calls whose whole prompt is under the cache's minimum
    helpers: set[str] = field(default_factory=set)
    caching: dict[str, Mapping[str, CacheUse]] = field(default_factory=dict)  # by episode, at these prices

    def apply(self, folder: RunFolder, episodes: pd.DataFrame) -> pd.DataFrame:
        """The model under test takes the new prices. A helper model keeps its own."""
        wanted, priced = set(episodes["episode"]), {}
        read_journal = lru_cache(1)(folder.read_journal)  # a task's arms share one, and come in a row
        for study in folder.manifest.studies:
            for task, trial, arm in study.slots():
                key = study.episode_key(task, trial, arm)
                if key not in wanted:
                    continue
                trace = read_journal(study.unit_key(task, trial)).get("trace", key, Trace)
                if trace is None:
                    raise BadInput(f"--price-as: {folder.path} has lost the calls of {arm} on {task}")
                own = {name: info.prices for name, info in study.models(arm).items()}
                total = price_trace(trace, own | {None: self.prices})
                priced[key] = total.cost_usd, total.priced.cache_read, total.priced.cache_write
                self.caching.setdefault(key, total.caching)
                self._count(trace)
        table = pd.DataFrame([priced[key] for key in episodes["episode"]], episodes.index, PRICED)
        return episodes.assign(**{name: table[name] for name in PRICED}).astype({"cost_usd": float})

    def notes(self) -> list[str]:
        notes = [
            f"cost_usd is repriced as {self.model}, from the recorded tokens. That model would count them "
            "differently and behave differently. billed_usd is as it was."
        ]
        if self.prices.cache != "none" and self.short > SHORT_SHARE * self.calls:
            notes.append(
                f"{self.short:,} of {self.calls:,} prompts are too short for {self.model} to cache (under "
                f"{self.prices.cache_minimum:,} tokens), so these costs say little about breaking a cache."
            )
        if self.helpers:
            notes.append(f"Helper models keep their own prices: {', '.join(sorted(self.helpers))}.")
        return notes

    def _count(self, trace: Trace) -> None:
        sizes = [call.usage.input for call in trace.calls if call.reply is not None and call.model is None]
        self.calls += len(sizes)
        self.short += sum(size < self.prices.cache_minimum for size in sizes)
        self.helpers.update(call.model for call in trace.calls if call.model)
