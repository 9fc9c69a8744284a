"""Bring a prompt to its length: cut filler to a number of tokens, and plant sentences in it at depths."""

import math
import random
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.messages import Message, View
from context_trials.harness.core.settings import fingerprint, settings
from context_trials.harness.core.task import Subject, Suite

ATTEMPTS = 4
BLOCK = 3000  # characters that are counted at a time. Prompts that share a block count it once
OPENING = 200_000  # characters, among which a seed picks where to start
DRIFT = 0.015  # how far a crowded text may push a planted sentence from its depth
# The space before a sentence, or before a line of code.
_BREAK = re.compile(r"(?<=[.?!])(?<!e\.g\.)(?<!i\.e\.) (?![a-z])|(?<=[。\uff01\uff1f])(?!\n)|\n+")
_WORD = re.compile(r"[A-Za-z0-9']{1,14}|\S")
_SPACE = re.compile(r"(?<=\S)\s")


def _thousands(value: Any) -> Any:
    """8k is 8,000 and 1M is 1,000,000."""
    text = str(value).lower()
    factor = {"k": 10**3, "m": 10**6}.get(text[-1:])
    return float(text[:-1]) * factor if factor and text[:-1].replace(".", "", 1).isdigit() else value


Length = Annotated[int, BeforeValidator(_thousands), Field(gt=0, le=10_000_000)]


@settings
class LengthSuite(Suite):
    """Task n is the same at every length and every `count`, but for its filler."""

    length: Length = 2000  # of the whole request, in the model's tokens
    seed: int = 0
    count: Annotated[int, Field(gt=0, le=10_000)] = 20

    @property
    def tasks_to_build(self) -> int:
        """A long prompt takes a while to build, so those past `limit` are skipped."""
        return self.count if self.ids else min(self.count, self.limit or self.count)


@settings
class DepthSuite(LengthSuite):
    depth: Annotated[float, Field(ge=0, le=1)] | None = None  # None: the tasks take `depths` in turn
    depths: Annotated[int, Field(ge=2, le=101)] = 5  # evenly spaced, from 0 to 1

    def depth_of(self, number: int) -> float:
        return round(number % self.depths / (self.depths - 1), 2) if self.depth is None else self.depth


def difficulty(suite: Suite, **replaced: object) -> str:
    """A hash of what must stay the same along a curve. The report joins only lengths that share it."""
    free = ("name", "limit", "ids", "input_budget", "count", "families", "length", "depth")
    fixed = {field.name: getattr(suite, field.name) for field in fields(suite)} | replaced
    kept = {key: value for key, value in fixed.items() if key not in free and value is not None}
    return "d" + fingerprint(kept)[:7]


def request_size(subject: Subject, system: str, prompt: str) -> int:
    return subject.count_view(View(system, (Message("user", prompt),)))


def fit(length: int, build: Callable[[int], str], size: Callable[[str], int]) -> str:
    """The text with which a request has `length` tokens.

    `build(tokens)` adds up the counts of parts, which a tokenizer may count otherwise once they are joined.
    So the whole request is measured by `size(text)`, and the text is built again if it is off.
    """
    room, tried = length - size(""), []
    for _ in range(ATTEMPTS):
        text = build(max(room, 0))
        error = size(text) - length
        tried.append((abs(error), text))
        if abs(error) <= max(2, length // 300):
            break
        room -= error
    miss, text = min(tried)
    if miss > max(10, length // 100):
        raise BadInput(f"tasks.length={length} cannot be met: the nearest request has {size(text)} tokens")
    return text


@dataclass(frozen=True)
class Planted:
    text: str
    depth: float  # the share of the other tokens that come before it
    exact: bool = True  # False: it only keeps its place in the order


class Haystack:
    """A text that starts again when it runs out."""

    def __init__(self, text: str, count: Callable[[str], int]) -> None:
        self.text, self.count = text, count
        self._counts: dict[str, int] = {}

    def from_random_start(self, rng: random.Random) -> "Haystack":
        start = self._next_break(rng.randrange(min(len(self.text), OPENING))) % len(self.text)
        return Haystack(self.text[start:] + self.text[:start], self.count)

    def shuffled(self, tokens: int, rng: random.Random) -> "Haystack":
        """The sentences of the first `tokens` in a random order, so that only coherence is lost."""
        end = self._next_break(self._reach(0, tokens)[0])
        text = self._slice(0, end)
        cuts = sorted({0, end, *(found.start() for found in _BREAK.finditer(text))})
        sentences = [text[start:stop] for start, stop in pairwise(cuts)]
        rng.shuffle(sentences)
        return Haystack("".join(sentences) + self._slice(end, end + len(self.text)), self.count)

    def plant(self, tokens: int, items: Sequence[Planted], clean: Callable[[str], str] = str) -> str:
        """A text of `tokens`. Each item follows a sentence, which is cut short if the depth asks for it.

        `clean` is applied to each stretch of filler.
        """
        items = sorted(items, key=lambda item: item.depth)
        sizes = [self.count(f" {item.text}") for item in items]
        parts: list[str] = []
        used = place = 0
        for item, size, start in zip(items, sizes, _starts(tokens, items, sizes), strict=True):
            room = start - used
            filler, spent, following = self._take(place, room)
            # In a short text, stopping before one long word moves the item further than taking it does.
            if (short := room - spent) > DRIFT * tokens:
                filler, spent, following = self._take(place, room + short - 1)
            place = following
            parts += [clean(filler), "\n" if self._slice(place, place + 1) == "\n" else " ", item.text]
            used += spent + size
        parts.append(clean(self._take(place, tokens - used)[0]))
        return "".join(parts).lstrip()

    def _take(self, start: int, tokens: int) -> tuple[str, int, int]:
        """At most `tokens` from `start`, how many they are, and where the next whole sentence begins."""
        end, spent = self._reach(start, tokens - 1)
        if end == start:
            return "", 0, start
        text, following = self._slice(start, end), self._next_break(end)
        closed = following == end or text.endswith((".", "?", "!"))
        return text if closed else text.rstrip(",;:(- ") + ".", spent + (not closed), following

    def _reach(self, start: int, tokens: int) -> tuple[int, int]:
        """The end of the last word within `tokens` of `start`, and the tokens up to there."""
        spent = 0
        while True:
            # Blocks end at the same places wherever they start, and before a space, as tokens do.
            mark = (start // BLOCK + 1) * BLOCK
            space = _SPACE.search(self._slice(mark, mark + 100))
            block = self._slice(start, mark + (space.start() if space else 0))
            if block not in self._counts:
                self._counts[block] = max(self.count(block), 1)
            if spent + self._counts[block] > tokens:
                break
            start, spent = start + len(block), spent + self._counts[block]
        ends = [word.end() for word in _WORD.finditer(block)]
        if not (words := bisect_right(ends, tokens - spent, key=lambda end: self.count(block[:end]))):
            return start, spent
        return start + ends[words - 1], spent + self.count(block[: ends[words - 1]])

    def _next_break(self, place: int) -> int:
        before = min(place, 4)
        found = _BREAK.search(self._slice(place - before, place + BLOCK), before)
        return place + (found.start() - before if found else 0)

    def _slice(self, start: int, end: int) -> str:
        offset = start % len(self.text)
        passes = math.ceil((offset + end - start) / len(self.text))
        if passes <= 1:
            return self.text[offset : offset + end - start]
        rest = end - start - (len(self.text) - offset) - (passes - 2) * len(self.text)
        return self.text[offset:] + self.text * (passes - 2) + self.text[:rest]


def _starts(tokens: int, items: Sequence[Planted], sizes: Sequence[int]) -> list[int]:
    """Where each item starts. Between two exact items, the filler is shared out by depth."""
    starts: list[int] = []
    end, depth, waiting = 0.0, 0.0, []
    for item, size in [*zip(items, sizes, strict=True), (Planted("", 1.0), 0)]:
        if not item.exact:
            waiting.append((item.depth, size))
            continue
        start = item.depth * (tokens - size)
        free = start - end - sum(other for _, other in waiting)
        if free < -DRIFT * tokens or sum(sizes) > tokens:
            raise BadInput(
                f"tasks.length is too short: it leaves {tokens} tokens for the text, "
                f"where {sum(sizes)} tokens of planted sentences cannot stand at their depths"
            )
        for other_depth, other in waiting:
            starts.append(round(end + max(free, 0) * (other_depth - depth) / (item.depth - depth or 1)))
            end += other
        starts.append(round(start))
        end, depth, waiting = max(start, end) + size, item.depth, []
    return starts[:-1]
