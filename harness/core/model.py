"""The interface that every model implements, and the one token counter of a study."""

from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from context_trials.harness.core.messages import Message, ToolSpec, View
from context_trials.harness.core.pricing import Prices, Usage
from context_trials.harness.core.settings import CONTENT_ONLY, digest


@dataclass(frozen=True)
class ModelInfo:
    """All that the loop knows of a model. It is stored with the run, so a replay needs no model."""

    stored_as = "ModelInfo"
    name: str
    hash: str  # of every setting that can change a reply
    context_limit: int
    max_output_tokens: int
    prices: Prices | None = None
    min_prompt_share: float = 0.0  # a provider that reports less of a prompt than this has dropped some
    # Our tokenizer is not the provider's, so its usage corrects our counts.
    estimated_counts: bool = field(default=False, metadata=CONTENT_ONLY)
    # A signed thinking block is refused once anything before it is edited.
    thinking_bound: bool = field(default=True, metadata=CONTENT_ONLY)
    # What we expect the provider to do with thinking from before the current request.
    keeps_old_thinking: bool = field(default=True, metadata=CONTENT_ONLY)
    # A hash of the address that the environment names, if it names one.
    server: str = field(default="", metadata=CONTENT_ONLY)
    # The cuts that its provider can make, by the names of the strategies that ask for them.
    features: tuple[str, ...] = field(default=(), metadata=CONTENT_ONLY)


@dataclass(frozen=True)
class Reply:
    message: Message
    usage: Usage = field(default_factory=Usage)
    cut_off: bool = False  # it stopped at the output limit
    seconds: float = 0.0
    raw_usage: Mapping[str, Any] = field(default_factory=dict)
    refused: bool = False  # the model declined, or the provider's filter stopped the reply
    cleared_results: int = 0  # how many of the oldest tool results the provider cleared before it answered
    compacted: tuple[Message, ...] = ()  # what the provider's compaction puts in place of the messages sent


class Model(Protocol):
    @property
    def one_at_a_time(self) -> bool:
        """Whether units must take turns, as they must to keep an in-process model's KV cache."""

    def prepare(self) -> ModelInfo:
        """Check keys and fetch weights, with no model call. Raises `BadInput`."""

    def count(self, part: Message | ToolSpec | str) -> int:
        """The tokens of a bare text, or of a message or tool with its framing."""

    def overhead(self, tools: bool) -> int:
        """The tokens that a request takes beyond its messages and tools."""

    def complete(self, view: View, seed: int) -> Reply:
        """Raises `Overflow`, `Rejected`, `ProviderError`, or `Halt` when no later call can work either."""


class Counter:
    """Counts each distinct part once. `known` may be a journal's, so that a replay needs no tokenizer."""

    def __init__(self, model: Model, known: MutableMapping[str, int] | None = None) -> None:
        self.model = model
        self.known = {} if known is None else known

    def __call__(self, *parts: View | Message | ToolSpec | str) -> int:
        return sum(self._view(part) if isinstance(part, View) else self._part(part) for part in parts)

    def each(self, view: View) -> list[int]:
        """The tokens of each of `view.parts`."""
        known = self.known
        return [known.get(part.digest) or self._part(part) for part in view.parts]

    def _view(self, view: View) -> int:
        key = "overhead with tools" if view.tools else "overhead"
        if key not in self.known:
            self.known[key] = self.model.overhead(bool(view.tools))
        return self.known[key] + sum(self.each(view))

    def _part(self, part: Message | ToolSpec | str) -> int:
        key = digest(part) if isinstance(part, str) else part.digest
        if key not in self.known:
            self.known[key] = self.model.count(part)
        return self.known[key]
