"""Run chosen tests under pytest in a workspace, and read the outcome of each."""

import json
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from context_trials.harness.core.process import Output
from context_trials.harness.core.programs import advice_on_missing
from context_trials.harness.core.workspace import Workspace

LOAD_PLUGIN = 'export PYTHONPATH="$HOME/.plugins:$PYTHONPATH" PYTEST_PLUGINS=runner_log'
# Rewriting asserts and formatting failures take longer than most small test files do.
_OPTIONS = "--assert=plain --tb=line --continue-on-collection-errors"


@dataclass(frozen=True)
class PytestRun:
    output: Output
    finished: bool  # False: pytest did not start, crashed or was killed
    passed: frozenset[str]
    lines: Mapping[str, Mapping[str, list[int]]]  # by test and by file: the lines that ran, if asked for


def command_for(template: str, test_files: Iterable[str]) -> str:
    return template.replace("{tests}", shlex.join(test_files)).strip()


def files_of(tests: Iterable[str]) -> list[str]:
    return sorted({test.partition("::")[0] for test in tests})


def install_plugin(workspace: Workspace) -> None:
    folder = workspace.scratch / ".plugins"
    folder.mkdir(exist_ok=True)
    (folder / "runner_log.py").write_bytes(Path(__file__).with_name("pytest_plugin.py").read_bytes())


def run_pytest(
    workspace: Workspace,
    template: str,
    tests: Collection[str] | None,
    timeout: float,
    coverage: bool = False,
) -> PytestRun:
    """`tests` are pytest's node ids. None runs them all."""
    install_plugin(workspace)
    order = {"tests": None if tests is None else sorted(tests), "coverage": coverage}
    (workspace.scratch / "order.json").write_text(json.dumps(order))
    variables = (
        'TEST_ORDER_FILE="$HOME/order.json" TEST_RESULT_FILE="$HOME/result.json" '
        f'PYTEST_ADDOPTS="{_OPTIONS} --rootdir=."'
    )
    command = command_for(template, files_of(tests or ()))
    output = workspace.run(f"{LOAD_PLUGIN} {variables}\n{command}", timeout)
    try:
        result = json.loads((workspace.scratch / "result.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return PytestRun(output, False, frozenset(), {})
    passed = frozenset(test for test, outcome in result["outcomes"].items() if outcome == "passed")
    return PytestRun(output, True, passed, result["lines"])


def cannot_start(command: str, output: str) -> str:
    return (
        f"the test command `{command}` cannot start in the sandbox: {' '.join(output.split())[-200:]}. "
        "Set tasks.test, install what it needs with tasks.setup, or add its folder to sandbox.readable"
        + (f".{advice}" if (advice := advice_on_missing(output)) else "")
    )
