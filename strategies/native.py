"""Leave it to the outside agent. The bet: its makers have tuned its compaction to its own prompts."""

from context_trials.harness.core.settings import settings
from context_trials.harness.core.strategy import AgentCompaction


@settings
class Native(AgentCompaction):
    """The harness knows it by its base class."""

    stored_as = "Native"
