"""Review each change before its step ends. The bet: a fresh context sees what the builder cannot."""

import re
from functools import partial
from typing import ClassVar

from pydantic import PositiveInt

from context_trials.harness.core.messages import Message
from context_trials.harness.core.settings import Share, settings
from context_trials.harness.core.strategy import Context, Strategy
from context_trials.harness.core.tool import cap
from context_trials.strategies.prompts import fill, prompt_field

# The word as a sentence of its own, so not in "NOT APPROVED" or "Approved orders are lost".
_APPROVAL = re.compile(r"(?:^|[.:!] )[ *#`]*approved[*`]*(?:[.!]|\s*$)", re.IGNORECASE | re.MULTILINE)


@settings
class Validator(Strategy):
    """The reviewer has the task's tools on a copy of the workspace, so it can test but cannot repair."""

    stored_as = "Validator"
    own_loop_only: ClassVar[str] = "reads the workspace, and sends the agent back to work before a step ends"

    fresh: bool = True  # False is the control: the builder reviews its change in its own context
    rounds: PositiveInt = 1  # the most reviews in one step
    share: Share = 0.25  # of the input budget: the most that the diff may take
    criteria: str = prompt_field("validator", "criteria")  # what to look for, the same in both arms
    prompt: str = prompt_field("validator", "prompt")  # with {request}, {reply}, {diff} and {criteria}
    self_prompt: str = prompt_field("validator", "self_prompt")  # with {diff} and {criteria}
    feedback: str = prompt_field("validator", "feedback")  # with {review}

    def before_step_ends(self, reply: Message, attempt: int, ctx: Context) -> str:
        setup = ctx.task_setup
        if attempt > self.rounds or setup.git is None or not setup.callable:
            return ""
        ctx.acted("review")
        diff = self._shortened(setup.git.diff(), ctx) or "No file was changed."
        slots = {"request": ctx.request.content, "reply": reply.content, "diff": diff}
        if not self.fresh:
            return fill(self.self_prompt, criteria=self.criteria, **slots)
        request = fill(self.prompt, criteria=self.criteria, **slots)
        review = setup.git.in_copy(partial(ctx.spawn, request, setup))
        if review.error or not review.text.strip():
            ctx.note("the reviewer gave no verdict, so the change stands")
            return ""
        return "" if _APPROVAL.search(review.text) else fill(self.feedback, review=review.text)

    def _shortened(self, diff: str, ctx: Context) -> str:
        tokens, room = ctx.count(diff), self.share * ctx.budget
        return diff if tokens <= room else cap(diff, int(len(diff) * room / tokens))
