"""The provider makes the cut, with a feature of its own API. The bet: a model's maker knows best."""

from dataclasses import replace
from typing import ClassVar

from pydantic import NonNegativeInt, PositiveInt

from context_trials.harness.core.errors import StrategyError
from context_trials.harness.core.messages import Message, ProviderEdit, View
from context_trials.harness.core.model import ModelInfo
from context_trials.harness.core.settings import Share, settings
from context_trials.harness.core.strategy import Context, Setup, Strategy
from context_trials.strategies.threshold import is_past, threshold_tokens

MIN_SHARE = 0.1  # of the input budget. Less history than this is not worth a call while the view fits


@settings
class ProviderSide(Strategy):
    version: ClassVar[int] = 2
    own_loop_only: ClassVar[str] = "adds fields to the request, and must read the provider's answer to them"
    feature: ClassVar[str]  # among `ModelInfo.features`
    needs: ClassVar[str]

    trigger: Share = 0.85

    def why_unavailable(self, model: ModelInfo | None) -> str:
        return "" if model and self.feature in model.features else f"it needs {self.needs}"


@settings
class AnthropicClear(ProviderSide):
    """Context editing: every request holds the whole history, and the server clears old tool results."""

    stored_as = "AnthropicClear"
    feature: ClassVar[str] = "anthropic-clear"
    needs: ClassVar[str] = "an anthropic/ model with context editing, which is Claude 4 or later"

    keep_results: NonNegativeInt = 3  # Anthropic's default

    def open(self, setup: Setup, ctx: Context) -> Setup:
        edit = ProviderEdit(
            "clear", int(threshold_tokens(self.trigger, setup.view(), ctx)), self.keep_results
        )
        return replace(setup, provider_edit=edit)


@settings
class ProviderCompact(ProviderSide):
    """The provider compacts all but the newest turn or request, when we ask it to."""

    keeps_requests: ClassVar[bool]  # the provider returns the user's messages as they were

    attempts: PositiveInt = 3

    def due(self, view: View, ctx: Context) -> bool:
        return is_past(self.trigger, view, ctx)

    def reduce(self, view: View, ctx: Context) -> View:
        cut = len(view.blocks) - 1
        while cut and ctx.count(view.with_blocks(view.blocks[:cut])) > ctx.budget:
            cut -= 1
        older, recent = view.with_blocks(view.blocks[:cut]), view.with_blocks(view.blocks[cut:])
        replaced = ctx.count(*(message for message in older.messages if self._is_replaced(message, view)))
        if replaced <= (0 if ctx.count(view) > ctx.budget else MIN_SHARE * ctx.budget):
            return view
        compacted = self._compact(older, ctx)
        lost = [m for block in filter(view.is_pinned, older.blocks) for m in block if m not in compacted]
        reduced = replace(view, messages=(*compacted, *lost, *recent.messages))
        if ctx.count(reduced) >= ctx.count(view):
            ctx.note("the provider's compaction was no shorter than the history, which was kept")
            return view
        return reduced

    def _is_replaced(self, message: Message, view: View) -> bool:
        if message.role == "user":
            return not (self.keeps_requests or message.source is None or message.source in view.pinned)
        return True

    def _compact(self, older: View, ctx: Context) -> list[Message]:
        for _ in range(self.attempts):
            reply = ctx.ask(replace(older, provider_edit=ProviderEdit("compact")), "compaction")
            if reply.compacted:
                return _with_sources(reply.compacted, older)
            ctx.note("the provider returned no compaction")
        raise StrategyError(f"the provider returned no compaction in {self.attempts} attempts")


@settings
class AnthropicCompact(ProviderCompact):
    stored_as = "AnthropicCompact"
    feature: ClassVar[str] = "anthropic-compact"
    needs: ClassVar[str] = "an anthropic/ model with compaction on demand, such as claude-haiku-5-5"
    keeps_requests: ClassVar[bool] = False


@settings
class OpenAICompact(ProviderCompact):
    stored_as = "OpenAICompact"
    feature: ClassVar[str] = "openai-compact"
    needs: ClassVar[str] = "an openai/ model on the Responses API, such as gpt-6-luna"
    keeps_requests: ClassVar[bool] = True


def _with_sources(compacted: tuple[Message, ...], older: View) -> list[Message]:
    """A request that came back unchanged is the one that was sent. Of two alike, it is the later."""
    unmatched, found = list(older.messages), []
    for message in reversed(compacted):
        same = next((sent for sent in reversed(unmatched) if sent.digest == message.digest), None)
        if same:
            unmatched.remove(same)
        found.append(same or message)
    return found[::-1]
