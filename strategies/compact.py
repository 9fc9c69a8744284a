"""Summarise older history, without knowing what comes next. The bet: a summary is good enough."""

from dataclasses import field

from context_trials.harness.core.messages import View
from context_trials.harness.core.settings import only_with, settings
from context_trials.harness.core.strategy import Context
from context_trials.strategies.prompts import prompt_field
from context_trials.strategies.summariser import Summariser, request_place


@settings
class Compact(Summariser):
    """The summary and the recent turns replace the history. Each summary sees the one before."""

    system: str = prompt_field("compact", "system")
    prompt: str = prompt_field("compact", "prompt")
    wrapper: str = prompt_field("compact", "wrapper")
    fields: bool = field(default=False, metadata=only_with("fields"))  # fixed fields in place of prose
    fields_prompt: str = prompt_field("compact", "fields_prompt", used_with="fields")

    @property
    def active_prompt(self) -> str:
        return self.fields_prompt if self.fields else self.prompt

    def reduce(self, view: View, ctx: Context) -> View:
        cut = self._first_recent(view, ctx)
        older, recent = view.blocks[:cut], view.blocks[cut:]
        if not self.worth_replacing(older, view, ctx):
            return view
        summary = self.write(older, view, ctx, "summary")
        if not summary:
            return view
        return view.with_blocks([(summary,), *filter(view.is_pinned, older), *recent])

    def _first_recent(self, view: View, ctx: Context) -> int:
        """Recent turns stay while they fit the target. The newest stays if it fits the window at all."""
        blocks, target = view.blocks, self.target_tokens(view, ctx)
        size = ctx.count(view.fixed) + self.allowance(ctx)
        cut = len(blocks)
        while cut > 0:
            if not view.is_pinned(block := blocks[cut - 1]):
                size += ctx.count(*block)
                if size > (ctx.budget if cut == len(blocks) else target):
                    break
            cut -= 1
        # The end of an earlier step makes no sense without its request, so it is summarised with it.
        request = request_place(view, ctx)
        while cut < request and blocks[cut][0].role == "assistant":
            cut += 1
        return cut
