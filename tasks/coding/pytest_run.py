"""Run single tests under pytest, and see which lines each of them runs."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from context_trials.harness.core.process import Output
from context_trials.harness.core.programs import advice_on_missing
from context_trials.harness.core.workspace import Workspace
from context_trials.tasks.coding.runners import Runner, events_in, files_of

LOAD_PLUGIN = 'export PYTHONPATH="$HOME/.plugins:$PYTHONPATH" PYTEST_PLUGINS=runner_log'


@dataclass(frozen=True)
class PytestRun:
    output: Output
    finished: bool  # False: pytest did not start, crashed or was killed
    passed: frozenset[str]
    failed: frozenset[str]  # a skipped test is in neither
    lines: Mapping[str, Mapping[str, list[int]]]  # by test and by file: the lines that ran, if asked for


def run_pytest(
    workspace: Workspace,
    template: str,
    tests: Collection[str] | None,
    timeout: float,
    coverage: bool = False,
) -> PytestRun:
    """`tests` are pytest's node ids. None runs them all."""
    order = {"tests": None if tests is None else sorted(tests), "coverage": coverage}
    (workspace.scratch / "order.json").write_text(json.dumps(order))
    runner = Runner.named("pytest", template)
    command = f'export TEST_ORDER_FILE="$HOME/order.json"\n{runner.command_for(files_of(tests or ()))}'
    output = workspace.run(runner.reporting(workspace, command), timeout)
    events = events_in(workspace)
    lines = {event["test"]: event["lines"] for event in events if event.get("passed")}
    failed = frozenset(event["test"] for event in events if event.get("passed") is False)
    return PytestRun(output, any("finished" in event for event in events), frozenset(lines), failed, lines)


def cannot_start(command: str, output: str) -> str:
    return (
        f"the test command `{command}` cannot start in the sandbox: {' '.join(output.split())[-200:]}. "
        "Set tasks.test, install what it needs with tasks.setup, or add its folder to sandbox.readable"
        + (f".{advice}" if (advice := advice_on_missing(output)) else "")
    )
