"""A log made ready to replay: its sizes, its prices, and what it really cost."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import NonNegativeInt, PositiveInt

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.pricing import Prices, Usage
from context_trials.harness.core.settings import settings
from context_trials.harness.logs.counting import count
from context_trials.harness.logs.log import Log, Recorded
from context_trials.harness.logs.risk import Vocabulary
from context_trials.harness.logs.sizes import Sizes, with_total_spread
from context_trials.harness.models.provider import PriceOverrides, find_logged_prices


@settings
class Assumptions:
    max_output_tokens: PositiveInt | None = None  # reserved. By default an eighth of the window, up to 4,096
    summary_tokens: PositiveInt | None = None  # where no model writes. By default all that is asked for
    pin_first: NonNegativeInt = 0
    price_as: str | None = None  # by default the log's own model
    prices: PriceOverrides = field(default_factory=PriceOverrides)


@dataclass(frozen=True)
class Tariff:
    name: str  # of the model, in litellm's table if it is there
    prices: Prices | None

    def cost(self, usage: Usage | None) -> float | None:
        return self.prices.cost(usage) if self.prices and usage else None


@dataclass(frozen=True)
class PreparedLog:
    """A log, with all that its arms have in common. Tariffs are by the name that the log gives a model."""

    log: Log
    sizes: Sizes
    vocabulary: Vocabulary
    tariffs: Mapping[str, Tariff]  # for the simulation
    own_tariffs: Mapping[str, Tariff]  # for the record
    own_cache: bool  # the simulation is of the log's own cache, so what the log shows of that applies

    @property
    def priced_as(self) -> str:
        return ", ".join(dict.fromkeys(tariff.name for tariff in self.tariffs.values()))

    def recorded_cost(self, call: Recorded) -> float | None:
        """What the log says that it cost, or else its usage at its own model's prices."""
        return self.own_tariffs[call.model].cost(call.usage) if call.usd is None else call.usd

    @property
    def recorded_usd(self) -> float | None:
        costs = list(map(self.recorded_cost, self.log.paid_calls))
        return None if None in costs else sum(filter(None, costs))


def prepare(log: Log, given: Assumptions) -> PreparedLog:
    if log.total:
        log = with_total_spread(log, log.total, count)
    tariffs = _tariffs(log, given)
    # The user's prices ask what it might have cost. They are the record's only for a model with no others.
    own = {name: found if found.prices else tariffs[name] for name, found in _tariffs(log).items()}
    same_models = all(_bare(own[name].name) == _bare(tariff.name) for name, tariff in tariffs.items())
    same_rule = not (given.prices.cache or given.prices.cache_minimum or given.prices.cache_seconds)
    return PreparedLog(log, Sizes(log, count), Vocabulary(log), tariffs, own, same_models and same_rule)


def _tariffs(log: Log, given: Assumptions | None = None) -> dict[str, Tariff]:
    given = given or Assumptions()
    names = dict.fromkeys(call.model for call in (*log.calls, *log.side_calls))
    if log.prices and not given.price_as and given.prices == PriceOverrides():
        return {name: Tariff(name, log.prices) for name in names}
    tariffs = {name: Tariff(*find_logged_prices(given.price_as or name, given.prices)) for name in names}
    if given.price_as and not all(tariff.prices for tariff in tariffs.values()):
        raise BadInput(
            f"price_as: litellm's table lacks {given.price_as}: give prices.input and prices.output"
        )
    return tariffs


def _bare(name: str) -> str:
    return name.rpartition("/")[2]
