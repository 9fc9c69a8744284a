"""A notes file that the agent keeps outside its context. The bet: it knows what will matter."""

from dataclasses import replace

from context_trials.harness.core.settings import settings
from context_trials.harness.core.strategy import Context, Setup, Strategy
from context_trials.harness.core.tool import Tool, schema
from context_trials.strategies.prompts import prompt_field


@settings
class Notes(Strategy):
    """It cuts nothing. The file is no part of the workspace, so it reaches no check and no patch."""

    stored_as = "Notes"
    note: str = prompt_field("notes", "note")

    def open(self, setup: Setup, ctx: Context) -> Setup:
        if not setup.callable:
            return setup
        tools = (
            Tool("write_note", "Add a line to your notes file.", _write, schema(text="string")),
            Tool("read_notes", "Show your notes file.", _read),
        )
        return replace(setup, tools=(*setup.tools, *tools), notes=(*setup.notes, self.note))


def _write(ctx: Context, text: str) -> str:
    ctx.store["notes"] = f"{ctx.store.get('notes', '')}{text}\n"
    return "Noted."


def _read(ctx: Context) -> str:
    return ctx.store.get("notes", "The file is empty.")
