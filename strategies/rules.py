"""Say a task's standing rules in conversation, where by default they stand in the system prompt."""

from dataclasses import replace

from context_trials.harness.core.settings import settings
from context_trials.harness.core.strategy import Context, Setup, Strategy
from context_trials.strategies.prompts import fill, prompt_field


@settings
class Rules(Strategy):
    """It cuts nothing, so stack it under a strategy that does."""

    stored_as = "Rules"
    pinned: bool = False  # the rules stay word for word. Otherwise they are history like any other
    wording: str = prompt_field("rules", "wording")  # with {rule}

    def open(self, setup: Setup, ctx: Context) -> Setup:
        if not setup.rules:
            return setup
        said = (*setup.opening, fill(self.wording, rule=" ".join(setup.rules)))
        return replace(setup, rules=(), opening=said, pin_opening=self.pinned)
