"""A searchable copy of the original history. The bet: what a cut lost can be looked up."""

from dataclasses import replace

from context_trials.harness.core.settings import Share, settings
from context_trials.harness.core.strategy import Context, Setup, Strategy
from context_trials.harness.core.tool import Tool, cap, schema
from context_trials.harness.core.workspace_tools import matching_lines
from context_trials.strategies.prompts import prompt_field
from context_trials.strategies.summariser import as_text

NAME = "search_history"


@settings
class History(Strategy):
    """It cuts nothing, so stack it with a strategy that does."""

    stored_as = "History"
    page: Share = 0.1  # of the input budget: the most that one search returns
    note: str = prompt_field("history", "note")

    def open(self, setup: Setup, ctx: Context) -> Setup:
        if not setup.callable:
            return setup
        description = "Find the lines of this whole conversation that match a regular expression."
        tool = Tool(NAME, description, self._search, schema(pattern="string"))
        return replace(setup, tools=(*setup.tools, tool), notes=(*setup.notes, self.note))

    def _search(self, ctx: Context, pattern: str) -> str:
        # Searches and their results are left out, or each would find the ones before it.
        kept, searches = [], set[str]()
        for message in ctx.transcript:
            if message.role != "tool":
                searches = {call.id for call in message.calls if call.name == NAME}
                kept.append(replace(message, calls=tuple(c for c in message.calls if c.name != NAME)))
            elif message.call_id not in searches:
                kept.append(message)
        found = "\n".join(line for _, _, line in matching_lines(as_text([tuple(kept)]), pattern))
        chars = int(self.page * ctx.budget * len(found) / max(ctx.count(found), 1))
        return cap(found, max(chars, 400)) or "No match."
