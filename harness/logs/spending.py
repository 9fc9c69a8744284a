"""Where a log's recorded cost went. The total is the record's, and only its division is our estimate."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from context_trials.harness.core.messages import Message
from context_trials.harness.core.pricing import Usage
from context_trials.harness.logs.cache import Calibration
from context_trials.harness.logs.log import Recorded
from context_trials.harness.logs.prepared import PreparedLog, Tariff

FIXED, REQUESTS, REPLIES = "fixed prompt", "requests and reminders", "replies"
SUMMARY = "the agent's summaries, and what it kept"
TOOL, MISS = "output of ", "cache miss: "
UNDIVIDED = "calls with no known price"


def spending(prepared: PreparedLog, calibration: Calibration) -> dict[str, float]:
    """Dollars by part. A token is charged to its part each time that it is sent.

    Where a call paid afresh for tokens that it could have read from the cache, the extra is a miss.
    """
    log, sizes = prepared.log, prepared.sizes
    spent: dict[str, float] = defaultdict(float)
    if prepared.recorded_usd is None:
        return spent
    for call in log.paid_calls if log.purpose else log.side_calls:
        spent[log.purpose or call.purpose] += prepared.recorded_cost(call) or 0
    if log.purpose:
        return spent
    known, tool_names = dict(sizes.known), dict[str | None, str]()
    history: list[tuple[str, str]] = []  # each message's digest, and the part that it counts as
    for turn, (call, step) in enumerate(zip(log.calls, sizes.steps, strict=True)):
        known |= sizes.resized.get(turn, {})
        if step.restart:
            history = []
        old = _tokens(history, known)
        added = [(message.digest, _part(message, tool_names)) for message in step.added]
        if step.restart:
            added[0] = added[0][0], SUMMARY
        new = _tokens(added, known)
        (old if turn else new)[FIXED] = max(0, sum(known[part.digest] for part in sizes.fixed))
        history += added
        if usd := not call.history_only and prepared.recorded_cost(call):
            cause = _cause(prepared, calibration, turn, old.total())
            shares = _divide(call, prepared.own_tariffs[call.model], old, new, cause)
            total = sum(shares.values())
            for part, share in shares.items():
                spent[part] += usd * share / total
    return {part: usd for part, usd in spent.items() if usd}


def _part(message: Message, tool_names: dict[str | None, str]) -> str:
    tool_names |= {call.id: call.name for call in message.calls}
    if message.role == "tool":
        return TOOL + tool_names[message.call_id]
    return REPLIES if message.role == "assistant" else REQUESTS


def _tokens(messages: list[tuple[str, str]], known: Mapping[str, int]) -> Counter[str]:
    tokens: Counter[str] = Counter()
    for digest, part in messages:
        tokens[part] += known[digest]
    return tokens


def _divide(
    call: Recorded, tariff: Tariff, old: Counter[str], new: Counter[str], cause: str
) -> dict[str, float]:
    """One call's cost at list prices. `old` tokens were in the request before, and could have been cached."""
    usage = call.usage
    if not usage or not usage.input or not tariff.cost(usage):
        return {UNDIVIDED: 1}
    input_usd = tariff.cost(replace(usage, output=0, searches=0, iterations=())) or 0
    read_rate = (tariff.cost(Usage(usage.input, usage.input)) or 0) / usage.input
    unread = usage.input - usage.cache_read
    premium = max(0.0, input_usd / unread - read_rate * usage.input / unread) if unread else 0.0
    shares: dict[str, float] = defaultdict(float)
    for part, tokens in (old + new).items():
        shares[part] = tokens * read_rate
    warm = max(0, usage.cache_read - old.total())  # at a warm start, which begins with the fixed prompt
    for part in sorted(new, key=lambda part: part != FIXED):
        shares[part] += max(0, new[part] - warm) * premium
        warm = max(0, warm - new[part])
    shares[MISS + cause] = max(0, old.total() - usage.cache_read) * premium
    shares[REPLIES] += (tariff.cost(usage) or 0) - input_usd
    return shares


def _cause(prepared: PreparedLog, calibration: Calibration, turn: int, reusable: int) -> str:
    call, before = prepared.log.calls[turn], prepared.log.calls[max(0, turn - 1)]
    if not call.shows_cache or not call.usage:
        return "the log has no cache counts"
    lost = call.usage.cache_read < reusable / 2
    step, earlier = prepared.sizes.steps[turn], prepared.sizes.steps[max(0, turn - 1)]
    causes = {
        "another model": call.model != before.model,
        "after the agent's compaction": step.restart,
        "a long pause": lost and calibration.expired(turn),
        "the date or folder changed": lost and call.system_state != before.system_state,
        "the agent edited its history": step.recorded < earlier.recorded,
        "no cause that the log shows": lost,
    }
    return next((cause for cause, holds in causes.items() if holds), "the cache lagged")
