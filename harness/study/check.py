"""Validate a task with no model: its checks must fail before its solutions and pass after, twice over."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from context_trials.harness.core.episode_settings import EpisodeSettings
from context_trials.harness.core.errors import Halt, SandboxError
from context_trials.harness.core.files.cache import cache_root, cached_finding
from context_trials.harness.core.messages import View
from context_trials.harness.core.model import ModelInfo, Reply
from context_trials.harness.core.programs import advice_on_missing
from context_trials.harness.core.settings import digest, fingerprint
from context_trials.harness.core.task import Step, Task
from context_trials.harness.core.workspace import Sandbox
from context_trials.harness.episode.environment import Environment, PreparedTask
from context_trials.harness.episode.grading import Graded
from context_trials.harness.store.folder import RunFolder
from context_trials.harness.store.journal import Journal
from context_trials.harness.study.identity import Identities

CHECK_VERSION = 1  # raise it when a verdict could come out otherwise: cached ones are then made again
NO_MODEL = ModelInfo("none", "none", context_limit=1, max_output_tokens=1)
DETAIL_CHARS = 300


@dataclass(frozen=True)
class TaskVerdict:
    faults: list[str] = field(default_factory=list)
    proved_steps: int = 0  # that failed before their solution and passed with it


class TokenEstimate:
    """Stands in for a model where a suite builds prompts to a length: a token is four characters."""

    def count_text(self, text: str) -> int:
        return -(-len(text) // 4)

    def count_view(self, view: View) -> int:
        return self.count_text(view.system) + sum(self.count_text(message.text) for message in view.messages)


class _NeedsJudge(Halt):
    """The step is graded by a model, so it cannot be validated here."""


class TaskChecker:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._settings = sandbox, EpisodeSettings()
        self._identities = Identities(RunFolder(cache_root() / "checked/no-run"))

    def prepared(self, task: Task) -> PreparedTask:
        """The task with the hashes of all that its grades depend on. Call this from one thread only."""
        prepared = PreparedTask(task, self._sandbox)
        return replace(prepared, keys=self._identities.task(prepared, self._settings, NO_MODEL, [], ("", "")))

    def check(self, prepared: PreparedTask) -> TaskVerdict:
        """Only a verdict with no fault is cached, since installing a program may mend a fault."""
        solutions = [step.solution for step in prepared.task.steps]
        found = cached_finding(
            f"checked/{fingerprint(CHECK_VERSION, prepared.keys, solutions)}.json",
            lambda: vars(self._check_twice(prepared)),
            self._sandbox.programs,
            keep=lambda verdict: not verdict["faults"],
        )
        return TaskVerdict(**found)

    def _check_twice(self, prepared: PreparedTask) -> TaskVerdict:
        try:
            first, second = self._play(prepared), self._play(prepared)
        except SandboxError as error:
            return TaskVerdict([_one_line(str(error).removeprefix("sandbox: "))])
        faults, proved = [], 0
        for number, (step, once, again) in enumerate(zip(prepared.task.steps, first, second, strict=True), 1):
            if once.verdicts != again.verdicts:
                faults.append(
                    f"step {number}: it is flaky, since two runs of the same work were graded apart"
                )
            elif fault := once.fault(step):
                faults.append(f"step {number}: {fault}")
            elif once.after:
                proved += 1
        return TaskVerdict(faults, proved)

    def _play(self, prepared: PreparedTask) -> list["_StepRun"]:
        """One pass over the task, in a workspace and a journal of its own."""

        def judge(view: View, model: str | None) -> Reply:
            raise _NeedsJudge

        outline, chars = prepared.outline(self._settings), self._settings.max_result_chars
        with ExitStack() as cleanup:
            environment = Environment(prepared, Journal(), outline, "", chars, judge, lambda _: None, cleanup)
            return [_play_step(environment, index, step) for index, step in enumerate(prepared.task.steps)]


@dataclass(frozen=True)
class _StepRun:
    before: Graded | None = None  # None: the step has no check, or a model judges it
    after: Graded | None = None  # None: it also has no solution
    solution_error: str = ""

    @property
    def verdicts(self) -> list[bool | None]:
        return [grade.passed if grade else None for grade in (self.before, self.after)]

    def fault(self, step: Step) -> str:
        if self.solution_error:
            return f"its solution failed: {_one_line(self.solution_error)}"
        if self.after and not self.after.passed:
            why = self.after.warning or f"{self.after.detail} {self.after.check_output}"
            return f"it fails even with its solution: {_one_line(why)}"
        # A grader may reward leaving things alone, but a command that passes at once measures nothing.
        if self.before and self.before.passed and (step.check or step.solution):
            return "it passes before any work is done"
        if self.before and self.before.warning and not self.after:
            return _one_line(self.before.warning)
        return ""


def _play_step(environment: Environment, index: int, step: Step) -> _StepRun:
    environment.begin(index)
    workspace = environment.workspace
    # The reply is right both times, so that a check which always passes cannot hide behind `expect`.
    reply = "\n".join(step.expect)
    needs_only_a_reply = bool(step.expect) and not (step.check or step.grader or step.solution)
    before = _grade(environment, index, step, "" if needs_only_a_reply else reply)
    if step.solution:
        output = workspace.run(step.solution, workspace.sandbox.check_timeout)
        if output.status != 0:
            return _StepRun(before, solution_error=output.describe())
        environment.path = digest(environment.path, "solution")  # or the grade is read from the journal
    elif not needs_only_a_reply:
        return _StepRun(before)
    return _StepRun(before, _grade(environment, index, step, reply))


def _grade(environment: Environment, index: int, step: Step, reply: str) -> Graded | None:
    try:
        return environment.grade(index, reply) if step.checked else None
    except _NeedsJudge:
        return None


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    if len(line) > DETAIL_CHARS:
        line = f"{line[: DETAIL_CHARS // 2]} ... {line[-DETAIL_CHARS // 2 :]}"
    return line + advice_on_missing(text)
