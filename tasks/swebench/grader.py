"""An episode's grade: take its patch, test that on a clean copy, and measure what it read."""

from dataclasses import dataclass
from typing import ClassVar

from context_trials.harness.core.machine import examining_failures
from context_trials.harness.core.notices import notify
from context_trials.harness.core.task import Attempt, Grade, Label
from context_trials.harness.core.tool import cap
from context_trials.harness.core.workspace import Sandbox
from context_trials.tasks.retrieval import retrieval
from context_trials.tasks.swebench.checkout import capture
from context_trials.tasks.swebench.image import Image
from context_trials.tasks.swebench.patches import touched
from context_trials.tasks.swebench.release import Release

Testbed = Image | Release
LOG_CHARS = 20_000


@dataclass(frozen=True)
class Grader:
    stored_as = "Grader"
    version: ClassVar[int] = 1  # raise it when a grade could come out otherwise

    testbed: Testbed

    def __call__(self, attempt: Attempt) -> Grade:
        workspace = attempt.workspace
        start = self.testbed.snapshot(workspace.sandbox)
        grade = grade_patch(self.testbed, capture(start, workspace.root), workspace.sandbox)
        read = retrieval(attempt.actions, workspace, start, touched(self.testbed.instance.patch))
        return Grade(grade.passed, None, {**grade.measures, **read}, grade.artifacts)


def grade_patch(testbed: Testbed, patch: str, sandbox: Sandbox) -> Grade:
    if not patch.strip():  # swebench runs no test for these either
        return Grade(False, None, {"verdict": "empty", "files_changed": 0}, {"patch": ""})
    with examining_failures():
        verdict = testbed.test(patch, sandbox)
    measures: dict[str, Label] = {"verdict": verdict.status, "files_changed": len(touched(patch))}
    if verdict.install_error is not None:
        measures["install_error"] = verdict.install_error
    if verdict.install_error:
        offline = isinstance(testbed, Image) and not testbed.network
        advice = " If it needs the network, set tasks.grading_network=true." if offline else ""
        notify(
            f"Warning: {testbed.instance.instance_id}: the project could not be reinstalled "
            f"({verdict.install_error}), so its tests ran on the image's own build.{advice}"
        )
    return Grade(verdict.resolved, None, measures, {"patch": patch, "test_log": cap(verdict.log, LOG_CHARS)})
