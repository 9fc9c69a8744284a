"""A pytest plugin. It is copied into the sandbox and runs there, so it uses only the standard library.

It adds the result of each test to TEST_EVENTS. With TEST_ORDER_FILE it runs only the tests that this lists.
With FILLER_LINES it prints a log of that many lines before the tests.
"""

from __future__ import annotations

import atexit
import json
import os
import random
import sys
from pathlib import Path
from typing import Any

_ROOT = f"{Path.cwd()}/"
# A pytest that a test starts must not see these.
_events_file, _order_file = os.environ.pop("TEST_EVENTS", None), os.environ.pop("TEST_ORDER_FILE", None)
_events = Path(_events_file or os.devnull).open("a", buffering=1)  # noqa: SIM115
atexit.register(_events.close)
_order = json.loads(Path(_order_file).read_text()) if _order_file else {}
_passed: dict[str, bool] = {}
_in_source: set[str] = set()  # doctests and the checks of linters, which do not make a file a test file
_running: dict[str, set[int]] = {}


def pytest_configure(config: Any) -> None:
    if _events_file:
        config.option.maxfail = 0


def pytest_collection_modifyitems(items: list[Any]) -> None:
    _in_source.update(
        item.nodeid for item in items if ".py::" in item.nodeid and not hasattr(item, "function")
    )
    if _order.get("tests") is not None:
        wanted = set(_order["tests"])
        items[:] = [item for item in items if item.nodeid in wanted]


def pytest_collection_finish(session: Any) -> None:
    terminal = session.config.pluginmanager.get_plugin("terminalreporter")
    numbers = random.Random(len(session.items))
    for line in range(int(os.environ.get("FILLER_LINES", "0"))):
        stage = numbers.choice(["cache", "fixtures", "imports", "scheduler", "workers"])
        event = numbers.choice(["lease renewed", "entry reused", "batch queued", "heartbeat sent"])
        terminal.write_line(f"INFO runner.{stage} [{line:04}] {event} after {numbers.randint(1, 900)} ms")


def pytest_runtest_logstart() -> None:
    if _order.get("coverage"):
        _running.clear()
        sys.settrace(_trace_call)


def pytest_runtest_logfinish(nodeid: str, location: tuple[str, int, str]) -> None:
    if _order.get("coverage"):
        sys.settrace(None)
    lines = {path[len(_ROOT) :]: sorted(lines) for path, lines in _running.items()}
    if nodeid not in _in_source and not location[2].startswith("[doctest]"):
        passed = _passed.pop(nodeid, None)  # None: it was skipped
        _events.write(json.dumps({"test": nodeid, "passed": passed, "lines": lines}) + "\n")


def pytest_runtest_logreport(report: Any) -> None:
    if report.failed:
        _passed[report.nodeid] = False
    elif report.when == "call" and report.passed and not hasattr(report, "wasxfail"):
        _passed.setdefault(report.nodeid, True)


def pytest_sessionfinish() -> None:
    _events.write(json.dumps({"finished": True}) + "\n")


def _trace_call(frame: Any, event: str, argument: object) -> Any:
    path = frame.f_code.co_filename
    if not path.startswith(_ROOT):
        return None
    _running.setdefault(path, set())
    return _trace_line


def _trace_line(frame: Any, event: str, argument: object) -> Any:
    if event == "line":
        _running.setdefault(frame.f_code.co_filename, set()).add(frame.f_lineno)
    return _trace_line
