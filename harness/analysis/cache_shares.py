"""Costs with the share of possible cache hits that the provider really gave: see docs/models.md.

An episode's record prices it alone, with every possible hit. Its own bill would be no fairer, since arms
share replies and warm each other's caches. So each model gets one share, over all episodes of a comparison.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import pandas as pd

from context_trials.harness.analysis.reprice import PRICED, Repricing, price_trace
from context_trials.harness.core.notices import first_few
from context_trials.harness.core.pricing import CacheUse, Shares
from context_trials.harness.store.folder import RunFolder
from context_trials.harness.store.schema import StudyRecord, Trace

# Columns of episodes.csv. A helper model's have `_NAME` added.
HIT_SHARE, WRITE_SHARE = "cache_hit_share", "cache_write_share"


class _Recorded(NamedTuple):
    study: StudyRecord
    arm: str
    caching: Mapping[str, CacheUse]

    def cache_of(self, name: str) -> tuple[str, ...]:
        """What the share is pooled by. Two arms may give one name to different helper models."""
        return *self.study.names, self.study.models(self.arm)[name or None].hash


def with_cache_shares(
    episodes: pd.DataFrame,
    studies: Iterable[tuple[RunFolder, StudyRecord]],
    repricing: Repricing | None = None,
    measured_on: Container[str] | None = None,
) -> pd.DataFrame:
    """`episodes` are priced with every possible hit. `measured_on` has keys, by default those of them all."""
    recorded = dict(_read(studies, set(episodes["episode"])))
    totals: dict[tuple[str, ...], CacheUse] = defaultdict(CacheUse)
    for key, one in recorded.items():
        if measured_on is None or key in measured_on:
            for name, use in one.caching.items():
                totals[one.cache_of(name)] += use
    if not totals:
        return episodes
    changes, columns = [], []
    for key in episodes["episode"]:
        caching: Mapping[str, CacheUse] = {}
        shares: dict[str, Shares] = {}
        if key in recorded:
            one = recorded[key]
            caching = repricing.caching[key] if repricing else one.caching
            names = (name or "" for name in one.study.models(one.arm))
            shares = {
                name: totals[one.cache_of(name)].shares for name in names if one.cache_of(name) in totals
            }
            own = one.study.info.prices
            if repricing and own and own.cache != repricing.prices.cache:
                shares.pop("", None)  # one kind of cache says nothing about how often another misses
        changes.append(change_at(caching, shares))
        columns.append(_as_columns(shares))
    change = pd.DataFrame(changes, episodes.index, PRICED)
    episodes = episodes.assign(**{name: episodes[name] + change[name] for name in PRICED})
    table = pd.DataFrame(columns, episodes.index)
    for name in table.columns.intersection(episodes.columns):  # a CSV file among the sources brings its own
        table[name] = table[name].fillna(pd.to_numeric(episodes[name], errors="coerce"))
    return episodes.assign(**{name: table[name] for name in sorted(table.columns)})


def change_at(caching: Mapping[str, CacheUse], shares: Mapping[str, Shares]) -> tuple[float, int, int]:
    """What the shares add to an episode's dollars, tokens read and tokens written."""
    usd, read, written = 0.0, 0, 0
    for name, use in caching.items():
        more_usd, more_read, more_written = use.change_at(shares.get(name, Shares()))
        usd += more_usd
        read += more_read
        written += more_written
    return usd, read, written


def shares_in(row: Mapping[Any, Any]) -> dict[str, Shares]:
    """Those that a row of the episodes was priced with, by the name of the helper model or else ""."""
    suffixes = (name.removeprefix(HIT_SHARE) for name in row if name.startswith(HIT_SHARE))
    pairs = {suffix[1:]: (row[HIT_SHARE + suffix], row.get(WRITE_SHARE + suffix, 1.0)) for suffix in suffixes}
    return {
        name: Shares(float(hits), float(writes))
        for name, (hits, writes) in pairs.items()
        if all(isinstance(share, int | float) and 0 <= share <= 1 for share in (hits, writes))
    }


def share_notes(episodes: pd.DataFrame) -> Iterator[str]:
    """For one comparison: the shares that its costs were worked out with."""
    columns = [name for name in episodes.columns if name.startswith((HIT_SHARE, WRITE_SHARE))]
    found: dict[str, dict[Shares, None]] = defaultdict(dict)
    for row in episodes[columns].drop_duplicates().to_dict("records"):
        for name, shares in shares_in(row).items():
            found[name][shares] = None
    unshared = episodes.reindex(columns=[HIT_SHARE])[HIT_SHARE].isna()
    cached = (episodes["cost_usd"].astype(float) > 0) & (episodes["priced_read_tokens"].astype(float) > 0)
    if (unshared & cached).any():  # under --price-as, or in the CSV file of an earlier release
        yield "cost_usd assumes every possible cache hit where no bill shows the share that a provider gives."
    for name, kinds in found.items():
        whose = f"the provider of {name}" if name else "the provider"
        described = list(dict.fromkeys(map(_describe, kinds)))
        if len(described) == 1:
            yield f"Each episode is priced alone, with what {whose} gave over all arms: {described[0]}."
        else:
            yield (
                f"These episodes are priced with different shares of what {whose} could cache: "
                f"{first_few(described, 4)}. To price them alike, report run folders in place of CSV files."
            )


def _describe(shares: Shares) -> str:
    hits, writes = f"{shares.hits:.0%}", f"{shares.writes:.0%}"
    return f"{hits} of the possible cache hits" + ("" if writes == "100%" else f" and {writes} of the writes")


def _as_columns(shares: Mapping[str, Shares]) -> dict[str, float]:
    columns: dict[str, float] = {}
    for name, share in shares.items():
        suffix = f"_{name}" if name else ""
        columns |= {HIT_SHARE + suffix: share.hits, WRITE_SHARE + suffix: share.writes}
    return columns


def _read(
    studies: Iterable[tuple[RunFolder, StudyRecord]], wanted: Container[str]
) -> Iterator[tuple[str, _Recorded]]:
    """The episodes of the studies in which some model's cache is billed."""
    by_folder: dict[RunFolder, list[StudyRecord]] = defaultdict(list)
    for folder, study in studies:
        models = (info for arm in study.arms for info in study.models(arm).values())
        if any(info.prices and info.prices.bills_cache for info in models):
            by_folder[folder].append(study)
    # Of an episode that two folders hold, the tables have the first's. So that comes last, and overrules.
    for folder, billed in reversed(by_folder.items()):
        stored = {
            record["key"]: record.get("caching") for record in folder.records() if record["key"] in wanted
        }
        read_journal = lru_cache(1)(folder.read_journal)  # a task's arms share one, and come in a row
        for study in billed:
            for task, trial, arm in study.slots():
                key = study.episode_key(task, trial, arm)
                if key not in stored:
                    continue
                if (caching := stored[key]) is not None:
                    yield key, _Recorded(study, arm, {name: CacheUse(**use) for name, use in caching.items()})
                elif trace := read_journal(study.unit_key(task, trial)).get("trace", key, Trace):
                    prices = {name: info.prices for name, info in study.models(arm).items()}
                    yield key, _Recorded(study, arm, price_trace(trace, prices).caching)
