"""The base of the strategies that cut the view once it passes a threshold."""

from dataclasses import field
from itertools import groupby
from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from context_trials.harness.core.messages import Message, View
from context_trials.harness.core.settings import Share, only_with, settings
from context_trials.harness.core.strategy import Context, Strategy

TARGET = 0.5


@settings
class Threshold(Strategy):
    """Acts past `trigger` and cuts to `target`, both shares of the input budget.

    The gap between them cuts in batches, so the prefix stays stable between cuts, as a prompt cache needs.
    """

    version: ClassVar[int] = 2

    trigger: Share = 0.85
    target: Annotated[float, Field(ge=0, le=1)] = TARGET
    every: PositiveInt | None = None  # also act after this many turns without a cut
    at_steps: bool = field(default=False, metadata=only_with("at_steps"))  # also act at each new request

    def __post_init__(self) -> None:
        if self.target > self.trigger:
            raise ValueError(f"target ({self.target}) must not be above trigger ({self.trigger})")

    def due(self, view: View, ctx: Context) -> bool:
        return self.scheduled(ctx) or is_past(self.trigger, view, ctx, self.target)

    def scheduled(self, ctx: Context) -> bool:
        turns = ctx.turns_since_reduction
        return (self.at_steps and ctx.at_boundary) or bool(self.every and turns and not turns % self.every)

    def target_tokens(self, view: View, ctx: Context) -> float:
        return threshold_tokens(self.target, view, ctx, self.target)


def threshold_tokens(share: float, view: View, ctx: Context, target: float = TARGET) -> float:
    """A share of the input budget, raised where the fixed prompt would leave too little to cut.

    The room is the budget less the fixed prompt. The target rises until it leaves history half its share of
    the room. A trigger rises by as much, which keeps the gap, but never past its own share of the room.
    """
    fixed = min(ctx.count(view.fixed), ctx.budget)
    room, target = ctx.budget - fixed, min(target, share)
    rise = max(0, fixed + target / 2 * room - target * ctx.budget)
    return min(share * ctx.budget + rise, fixed + share * room)


def is_past(trigger: float, view: View, ctx: Context, target: float = TARGET) -> bool:
    size = ctx.count(view)
    # The first test is the quick one, and settles most turns.
    return size > trigger * ctx.budget and size > threshold_tokens(trigger, view, ctx, target)


def recent_start(view: View, turns: int) -> int:
    """The place in `view.blocks` of the oldest of the newest `turns` turns."""
    starts = [i for i, block in enumerate(view.blocks) if block[0].role == "assistant"]
    return starts[-turns:][0] if turns and starts else len(view.blocks)


def drop_oldest(view: View, ctx: Context, tokens: float, before: int) -> View:
    """Drop whole turns from among the first `before` blocks, oldest first, until the view is within `tokens`.

    A request and its reminders go with the last of its turns that can go. Pinned blocks stay, in order.
    """
    blocks, size = view.blocks, ctx.count(view)
    can_go = {place for place, block in enumerate(blocks[:before]) if not view.is_pinned(block)}
    dropped: set[int] = set()
    for request, turns in _exchanges(view, ctx):
        if size <= tokens:
            break
        for place in turns:
            if place in can_go and size > tokens:
                dropped.add(place)
                size -= ctx.count(*blocks[place])
        left = (blocks[place] for place in turns if place not in dropped)
        if not any(block[0].role == "assistant" and not view.is_pinned(block) for block in left):
            dropped.update(can_go.intersection(request))
            size -= sum(ctx.count(*blocks[place]) for place in can_go.intersection(request))
    first = next(place for place in range(len(blocks)) if place not in dropped)
    if blocks[first][0].role != "user":  # a view must open with a user message
        dropped.remove(max(place for place in range(first) if blocks[place][0].role == "user"))
    return view.with_blocks(block for place, block in enumerate(blocks) if place not in dropped)


def _exchanges(view: View, ctx: Context) -> list[tuple[list[int], list[int]]]:
    """For each request, the places in `view.blocks` of it and its reminders, and of all up to the next."""
    exchanges: list[tuple[list[int], list[int]]] = [([], [])]
    requests = [_request_of(block[0], ctx) for block in view.blocks]
    for request, places in groupby(range(len(requests)), requests.__getitem__):
        if request is None:
            exchanges[-1][1].extend(places)
        else:
            exchanges.append((list(places), []))
    return exchanges


def _request_of(message: Message, ctx: Context) -> int | None:
    """Where the user messages that this one came with begin. None for reminders in the middle of the work."""
    if message.role != "user" or message.source is None:
        return None
    transcript, start, end = ctx.transcript, message.source, message.source + 1
    while start and transcript[start - 1].role == "user":
        start -= 1
    while end < len(transcript) and transcript[end].role == "user":
        end += 1
    follows_result = start > 0 and transcript[start - 1].role == "tool"
    if follows_result and not any(start <= source < end for source in ctx.requests):
        return None
    return start
