"""The most that one request can be billed, and the reservation that covers each try of it."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from context_trials.harness.core.budget import Account
from context_trials.harness.core.errors import Halt, Stop
from context_trials.harness.core.messages import View
from context_trials.harness.core.model import Reply
from context_trials.harness.core.pricing import HOUR_WRITE_PREMIUM, SEARCH_USD, Prices

# Tokens that a provider adds in writing a request its own way. Claude's text on tool use is the longest.
REQUEST_FRAMING, TOOL_USE_FRAMING, PART_FRAMING = 200, 1000, 32
IMAGE_TOKENS = 50_000  # the dearest is a large image on gpt-4o-mini, at 48,169
IMAGES = ("image", "image_url", "input_image")
# Content whose size in the request says nothing of its tokens.
UNSIZED = ("document", "file", "input_file", "input_audio", "item_reference", "container_upload")
SERVER_TOOLS = ("web_", "code_", "file_search", "mcp")  # how the types of tools that a provider runs begin
ASSUMED_SEARCHES = 20  # in one request that sets no limit on them


@dataclass(frozen=True)
class WorstCase:
    """No tokenizer makes more tokens than bytes, so a prompt's bytes bound it whoever counts."""

    input: int
    output: int
    context_limit: int  # the provider's own, past which it refuses a prompt
    passes: int = 1  # a provider that compacts bills the summary and the answer apart
    hour_writes: bool = False
    searches: int = 0

    @classmethod
    def of_view(cls, view: View, output: int, context_limit: int) -> "WorstCase":
        size = REQUEST_FRAMING + PART_FRAMING * len(view.parts) + _bytes(view.system)
        if view.tools:
            size += TOOL_USE_FRAMING + sum(_bytes(repr(tool.schema)) for tool in view.tools)
        for message in view.messages:
            size += _bytes(message.text) + PART_FRAMING * len(message.calls)
            size += max(message.thinking_tokens, _bytes(repr(message.thinking)))
        return cls(size, output, context_limit)

    @classmethod
    def of_request(cls, body: Mapping[str, Any], most_output: int, context_limit: int) -> "WorstCase":
        """For a request in any protocol. `most_output` is all that the model can write."""
        size = REQUEST_FRAMING + (TOOL_USE_FRAMING if body.get("tools") else 0)
        hour_writes = False
        pending: list[Any] = [body]
        while pending:
            value = pending.pop()
            if isinstance(value, Mapping):
                hour_writes |= value.get("ttl") == "1h"
                if value.get("type") in IMAGES:
                    size += IMAGE_TOKENS
                    pending.append(value.get("cache_control"))
                elif value.get("type") in UNSIZED:
                    size += context_limit
                    pending.append(value.get("cache_control"))
                else:
                    pending += [*value, *value.values()]
            elif isinstance(value, list | tuple):
                pending += value
            else:
                size += _bytes(str(value)) + 3  # with its quotes and comma
        if server_tools := _server_tools(body):  # their results join the prompt
            size += context_limit
        searches = sum(_most_uses(tool) for tool in server_tools if tool["type"].startswith("web_search"))
        limits = (body.get(key) for key in ("max_tokens", "max_completion_tokens", "max_output_tokens"))
        output = max((limit for limit in limits if isinstance(limit, int) and limit > 0), default=most_output)
        choices = body.get("n")
        if isinstance(choices, int) and choices > 1:
            output *= choices
        compacts = bool(body.get("compaction")) or "compact" in str(body.get("context_management"))
        return cls(size, output, context_limit, 2 if compacts else 1, hour_writes, searches)

    def usd(self, prices: Prices, input_tokens: int | None = None) -> float:
        """With every token at the dearest rate that it could get."""
        tokens = (input_tokens or self.input) + (self.passes - 1) * self.output
        tokens = min(tokens, self.context_limit)
        tiers = [prices.rates, *(rates for above, rates in prices.later_tiers or () if tokens > above)]
        if prices.long_rates and tokens > (prices.long_above or 0):
            tiers.append(prices.long_rates)
        costs = []
        for rates in tiers:
            hour_write = HOUR_WRITE_PREMIUM * rates.input if self.hour_writes else 0
            dearest = max(rates.input, rates.cache_read, rates.cache_write, hour_write)
            costs.append(tokens * dearest + self.output * rates.output)
        return self.passes * max(costs) / 1e6 + self.searches * SEARCH_USD


class Reservation:
    """One call's hold on the budget, from its first try until its payment is recorded."""

    def __init__(self, account: Account, prices: Prices | None) -> None:
        self._account, self._prices = account, prices
        self._open: str | None = None

    def send(self, send: Callable[[], Reply], worst_case: Callable[[], WorstCase]) -> Reply:
        self.settle(None)  # a model that asks twice for one reply is billed twice
        name, most_usd, window_usd = uuid.uuid4().hex[:16], 0.0, 0.0
        if self._prices:
            worst = worst_case()
            most_usd, window_usd = worst.usd(self._prices), worst.usd(self._prices, worst.context_limit)
        self._account.reserve(name, most_usd, window_usd)
        self._open = name if most_usd else None
        token = _current.set(None)  # a model that wraps another must not wait for its own reservation
        try:
            return send()
        except BaseException as error:
            refused = isinstance(error, Halt) or (isinstance(error, Stop) and not error.may_be_billed)
            self.settle(0.0 if refused else None)
            raise
        finally:
            _current.reset(token)

    def settle(self, paid_usd: float | None) -> None:
        name, self._open = self._open, None
        if name:
            self._account.settle(name, paid_usd)


# A model retries inside `complete`, whose signature is public, so the reservation reaches it this way.
_current: ContextVar[Reservation | None] = ContextVar("reservation", default=None)


@contextmanager
def reserving(account: Account, prices: Prices | None) -> Iterator[Reservation]:
    """In this block `send_reserved` draws on `account`. A reply that is not settled counts as unanswered."""
    reservation = Reservation(account, prices)
    token = _current.set(reservation)
    try:
        yield reservation
    finally:
        _current.reset(token)
        reservation.settle(None)


def send_reserved(send: Callable[[], Reply], worst_case: Callable[[], WorstCase]) -> Reply:
    """Make one try of a call, once the budget has room for it."""
    reservation = _current.get()
    return reservation.send(send, worst_case) if reservation else send()


def _server_tools(body: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    tools = [tool for tool in body.get("tools") or () if isinstance(tool, Mapping)]
    if "web_search_options" in body:
        tools.append({"type": "web_search"})
    return [tool for tool in tools if str(tool.get("type")).startswith(SERVER_TOOLS)]


def _most_uses(tool: Mapping[str, Any]) -> int:
    limit = tool.get("max_uses")
    return limit if isinstance(limit, int) and limit > 0 else ASSUMED_SEARCHES


def _bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
