"""Adds each result of unittest to TEST_EVENTS. It is copied into the sandbox as `sitecustomize`."""

from __future__ import annotations  # it runs in the project's own Python, which may be old

import json
import os
import sys
import unittest

_stop_test, _add_success = unittest.TextTestResult.stopTest, unittest.TextTestResult.addSuccess
_events = os.environ.get("TEST_EVENTS", os.devnull)  # read now, since a test may clear the environment
_open = open  # or mock this
_passed: set[int] = set()


def add_success(result: unittest.TextTestResult, test: unittest.TestCase) -> None:
    _passed.add(id(test))
    _add_success(result, test)


def stop_test(result: unittest.TextTestResult, test: unittest.TestCase) -> None:
    module = type(test).__module__
    if module not in ("doctest", "unittest.loader"):  # the loader's tests stand for failed imports
        file = getattr(sys.modules.get(module), "__file__", "")
        name = test.id().replace(f"{module}.", "", 1)
        with _open(_events, "a") as events:
            events.write(json.dumps({"test": f"{file}::{name}", "passed": id(test) in _passed}) + "\n")
    _passed.discard(id(test))
    _stop_test(result, test)


if __name__ == "sitecustomize":
    unittest.TextTestResult.addSuccess = add_success  # type: ignore[method-assign, assignment]
    unittest.TextTestResult.stopTest = stop_test  # type: ignore[method-assign, assignment]
