"""LangChain's two middlewares for a long history, with their own defaults."""

from typing import ClassVar

from pydantic import NonNegativeInt, PositiveInt

from context_trials.harness.core.messages import Message, View
from context_trials.harness.core.settings import settings
from context_trials.harness.core.strategy import Context
from context_trials.strategies.framework import Framework


@settings
class LangChain(Framework):
    extra: ClassVar[str] = "langchain"
    packages: ClassVar[tuple[str, ...]] = ("langchain", "langchain-core")


@settings
class LangChainSummary(LangChain):
    """`SummarizationMiddleware`: a summary replaces all but the newest messages."""

    stored_as = "LangChainSummary"
    keep_messages: PositiveInt | None = None  # None: the library's default

    def run_library(self, view: View, ctx: Context) -> list[Message]:
        from context_trials.strategies import langchain_adapter

        return langchain_adapter.summarise(view.messages, ctx, self.keep_messages)


@settings
class LangChainClear(LangChain):
    """`ContextEditingMiddleware` with `ClearToolUsesEdit`: all but the newest tool results are cleared."""

    stored_as = "LangChainClear"
    keep_results: NonNegativeInt | None = None  # None: the library's default

    def due(self, view: View, ctx: Context) -> bool:
        """The library edits a copy for each request, so its own history stays past the trigger for good."""
        from context_trials.strategies import langchain_adapter

        return super().due(view, ctx) or any(map(langchain_adapter.is_cleared, view.messages))

    def run_library(self, view: View, ctx: Context) -> list[Message]:
        from context_trials.strategies import langchain_adapter

        return langchain_adapter.clear(view.messages, ctx, self.keep_results)
