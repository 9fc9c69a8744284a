"""The task's side of an episode: its tools and its checks, behind the journal.

Each result is keyed by all the actions before it. On a journalled path the recorded result is returned,
and the action waits. Only when the path leaves the journal is the workspace built, and the waiting
actions run again to bring it up to date. An episode that stays on the path never needs a workspace.
"""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from context_trials.harness.errors import Halt, NotRecorded, SandboxError, Stop
from context_trials.harness.messages import View
from context_trials.harness.models.model import Reply
from context_trials.harness.sandboxes.workspace import Sandbox, Workspace
from context_trials.harness.settings import digest, fingerprint
from context_trials.harness.store.journal import Journal
from context_trials.harness.store.schema import Outline, StepOutline
from context_trials.harness.task import Grade, Step, Task, mentions
from context_trials.harness.terms import Terms
from context_trials.harness.tool import Result, Tool, cap
from context_trials.harness.workspace_tools import TOOLS

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    """A task, with the sandbox and the user's own tools."""

    task: Task
    sandbox: Sandbox
    extra_tools: tuple[Tool, ...] = ()

    @property
    def tools(self) -> tuple[Tool, ...]:
        extra = () if self.task.single_prompt else self.extra_tools
        return (*(TOOLS[name] for name in self.task.tools), *extra)

    def outline(self, terms: Terms) -> Outline:
        task = self.task
        return Outline(
            task.hash,
            fingerprint(task.hash, self.sandbox, self.extra_tools, terms.max_result_chars),
            terms.system_prompt if task.system is None else task.system,
            tuple(StepOutline(step.prompt, step.checked, step.needs) for step in task.steps),
            tuple(tool.spec for tool in self.tools),
            tuple(tool.spec for tool in task.catalogue),
            task.rules,
            task.documents,
            task.labels,
            task.probes if terms.probes else None,
            terms.probes or None,
        )


@dataclass(frozen=True)
class Timed:
    result: Result
    seconds: float


@dataclass
class Environment:
    world: World | None  # None in a replay, where every result must be in the journal
    journal: Journal
    path: str  # a hash of the actions so far
    max_chars: int
    judge: Callable[[View, str | None], Reply]
    cleanup: ExitStack
    seconds: float = 0.0
    actions: list[tuple[str, Mapping[str, object]]] = field(default_factory=list)
    watch: Callable[[str], None] = field(default=lambda _: None)  # is shown each result
    _waiting: list[Callable[[Workspace], object]] = field(default_factory=list)
    _workspace: Workspace | None = None

    @property
    def workspace(self) -> Workspace:
        if self._workspace is None:
            self._workspace = self.cleanup.enter_context(self._live.sandbox.open(self._live.task.layout))
        while self._waiting:
            self._waiting.pop(0)(self._workspace)
        return self._workspace

    def begin(self, step: int) -> None:
        self.path = digest(self.path, "step", str(step))
        self._waiting.append(lambda workspace: workspace.change(self._step(step).changes))

    def use(self, name: str, arguments: Mapping[str, Any], shown: bool = True) -> Result:
        self.path = digest(self.path, name, json.dumps(arguments, sort_keys=True))

        def act(workspace: Workspace) -> Timed:
            tool = next(t for t in (*self._live.tools, *self._live.task.catalogue) if t.name == name)
            start = time.monotonic()
            try:
                result = tool.call(workspace, json.dumps(arguments))
            except OSError as error:  # such as a name that is too long. The real path is not shown
                result = Result(f"Error: {error.strerror}", True, name)
            # A file name that is not UTF-8 holds characters that no provider accepts.
            result = replace(result, text=cap(result.text, self.max_chars).encode(errors="replace").decode())
            return Timed(result, round(time.monotonic() - start, 4))

        timed = self._journalled("result", self.path, Timed, lambda: act(self.workspace), act)
        self.seconds += timed.seconds
        if shown:
            self.actions.append((name, arguments))
            self.watch(timed.result.text)
        return timed.result

    def grade(self, step: int, reply: str | None) -> Grade:
        def check(workspace: Workspace) -> bool:
            command = self._step(step).check
            return not command or workspace.run(command, workspace.sandbox.check_timeout).status == 0

        def decide() -> Grade:
            spec = self._step(step)
            passed = (not spec.check or check(self.workspace)) and _says(spec, reply)
            grade = spec.grader(_Attempt(reply, self)) if spec.grader else Grade(True)
            return grade if passed else replace(grade, passed=False, score=None)

        return self._journalled("grade", digest(self.path, json.dumps(reply)), Grade, decide, check)

    def _journalled(
        self, kind: str, key: str, shape: type[T], make: Callable[[], T], redo: Callable[[Workspace], object]
    ) -> T:
        if (value := self.journal.get(kind, key, shape)) is not None:
            self._waiting.append(redo)
            return value
        try:
            value = make()
        except (Stop, Halt):
            raise
        except Exception as error:
            raise SandboxError(f"the task's own code raised {error!r}") from error
        self.journal.put(kind, key, value)
        return value

    def _step(self, step: int) -> Step:
        return self._live.task.steps[step]

    @property
    def _live(self) -> World:
        if self.world is None:
            raise NotRecorded("a tool result or a grade is not in the journal")
        return self.world


@dataclass
class _Attempt:
    reply: str | None
    environment: Environment

    @property
    def actions(self) -> Sequence[tuple[str, Mapping[str, object]]]:
        return self.environment.actions

    @property
    def workspace(self) -> Workspace:
        return self.environment.workspace

    def judge(self, view: View, model: str | None = None) -> Reply:
        return self.environment.judge(view, model)


def _says(step: Step, reply: str | None) -> bool:
    if reply is None:
        return not step.expect and not step.reject
    expected = all(mentions(reply, phrase) for phrase in step.expect)
    return expected and not any(mentions(reply, phrase) for phrase in step.reject)
