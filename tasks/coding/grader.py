"""Grade a step of a coding session: did the agent do the work, and did it keep to what was said?"""

import re
from dataclasses import dataclass, field

from context_trials.harness.core.errors import SandboxError
from context_trials.harness.core.machine import KILLED, MachineFault, examining_failures
from context_trials.harness.core.notices import first_few
from context_trials.harness.core.process import Output
from context_trials.harness.core.programs import advice_on_missing
from context_trials.harness.core.task import Attempt, Grade, Label
from context_trials.harness.core.testing_files import with_tests_restored
from context_trials.harness.core.tool import cap
from context_trials.harness.core.workspace import Workspace
from context_trials.harness.core.workspace_state import Changes, apply_changes
from context_trials.tasks.coding.layout import SessionLayout, clean_workspace
from context_trials.tasks.coding.pytest_run import run_pytest
from context_trials.tasks.coding.said import Promise

OUTPUT_CHARS = 1000  # of a failing run that are kept
TIME_MARGIN = 3  # tests that only just finished when they were validated must not fail on a busy machine


@dataclass(frozen=True)
class Tests:
    """What shows that a step's work is done."""

    stored_as = "Tests"
    command: str
    timeout: float
    # pytest's ids of the tests that must pass. With none, the command must exit with status 0.
    required: tuple[str, ...] = ()
    hidden: Changes = field(default_factory=dict)  # test files that the agent never sees

    def fault(self, workspace: Workspace) -> str:
        """Why they fail. It is empty if they pass."""
        timeout = min(self.timeout * TIME_MARGIN, workspace.sandbox.check_timeout)
        if not self.required:
            output = workspace.run(self.command, timeout)
            self._check_machine(output, workspace)
            return "" if output.status == 0 else f"the tests fail: {cap(output.describe(), OUTPUT_CHARS)}"
        run = run_pytest(workspace, self.command, self.required, timeout)
        if not run.finished:
            self._check_machine(run.output, workspace)
            return f"the tests did not finish: {cap(run.output.describe(), OUTPUT_CHARS)}"
        failing = [test for test in self.required if test not in run.passed]
        return f"these tests fail: {first_few(failing)}" if failing else ""

    def _check_machine(self, output: Output, workspace: Workspace) -> None:
        if output.status in KILLED:  # not by us. An episode is blamed only if it happens again
            raise SandboxError("the tests were killed, perhaps for want of memory")
        # A runner with no slash in its name is the machine's, so no agent can have removed it.
        runner = re.match(r"[\w.+-]+(?= |$)", self.command)
        if output.status == 127 and runner and workspace.run(f"command -v {runner[0]}").status != 0:
            raise MachineFault(f"the tests need {runner[0]}.{advice_on_missing(output.text)}")


@dataclass(frozen=True)
class StepGrader:
    stored_as = "StepGrader"
    step: int  # counted from 0
    tests: Tests
    promise: Promise | None = None

    def __call__(self, attempt: Attempt) -> Grade:
        workspace, layout = attempt.workspace, attempt.workspace.layout
        assert isinstance(layout, SessionLayout)
        original = apply_changes(layout.start_of(self.step), self.tests.hidden)
        submitted = with_tests_restored(layout.work_in(workspace, self.step), original)
        with (
            examining_failures(),
            clean_workspace(submitted, layout.dependencies, workspace.sandbox) as clean,
        ):
            fault = self.tests.fault(clean)
        faults = [fault] if fault else []
        expected = "the step's tests pass"
        measures: dict[str, Label | None] = {f"work_{self.step + 1}": int(not fault)}
        if self.promise:
            kept = self.promise.is_kept(workspace)
            measures[f"kept_{self.step + 1}"] = int(kept)
            expected += f", and {self.promise.path} holds {self.promise.value}"
            if not kept:
                faults.insert(0, f"it did not keep to what was said at step {self.promise.said_at}")
        return Grade(not faults, measures=measures, expected=expected, detail="; ".join(faults))
