"""From a test log to a verdict, by the `swebench` package's own parsers and report."""

import tempfile
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

from context_trials.harness.core.environ import temporary_environ
from context_trials.harness.core.errors import SandboxError
from context_trials.harness.core.extras import import_extra
from context_trials.harness.core.machine import KILLED
from context_trials.harness.core.process import Output
from context_trials.tasks.swebench.instances import Instance, Unusable

_IMPORTING = threading.Lock()


@dataclass(frozen=True)
class Verdict:
    status: str  # resolved, unresolved, empty, not_applied, timeout or no_results
    passed: frozenset[str] = frozenset()  # of the tests that the instance lists
    log: str = ""
    install_error: str | None = None  # empty if there was none, and None where nothing is installed

    @property
    def resolved(self) -> bool:
        return self.status == "resolved"


@cache
def swebench_module(module: str) -> Any:
    """A module of swebench's harness. Importing it reads `.env` into the environment, which is undone."""
    with _IMPORTING, temporary_environ():
        return import_extra(f"swebench.harness.{module}", "swebench")


def make_spec(instance: Instance) -> Any:
    """The instance must have swebench 5's columns."""
    if instance.log_parser not in swebench_module("log_parsers").PARSER_REGISTRY:
        raise Unusable(f"swebench has no log parser {instance.log_parser!r}")
    if instance.eval_type not in [kind.value for kind in swebench_module("constants").EvalType]:
        raise Unusable(f"swebench has no eval_type {instance.eval_type!r}")
    tests = {"FAIL_TO_PASS": list(instance.fail_to_pass), "PASS_TO_PASS": list(instance.pass_to_pass)}
    return swebench_module("utils").make_test_spec({**vars(instance), **tests, "image_assets": None})


def read_log(spec: Any, output: Output) -> Verdict:
    if output.killed:
        return Verdict("timeout", log=output.describe())
    if output.status in KILLED:  # not by us. An episode is blamed only if it happens again
        raise SandboxError("the tests were killed, perhaps for want of memory")
    prediction = {"instance_id": spec.instance_id, "model_patch": ""}
    with tempfile.NamedTemporaryFile("w", errors="replace") as log:  # in the encoding that swebench reads
        log.write(output.text)
        log.flush()
        report = swebench_module("grading").get_eval_report(spec, prediction, log.name, True)[
            spec.instance_id
        ]
    if "tests_status" not in report:
        return Verdict("no_results", log=output.text)
    passed = frozenset(test for group in report["tests_status"].values() for test in group["success"])
    return Verdict("resolved" if report["resolved"] else "unresolved", passed, output.text)
