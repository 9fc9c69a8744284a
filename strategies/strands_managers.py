"""Strands Agents' two conversation managers, with their own defaults."""

from typing import ClassVar

from pydantic import NonNegativeInt, PositiveInt

from context_trials.harness.core.messages import Message, View
from context_trials.harness.core.settings import Share, settings
from context_trials.harness.core.strategy import Context
from context_trials.strategies.framework import Framework
from context_trials.strategies.threshold import threshold_tokens


@settings
class Strands(Framework):
    extra: ClassVar[str] = "strands"
    packages: ClassVar[tuple[str, ...]] = ("strands-agents",)

    trigger: Share = 1.0  # Strands waits for the provider to refuse a request


@settings
class StrandsSliding(Strands):
    """`SlidingWindowConversationManager`: it shortens old tool results, and then drops old messages."""

    stored_as = "StrandsSliding"
    keep_messages: PositiveInt | None = None  # its `window_size`. None: the library's default

    def due(self, view: View, ctx: Context) -> bool:
        """After each request it also holds the history to a number of messages, whatever their size."""
        return ctx.at_boundary or super().due(view, ctx)

    def run_library(self, view: View, ctx: Context) -> list[Message]:
        from context_trials.strategies import strands_adapter

        return strands_adapter.slide(view, ctx, threshold_tokens(self.trigger, view, ctx), self.keep_messages)


@settings
class StrandsSummary(Strands):
    """`SummarizingConversationManager`: a summary replaces the oldest part of the history."""

    stored_as = "StrandsSummary"
    keep_messages: NonNegativeInt | None = None  # its `preserve_recent_messages`. None: the library's default

    def run_library(self, view: View, ctx: Context) -> list[Message]:
        from context_trials.strategies import strands_adapter

        return strands_adapter.summarise(
            view, ctx, threshold_tokens(self.trigger, view, ctx), self.keep_messages
        )
