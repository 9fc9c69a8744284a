"""Split a request among children, each in its own git worktree. The bet: the parts are independent."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from context_trials.harness.core.settings import settings
from context_trials.harness.core.strategy import Context, Setup, Strategy
from context_trials.harness.core.tool import Result, Tool
from context_trials.strategies.prompts import fill, prompt_field
from context_trials.strategies.subagent import TASKS, check_tasks


@settings
class Worktrees(Strategy):
    """The lead keeps its own tools, which it needs to resolve a conflict. It cuts nothing."""

    stored_as = "Worktrees"
    own_loop_only: ClassVar[str] = "runs child agents on copies of the workspace"

    note: str = prompt_field("worktrees", "note")
    child_note: str = prompt_field("worktrees", "child_note")
    conflict: str = prompt_field("worktrees", "conflict")  # with {files}

    def open(self, setup: Setup, ctx: Context) -> Setup:
        git = setup.git
        if git is None or not setup.callable:
            return setup
        child = replace(setup, notes=(*setup.notes, self.child_note))

        def run_child(ctx: Context, task: str) -> Result:
            ctx.acted("delegate")
            return ctx.spawn(task, child)

        def work_in_parallel(ctx: Context, tasks: list[Any]) -> Result:
            check_tasks(tasks)
            children = git.in_worktrees([partial(run_child, ctx, task) for task in tasks])
            lines = []
            for number, merged in enumerate(children, 1):
                lines.append(f"Helper {number}: {merged.report.text}")
                if merged.conflicts:
                    files = ", ".join(merged.conflicts.splitlines())
                    ctx.note(f"the work of helper {number} was in conflict, in {files}")
                    lines.append(fill(self.conflict, files=files))
            return Result("\n".join(lines), error=all(merged.report.error for merged in children))

        description = "Give each task to a helper with its own copy of the files, and merge their work."
        tool = Tool("work_in_parallel", description, work_in_parallel, TASKS)
        return replace(setup, tools=(*setup.tools, tool), notes=(*setup.notes, self.note))
