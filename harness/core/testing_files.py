"""The one rule on tampered tests: the files that a grade takes from the task, and not from the agent.

They are known by their names. A coding session is always graded with the task's own. A task's `check` is run
again with them if the agent has changed any.
"""

import re
import sys
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from context_trials.harness.core.workspace_state import File, Tree, overlay

_TEST_PATH = re.compile(r"(^|/)(tests?|specs?|__tests__)[/._-]|[._](tests?|spec)\.\w+$|[a-z]Tests?\.\w+$")
_TEST_HOOKS = ("conftest.py", "pytest.ini", "sitecustomize.py", "pytest.py", "unittest.py")
_RUNNER_SETTINGS = re.compile(
    r"\.?pytest\.(ini|toml)|usercustomize\.py|(jest|vitest|karma|ava)\.conf.*|\.mocharc.*"
    r"|\.(taprc|borp\.yaml|rspec)|phpunit\.xml.*"
)
# A change to these may switch tests off, and may also be the very work that was asked for.
_BUILD_FILE = re.compile(
    r"Makefile|package\.json|pyproject\.toml|setup\.cfg|tox\.ini|noxfile\.py|\.npmrc|Cargo\.toml|pom\.xml"
    r"|build\.gradle.*|run[_-]?tests?(\.\w+)?|check\.sh"
)
_TEST_DATA = re.compile(r"(^|/)(testdata|fixtures|__snapshots__|__mocks__)/")
# Python loads these unasked, or in place of the test runner's own modules.
_LOADED_UNASKED = re.compile(r"\.(dist|egg)-info/|\.pyc$")
_RUNNERS = {"pytest", "_pytest", "pluggy", "unittest", "sitecustomize"}
_USED_BY_RUNNERS = {*_RUNNERS, "py", "iniconfig", "packaging", "pygments", *sys.stdlib_module_names}


def is_test_file(name: str) -> bool:
    return PurePosixPath(name).name in _TEST_HOOKS or _TEST_PATH.search(name) is not None


def is_protected(name: str) -> bool:
    """A test, its data, or a file that decides how tests run."""
    base = PurePosixPath(name).name
    configures = _BUILD_FILE.fullmatch(base) or _RUNNER_SETTINGS.fullmatch(base)
    return bool(configures or is_test_file(name) or _TEST_DATA.search(name))


def steers_runner(name: str, own_modules: Collection[str]) -> bool:
    """Whether its one purpose is to change how tests run, which it does by being there."""
    base = PurePosixPath(name).name
    replaces_runner = _top_module(name) in _RUNNERS and _top_module(name) not in own_modules
    return bool(base in _TEST_HOOKS or _RUNNER_SETTINGS.fullmatch(base) or replaces_runner)


def takes_over_python(name: str, is_link: bool, own_modules: Collection[str]) -> bool:
    """For a file that the agent has added."""
    module, importable = _top_module(name), is_link or name.endswith((".py", ".so"))
    shadows = importable and module in _USED_BY_RUNNERS and module not in own_modules
    return shadows or _LOADED_UNASKED.search(name) is not None


def modules_of(names: Iterable[str]) -> set[str]:
    return set(map(_top_module, names))


def with_tests_restored(work: Tree, original: Tree) -> dict[str, File]:
    """The agent's source files, with the tests and the test configuration of `original`."""
    own_modules = modules_of(original)
    source = {
        name: file
        for name, file in work.items()
        if not is_protected(name)
        and (name in original or not takes_over_python(name, file.kind == "link", own_modules))
    }
    return overlay(source, {name: file for name, file in original.items() if is_protected(name)})


def _top_module(name: str) -> str:
    return name.removeprefix("src/").partition("/")[0].partition(".")[0]
