"""The settings that every arm of a comparison is held to."""

from dataclasses import field
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from context_trials.harness.core.settings import INCIDENTAL, only_with, settings


@settings
class EpisodeSettings:
    stored_as = "Terms"
    system_prompt: str = ""
    seed: int = 0
    pin_first: NonNegativeInt = 0
    max_turns: PositiveInt = 100  # the lead's turns and its children's, together
    max_model_calls: PositiveInt | None = None  # summaries and briefs too. By default 4 * max_turns
    max_result_chars: Annotated[int, Field(ge=100)] = 30_000
    max_turn_chars: Annotated[int, Field(ge=100)] = 90_000
    episode_budget_usd: PositiveFloat | None = None
    share_prefix: bool = True
    seed_per_arm: bool = field(default=False, metadata=only_with("seed_per_arm"))
    probes: NonNegativeInt = field(default=0, metadata=INCIDENTAL)  # they change no episode
    probe_all: bool = field(default=False, metadata=INCIDENTAL)  # facts that are still in view too

    def __post_init__(self) -> None:
        if self.seed_per_arm and self.share_prefix:
            raise ValueError("arms with seeds of their own share nothing: set share_prefix=false")
        if self.probe_all and not self.probes:
            raise ValueError("probe_all needs probes=N, the number of questions to ask after each cut")

    @property
    def call_limit(self) -> int:
        return self.max_model_calls or 4 * self.max_turns
