"""Find out whether a commit makes a step, and which tests grade it."""

import base64
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from context_trials.harness.core.process import Output
from context_trials.harness.core.testing_files import is_protected, is_test_file
from context_trials.harness.core.workspace import MOUNT, Sandbox, Workspace
from context_trials.harness.core.workspace_state import overlay
from context_trials.harness.core.workspace_tools import MAX_COMMAND_BYTES
from context_trials.tasks.coding.dependencies import Dependencies
from context_trials.tasks.coding.grader import Tests
from context_trials.tasks.coding.layout import clean_workspace
from context_trials.tasks.coding.pytest_run import cannot_start, command_for, run_pytest
from context_trials.tasks.coding.runners import Runner
from context_trials.tasks.coding.suite import (
    remembered,
)
from context_trials.tasks.git_history import Commit, History

KEPT_OUTPUT_CHARS = 200_000
_NAMED_AS_TEST = re.compile(r"(tests?|test[_-].*|.*[._-](test|spec)s?|.*Tests?)\.\w+")
_NOT_CODE = re.compile(r"\.(md|rst|txt|json|ya?ml|toml|xml|html|csv|sql|snap)\Z")
_SUPPORT = re.compile(r"__init__|conftest|helper|fixture|util|common|testdata")
_NO_RUNNER = re.compile(r"No module named '?(pytest|nose2?)\b")
# These differ from run to run, and a request must not.
_VARYING = (
    (re.compile(r"\b0x[0-9a-f]{6,}"), "0x..."),
    (re.compile(r"\d+\.\d+ ?m?s\b|(?<=duration_ms)(:? )[\d.]+"), " ..."),
    (re.compile(r"\x1b\[[\d;]*m"), ""),
)


@dataclass(frozen=True)
class ValidCommit:
    commit: Commit
    parent: str
    test_files: list[str]
    command: str
    failing_output: str
    solution: str  # a command
    given: list[str]  # the changed files that come with the request: tests, their data and their settings
    tests: Tests  # what grades it


@dataclass(frozen=True)
class Rejected:
    reason: str
    bad_command: bool = False  # it hung or did not start, so other commits will likely fare the same
    error: str = (
        ""  # the runner's own words, if the tests fail even after it. Other dependencies may mend that
    )


class _NotStarted(Exception):
    """This is not cached, since installing a program may mend it."""


def why_not_a_candidate(commit: Commit) -> str:
    """What can be told from the paths alone. It is empty for a commit that is worth running."""
    if commit.parent is None:
        return "it has no parent"
    if not any(map(is_test_file, commit.changed)):
        return "it changes no test"
    if all(map(is_protected, commit.changed)):
        return "it changes only tests and their configuration"
    return ""


@dataclass(frozen=True)
class CommitMiner:
    history: History
    dependencies: Dependencies
    sandbox: Sandbox
    runner: Runner
    timeout: float

    def try_commit(self, commit: Commit) -> ValidCommit | Rejected:
        assert commit.parent
        settings = self.dependencies, self.runner.command, self.timeout
        key = self.history.cache_key(commit.sha, commit.parent)
        try:
            found = remembered(lambda: self._try(commit), self.sandbox, key, *settings)
        except _NotStarted as error:
            return Rejected(str(error), bad_command=True)
        if "reason" in found:
            return Rejected(**found)
        tests = Tests(found["command"], self.timeout, tuple(found.pop("required")))
        given = [name for name in commit.changed if is_protected(name)]
        return ValidCommit(commit, commit.parent, **found, given=given, tests=tests)

    def _try(self, commit: Commit) -> dict[str, object]:
        assert commit.parent
        after = self.history.tree(commit.sha)
        test_files = _runnable_tests([name for name in commit.changed if name in after])
        if not test_files and "{tests}" in self.runner.command:
            return {"reason": "it changes no test file that can be run by itself"}
        source = [name for name in commit.changed if not is_protected(name)]
        solution = _applying(self.history.diff(commit.parent, commit.sha, source))
        if len(solution.encode()) > MAX_COMMAND_BYTES:
            return {"reason": f"its change is over {MAX_COMMAND_BYTES:,} bytes, too large for one request"}
        parent = self.history.tree(commit.parent)
        before = overlay(
            {name: file for name, file in parent.items() if not is_protected(name)},
            {name: file for name, file in after.items() if is_protected(name)},
        )
        command = command_for(self.runner.command, test_files)
        runs: list[Output] = []
        passed: list[frozenset[str]] = []
        for tree, should_pass in ((after, True), (before, False), (after, True), (before, False)):
            with clean_workspace(tree, self.dependencies, self.sandbox) as workspace:
                if should_pass and "pytest" in command:
                    run = run_pytest(workspace, command, None, self.timeout)
                    output = run.output
                    passed.append(run.passed)
                else:
                    output = workspace.run(command, self.timeout)
                output = replace(output, data=self._steady(output.text, workspace).encode())
            if output.killed:
                reason = f"its tests hang: they were {output.killed}. If they are slow, raise tasks.timeout"
                return {"reason": reason, "bad_command": True}
            if should_pass and _did_not_start(output):
                raise _NotStarted(cannot_start(command, output.text))
            if (output.status == 0) != should_pass:
                return {"reason": _why_wrong(output, flaky=len(runs) >= 2)}
            runs.append(output)
        return {
            "test_files": test_files or [name for name in commit.changed if is_test_file(name)],
            "command": command,
            "failing_output": runs[-1].text[-KEPT_OUTPUT_CHARS:].strip(),
            "solution": solution,
            "required": sorted(frozenset.intersection(*passed)) if passed else [],
        }

    def _steady(self, text: str, workspace: Workspace) -> str:
        text = text.replace(str(workspace.root), MOUNT)
        if folder := self.dependencies.build():
            text = re.sub(rf"(\.\./)*(\.\.)?{re.escape(str(folder))}", "/dependencies", text)
        for pattern, replacement in _VARYING:
            text = pattern.sub(replacement, text)
        return text


def _did_not_start(output: Output) -> bool:
    """126 and 127 are the shell's own: not executable, and not found."""
    return output.status in (126, 127) or (output.status != 0 and _NO_RUNNER.search(output.text) is not None)


def _runnable_tests(changed: list[str]) -> list[str]:
    code = [name for name in changed if is_test_file(name) and not _NOT_CODE.search(name)]
    named = [name for name in code if _NAMED_AS_TEST.fullmatch(PurePosixPath(name).name)]
    return named or [name for name in code if PurePosixPath(name).suffix and not _SUPPORT.search(name)]


def _applying(patch: bytes) -> str:
    """A command that applies the patch."""
    apply = "git apply --whitespace=nowarn"
    text = patch.decode(errors="replace")
    if text.encode() == patch and "\0" not in text:
        return f"printf %s {shlex.quote(text)} | {apply}"
    return f"echo {base64.b64encode(patch).decode()} | base64 -d | {apply}"


def _why_wrong(output: Output, flaky: bool) -> str:
    if flaky:
        return "its tests are flaky: two runs of the same code disagreed"
    if output.status == 0:
        return "its tests already pass before it"
    lines = [line.strip() for line in output.text.splitlines() if line.strip()]
    errors = [line for line in lines if re.search(r"\w*Error\b|\berror\b", line)]
    telling = errors[0] if errors else " ".join(lines[-1:])
    return f"its tests fail even after it: {telling[:160] or f'exit status {output.status}'}"
