"""tasks=commits: each step is one of a repository's commits, whose tests fail before it and pass after."""

import base64
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from pydantic import PositiveInt

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.notices import ProgressLines, notify
from context_trials.harness.core.process import Output
from context_trials.harness.core.settings import settings
from context_trials.harness.core.task import Step
from context_trials.harness.core.testing_files import is_protected, is_test_file
from context_trials.harness.core.tool import cap
from context_trials.harness.core.workspace import MOUNT, Sandbox, Workspace
from context_trials.harness.core.workspace_state import Changes, apply_changes, changes_between, overlay
from context_trials.harness.core.workspace_tools import MAX_COMMAND_BYTES
from context_trials.tasks.coding.dependencies import PYTEST, Dependencies
from context_trials.tasks.coding.grader import Tests
from context_trials.tasks.coding.layout import SessionLayout, clean_workspace
from context_trials.tasks.coding.pytest_run import cannot_start, command_for, run_pytest
from context_trials.tasks.coding.suite import (
    CodingSession,
    CodingSuite,
    LeftOut,
    in_parallel,
    remembered,
    taking_turns,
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
MESSAGE_CHARS, OUTPUT_CHARS = 2000, 4000  # of a commit's message and its failing output, in a request
MAX_BAD_COMMANDS = 3  # commits in a row whose tests hang or cannot start, before we give up
_FAILURE = re.compile(r"^.*(\bnot ok\b|\bFAIL|\bERROR|\d+ failing)", re.MULTILINE)
MOVED_ON = (
    "The code has moved on since my last request. The workspace now holds a later commit in place of your "
    "edits, so what you read earlier may be out of date."
)
VISIBLE = "These tests fail now, and must pass: {files}. Do not change them. Run them with: {command}"
HIDDEN = "Tests that you cannot see will judge it: {files}. They fail now."


@dataclass(frozen=True)
class ValidCommit:
    commit: Commit
    parent: str
    test_files: list[str]
    command: str
    failing_output: str
    solution: str  # a command
    required: list[str]  # under pytest: the tests that pass after it. An exit status is easier to fake


@dataclass(frozen=True)
class Rejected:
    reason: str
    bad_command: bool = False  # it hung or did not start, so other commits will likely fare the same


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
    test: str  # the command, with a slot for the test files
    timeout: float

    def try_commit(self, commit: Commit) -> ValidCommit | Rejected:
        assert commit.parent
        settings = self.dependencies, self.test, self.timeout
        key = self.history.cache_key(commit.sha, commit.parent)
        try:
            found = remembered(lambda: self._try(commit), self.sandbox, key, *settings)
        except _NotStarted as error:
            return Rejected(str(error), bad_command=True)
        if "reason" in found:
            return Rejected(**found)
        return ValidCommit(commit, commit.parent, **found)

    def _try(self, commit: Commit) -> dict[str, object]:
        assert commit.parent
        after = self.history.tree(commit.sha)
        test_files = _runnable_tests([name for name in commit.changed if name in after])
        if not test_files and "{tests}" in self.test:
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
        command = command_for(self.test, test_files)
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


@settings
class Commits(CodingSuite):
    stored_as = "Commits"
    name: str = "commits"
    history: PositiveInt = 200  # how many of the newest commits are looked at
    hidden: bool = False  # whether a commit's own tests are kept out of the workspace

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.repo:
            raise ValueError("name a git repository, as in tasks.repo=.")

    def sessions(self, sandbox: Sandbox, left_out: LeftOut) -> Iterator[CodingSession]:
        solutions: set[str] = set()  # shared, since a fork has the commits of its origin
        return taking_turns(self._sessions_of(one, sandbox, left_out, solutions) for one in self.histories())

    def why_none(self) -> str:
        return (
            f"no session: fewer than tasks.steps={self.steps} of the newest {self.history} commits have "
            "tests that fail before them and pass after. Lower tasks.steps, raise tasks.history, or see to "
            "tasks.test and tasks.setup."
        )

    def _sessions_of(
        self, history: History, sandbox: Sandbox, left_out: LeftOut, solutions: set[str]
    ) -> Iterator[CodingSession]:
        repository = history.repository
        needs_pytest = "pytest" in self.test and "pytest" not in (self.setup or "")
        requirements = PYTEST if needs_pytest else ()
        dependencies = Dependencies.plan(
            history.folder(history.newest), sandbox, self.python, requirements, self.setup
        )
        miner = CommitMiner(history, dependencies, sandbox, self.test, self.time_limit(sandbox))
        waiting: list[ValidCommit] = []
        made = 0
        for valid in self._valid_commits(miner, left_out):
            if valid.solution in solutions:
                left_out[f"{repository.name} {valid.commit.sha[:10]}"] = (
                    "another commit makes the same change"
                )
                continue
            solutions.add(valid.solution)
            waiting.insert(0, valid)
            if len(waiting) == self.steps:
                yield self._session(history, dependencies, waiting)
                waiting, made = [], made + 1
        for valid in waiting:
            left_out[f"{repository.name} {valid.commit.sha[:10]}"] = (
                "valid, but too few are left for a session"
            )
        if repository.is_shallow:
            advice = f"{repository.top} is a shallow clone: `git fetch --unshallow` gets its other commits"
            if not made:
                raise BadInput(f"no session of {self.steps} steps, and {advice}")
            notify(f"Warning: {advice}.")

    def _valid_commits(self, miner: CommitMiner, left_out: LeftOut) -> Iterator[ValidCommit]:
        """Newest first."""
        name, candidates = miner.history.repository.name, []
        for commit in miner.history.commits(self.history):
            if reason := why_not_a_candidate(commit):
                left_out[f"{name} {commit.sha[:10]}"] = reason
            else:
                candidates.append(commit)
        if candidates:
            miner.dependencies.build()
        progress, valid, bad_commands = ProgressLines(), 0, 0
        for tried, (commit, result) in enumerate(in_parallel(miner.try_commit, candidates), 1):
            if isinstance(result, ValidCommit):
                valid += 1
                yield result
            else:
                left_out[f"{name} {commit.sha[:10]}"] = result.reason
                bad_commands = bad_commands + 1 if result.bad_command else 0
                if not valid and bad_commands == min(MAX_BAD_COMMANDS, len(candidates)):
                    raise BadInput(f"{name}, commit {commit.sha[:10]}: {result.reason}")
            progress.show(f"{name}: tried {tried} of {len(candidates)} commits, and {valid} are valid")

    def _session(
        self, history: History, dependencies: Dependencies, commits: list[ValidCommit]
    ) -> CodingSession:
        base = history.tree(commits[0].parent)
        starts: list[Changes] = []
        steps: list[tuple[Step, Tests]] = []
        for valid in commits:
            parent = history.tree(valid.parent)
            own = changes_between(parent, history.tree(valid.commit.sha))
            tests = {name: file for name, file in own.items() if is_protected(name)}
            starts.append(changes_between(base, parent if self.hidden else apply_changes(parent, tests)))
            prompt = self._request(valid, tests)
            step = Step(f"{MOVED_ON}\n\n{prompt}" if steps else prompt, solution=valid.solution)
            hidden = tests if self.hidden else {}
            steps.append((step, Tests(valid.command, self.timeout, tuple(valid.required), hidden)))
        folder = history.folder(commits[0].parent)
        layout = SessionLayout(repo=folder, dependencies=dependencies, starts=tuple(starts))
        name = history.repository.name
        return CodingSession(f"{name}-{commits[0].commit.sha[:7]}", name, layout, steps)

    def _request(self, valid: ValidCommit, tests: Changes) -> str:
        output = _without_quotes_of(tests, valid.failing_output) if self.hidden else valid.failing_output
        template = HIDDEN if self.hidden else VISIBLE
        return "\n\n".join(
            [
                f"Make this change:\n\n{cap(valid.commit.message, MESSAGE_CHARS)}",
                template.format(files=", ".join(valid.test_files), command=valid.command),
                f"Their output:\n{_shortened(output)}",
            ]
        )


def _shortened(output: str) -> str:
    """In a long output, the tests that pass before the first failure are the first to go."""
    failure = _FAILURE.search(output)
    if failure and len(output) > OUTPUT_CHARS:
        output = f"[...]\n{output[failure.start() :]}"
    return cap(output, OUTPUT_CHARS)


def _without_quotes_of(tests: Changes, output: str) -> str:
    """A test runner prints the source of a failing test, which is to stay hidden."""
    texts = (file.data.decode(errors="replace") for file in tests.values() if file)
    source = {line.strip() for text in texts for line in text.splitlines()}
    # Runners put a marker or a line number before what they quote, as in `> 12 | expect(x)`.
    lines = (
        line for line in output.splitlines() if not {line.strip(), line.lstrip(" \t>|0123456789")} & source
    )
    return "\n".join(line for line in lines if line.strip())
