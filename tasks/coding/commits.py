"""tasks=commits: each step is one of a repository's commits, whose tests fail before it and pass after."""

import re
from collections.abc import Iterator
from dataclasses import replace

from pydantic import PositiveInt

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.notices import ProgressLines, notify
from context_trials.harness.core.settings import settings
from context_trials.harness.core.task import Step
from context_trials.harness.core.tool import cap
from context_trials.harness.core.workspace import Sandbox
from context_trials.harness.core.workspace_state import Changes, apply_changes, changes_between
from context_trials.tasks.coding.dependencies import PYTEST, Dependencies
from context_trials.tasks.coding.grader import Tests
from context_trials.tasks.coding.layout import SessionLayout
from context_trials.tasks.coding.mining import CommitMiner, ValidCommit, why_not_a_candidate
from context_trials.tasks.coding.runners import Runner
from context_trials.tasks.coding.suite import (
    CodingSession,
    CodingSuite,
    LeftOut,
    in_parallel,
    taking_turns,
)
from context_trials.tasks.git_history import History

MESSAGE_CHARS, OUTPUT_CHARS = 2000, 4000  # of a commit's message and its failing output, in a request
MAX_BAD_COMMANDS = 3  # commits in a row whose tests hang or cannot start, before we give up
_FAILURE = re.compile(r"^.*(\bnot ok\b|\bFAIL|\bERROR|\d+ failing)", re.MULTILINE)
MOVED_ON = (
    "The code has moved on since my last request. The workspace now holds a later commit in place of your "
    "edits, so what you read earlier may be out of date."
)
VISIBLE = "These tests fail now, and must pass: {files}. Do not change them. Run them with: {command}"
HIDDEN = "Tests that you cannot see will judge it: {files}. They fail now."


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
        miner = CommitMiner(history, dependencies, sandbox, Runner.of(self.test), self.time_limit(sandbox))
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
            tests = {name: file for name, file in own.items() if name in valid.given}
            starts.append(changes_between(base, parent if self.hidden else apply_changes(parent, tests)))
            prompt = self._request(valid, tests)
            step = Step(f"{MOVED_ON}\n\n{prompt}" if steps else prompt, solution=valid.solution)
            hidden = tests if self.hidden else {}
            steps.append((step, replace(valid.tests, hidden=hidden)))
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
