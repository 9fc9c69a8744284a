"""Token counts in the provider's units, learned from the usage that it reports during one episode.

Our tokenizer is not the provider's, and it cannot see hidden thinking. So a request is estimated as

    framing + scale * (our count of its text) + a little for each message + the thinking still held

Nothing but the episode's own replies goes into this, so a resumed or replayed episode cuts in the same
places, and arms agree until one of them acts.
"""

from collections.abc import MutableMapping
from dataclasses import replace
from typing import Any

from context_trials.harness.core.messages import Message, ToolSpec, View
from context_trials.harness.core.model import Counter, Model, Reply

# One short request cannot tell scale from framing. Until a second has been seen, assume a usual scale.
USUAL_SCALES = (1.0, 1.35)
USUAL_FRAMING = (-200, 800)  # tokens that a provider's own way of writing a request may add
POSSIBLE_SCALES = (0.5, 4.0)
POSSIBLE_PER_MESSAGE = (0, 100)  # tokens
FIRST_GUESS_WEIGHT = 200  # it counts as much as a measured growth of this many tokens
NOISE = 50  # tokens. A smaller error is no reason to doubt what we expect of a provider


class _Fit:
    """A least-squares fit to how requests grew, supposing that the provider holds this much thinking."""

    def __init__(self, holds_current: bool, holds_older: bool) -> None:
        self.holds_current, self.holds_older = holds_current, holds_older  # since the request, and before it
        self.scale, self.per_message, self.squared_error = 1.0, 0.0, 0.0
        self._last: tuple[int, int, int] | None = None
        # Sums of products of growth: x in our tokens, n in messages, y in the provider's tokens.
        self._xx = self._xn = self._xy = self._ny = self._yy = 0.0
        self._nn = 1.0  # as if one message had been seen to cost nothing

    def add(self, ours: int, messages: int, theirs: int) -> None:
        if self._last is None:
            scale = _clamp(theirs / ours, *USUAL_SCALES)
            scale = _clamp(scale, (theirs - USUAL_FRAMING[1]) / ours, (theirs - USUAL_FRAMING[0]) / ours)
            x, n, y = FIRST_GUESS_WEIGHT, 0, FIRST_GUESS_WEIGHT * scale
        else:
            x, n, y = ours - self._last[0], messages - self._last[1], theirs - self._last[2]
        self._last = ours, messages, theirs
        xx = self._xx = self._xx + x * x
        xn = self._xn = self._xn + x * n
        xy = self._xy = self._xy + x * y
        nn = self._nn = self._nn + n * n
        ny = self._ny = self._ny + n * y
        yy = self._yy = self._yy + y * y
        m = self.per_message = _clamp((xx * ny - xn * xy) / (xx * nn - xn * xn), *POSSIBLE_PER_MESSAGE)
        s = self.scale = _clamp((xy - m * xn) / xx, *POSSIBLE_SCALES)
        self.squared_error = yy - 2 * (s * xy + m * ny) + s * s * xx + 2 * s * m * xn + m * m * nn


class CalibratedCounter(Counter):
    def __init__(self, model: Model, known: MutableMapping[str, int], keeps_old_thinking: bool) -> None:
        super().__init__(model, known)
        self._ours = Counter(model, known)
        self._fits = [_Fit(True, keeps_old_thinking), _Fit(True, not keeps_old_thinking), _Fit(False, False)]
        self._fit = self._fits[0]
        self._framing, self._framing_has_tools = 0, False
        self._counted: tuple[View | None, int] = None, 0
        self._text_tokens: dict[str, int] = {}
        self._request = 0  # the place in its transcript of the request that is being answered

    def learn(self, view: View, reply: Reply) -> None:
        self._request = _current_request(view, otherwise=0)
        ours = self._ours(View("", (), view.tools)) + sum(map(self._text, view.prompt))
        thoughts = [message for message in view.messages if message.thinking_tokens]
        for fit in self._fits:
            thinking = sum(self._thinking(message, fit) for message in thoughts)
            fit.add(ours, len(view.prompt), reply.usage.input - thinking)
        expected, best = self._fits[0], min(self._fits, key=lambda fit: fit.squared_error)
        self._fit = best if best.squared_error + NOISE**2 < expected.squared_error / 2 else expected
        self._counted = None, 0
        self._framing, self._framing_has_tools = 0, bool(view.tools)
        self._framing = reply.usage.input - self(view)

    def state(self) -> dict[str, Any]:
        """All that it has learned, as JSON data."""
        return {
            "fits": [dict(vars(fit)) for fit in self._fits],
            "best": self._fits.index(self._fit),
            "framing": [self._framing, self._framing_has_tools],
            "request": self._request,
        }

    def restore(self, state: dict[str, Any]) -> None:
        for fit, learned in zip(self._fits, state["fits"], strict=True):
            vars(fit).update(learned)
        self._fit, self._request = self._fits[state["best"]], state["request"]
        self._framing, self._framing_has_tools = state["framing"]
        self._counted = None, 0

    def measured(self, reply: Reply) -> Message:
        """The reply's message, with the size of its thinking. That is whatever output we cannot see."""
        message = reply.message
        if not message.has_thinking:
            return message
        details = reply.raw_usage.get("completion_tokens_details") or {}
        visible = self._ours(message) - self._text(message)
        unexplained = reply.usage.output - round(self._text(message) * self._fit.scale)
        tokens = max(details.get("reasoning_tokens") or round(visible * self._fit.scale), unexplained)
        return replace(message, thinking_tokens=tokens)

    def each(self, view: View) -> list[int]:
        self._request = _current_request(view, otherwise=self._request)
        return [self._part(part) for part in view.parts]

    def _view(self, view: View) -> int:
        # Most framing explains the tools, so a request for a summary does not carry it.
        framing = self._framing if view.tools or not self._framing_has_tools else 0
        if view is not self._counted[0]:  # a turn asks for the size of one view several times
            self._counted = view, super()._view(view)
        return self._counted[1] + framing

    def _part(self, part: Message | ToolSpec | str) -> int:
        if not isinstance(part, Message):
            return round(self._ours(part) * self._fit.scale)
        tokens = round(
            (self._text_tokens.get(part.digest) or self._text(part)) * self._fit.scale + self._fit.per_message
        )
        return tokens + self._thinking(part, self._fit) if part.thinking_tokens else tokens

    def _text(self, message: Message) -> int:
        if message.digest not in self._text_tokens:
            bare = replace(message, thinking={}) if message.thinking else message
            self._text_tokens[message.digest] = self._ours(bare)
        return self._text_tokens[message.digest]

    def _thinking(self, message: Message, fit: _Fit) -> int:
        older = message.source is not None and message.source < self._request
        held = fit.holds_older if older else fit.holds_current
        return message.thinking_tokens if held and message.has_thinking else 0


def _current_request(view: View, otherwise: int) -> int:
    for message in reversed(view.messages):
        if message.role == "user" and message.source is not None:
            return message.source
    return otherwise


def _clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
