"""Start a new thread from a brief written for the next goal. The bet: knowing the goal picks better."""

from functools import partial
from typing import ClassVar

from context_trials.harness.core.messages import View
from context_trials.harness.core.settings import settings
from context_trials.harness.core.strategy import Context
from context_trials.harness.core.tool import cap
from context_trials.strategies.prompts import prompt_field
from context_trials.strategies.summariser import Summariser, as_text, request_place
from context_trials.strategies.threshold import is_past


@settings
class Handoff(Summariser):
    """Nothing carries over but the brief and what is pinned.

    A step boundary is the better moment, since the goal is then known and no work is half done. So there
    it acts from `boundary_trigger`, ahead of `trigger`. `target` is not used: a new thread starts empty.
    """

    unused_settings: ClassVar[tuple[str, ...]] = ("target",)

    boundary_trigger: float = 0.7
    system: str = prompt_field("handoff", "system")
    prompt: str = prompt_field("handoff", "prompt")  # also has {goal}
    goal_prompt: str = prompt_field("handoff", "goal_prompt")  # has {request}
    wrapper: str = prompt_field("handoff", "wrapper")

    def __post_init__(self) -> None:
        if not 0 <= self.boundary_trigger <= 1:
            raise ValueError(f"boundary_trigger ({self.boundary_trigger}) must be from 0 to 1")

    def due(self, view: View, ctx: Context) -> bool:
        early = ctx.at_boundary and is_past(self.boundary_trigger, view, ctx)
        return early or super().due(view, ctx)

    def reduce(self, view: View, ctx: Context) -> View:
        # Reminders may follow a new request. They are pinned with it.
        history = view.blocks[: request_place(view, ctx)] if ctx.at_boundary else view.blocks
        if not self.worth_replacing(history, view, ctx):
            return view
        goal = self._clip_goal(ctx.request.content, ctx, "request")
        if not ctx.at_boundary:
            goal = self._clip_goal(self._state_goal(goal, view, ctx), ctx, "goal")
        brief = self.write(history, view, ctx, "brief", goal=goal)
        if not brief:
            return view
        return view.with_blocks([(brief,), *filter(view.is_pinned, view.blocks)])

    def _state_goal(self, request: str, view: View, ctx: Context) -> str:
        """Inside a step, the model says what is left to do, from the work since the request."""
        if goal := self.ask_in_place(self.goal_prompt, view, ctx, "goal", None, request=request):
            return goal
        start = request_place(view, ctx)
        earlier_brief = [block for block in view.blocks[:start] if block[0].source is None]
        work = as_text([*earlier_brief, *view.blocks[start + 1 :]])
        room = partial(self.room, self.goal_prompt, ctx, "", request=request)
        chars = room(work)
        if chars < len(work):
            while room(cap(work, chars)) < len(cap(work, chars)):
                chars = chars * 3 // 4
            work = cap(work, chars)
            ctx.note("the middle of the history was clipped to fit the goal request")
        return self.ask(self.goal_prompt, ctx, "goal", None, request=request, history=work)

    def _clip_goal(self, text: str, ctx: Context, what: str) -> str:
        """The goal is in every request for the brief, and must leave room there for the history."""
        if (tokens := ctx.count(text)) <= ctx.budget // 4:
            return text
        ctx.note(f"the {what} was clipped in the request for a brief")
        return cap(text, len(text) * (ctx.budget // 4) // tokens)
