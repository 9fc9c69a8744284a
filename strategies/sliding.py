"""Drop the oldest whole turns. The bet: old turns no longer matter."""

from context_trials.harness.core.messages import View
from context_trials.harness.core.settings import settings
from context_trials.harness.core.strategy import Context
from context_trials.strategies.threshold import Threshold, drop_oldest


@settings
class Sliding(Threshold):
    def reduce(self, view: View, ctx: Context) -> View:
        # The last block is the request or the results that the model is about to answer.
        return drop_oldest(view, ctx, self.target_tokens(view, ctx), before=len(view.blocks) - 1)
