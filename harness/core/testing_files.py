"""The one rule on tampered tests: the files that a grade takes from the task, and not from the agent.

A coding session is always graded with the task's own, and its test files are those that the runner runs. A
task's `check` gives no report, so there they are known by their names, and it is run again with them if the
agent has changed any.
"""

import re
import sys
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import PurePosixPath

from context_trials.harness.core.workspace_state import File, Tree, overlay

_TEST_PATH = re.compile(r"(^|/)(tests?|specs?|__tests__)[/._-]|[._](tests?|spec)\.\w+$|[a-z]Tests?\.\w+$")
_TEST_HOOKS = ("conftest.py", "pytest.ini", "sitecustomize.py", "pytest.py", "unittest.py")
_RUNNER_SETTINGS = re.compile(
    r"\.?pytest\.(ini|toml)|usercustomize\.py|(jest|vitest|karma|ava)\.conf.*|\.mocharc.*"
    r"|\.(taprc|borp\.yaml|rspec)|phpunit\.xml.*|(jest|vitest)\.(setup|workspace)\..*|setupTests\.\w+"
)
# A change to these may switch tests off, and may also be the very work that was asked for.
_BUILD_FILE = re.compile(
    r"Makefile|package\.json|pyproject\.toml|setup\.cfg|tox\.ini|noxfile\.py|\.npmrc|Cargo\.toml|pom\.xml"
    r"|build\.gradle.*|run[_-]?tests?(\.\w+)?|check\.sh|go\.(mod|sum|work)|vite\.config\..*"
    r"|[jt]sconfig.*\.json|babel\.config\..*|\.babelrc.*"
)
_TEST_DATA = re.compile(r"(^|/)(testdata|fixtures|__snapshots__|__mocks__|\.cargo)/")
_NAMED_AS_TEST = re.compile(r"(tests?|test[_-].*|.*[._-]tests?|.*Tests?)\.\w+|.*[._-]spec\.(?!py|go|rs)\w+")
_TEST_FOLDERS = ("test", "tests", "testing", "spec", "specs", "__tests__")
_IN_TEST_FOLDER = re.compile(r"(^|/)(tests?|__tests__)/|^specs?/.*\.(?!py|go|rs)\w+$")
_SUPPORT = re.compile(r"__init__|conftest|helper|fixture|support|common|testdata|(^|/)(utils?|run)[./]")
# Rust keeps unit tests in the source file, in a module that rustfmt closes at the start of a line.
_INLINE_TESTS = re.compile(rb"^#\[cfg\(test\)\]\s+mod \w+ \{\r?$.*?^\}\r?$", re.MULTILINE | re.DOTALL)
# Python loads these unasked, or in place of the test runner's own modules.
_LOADED_UNASKED = re.compile(r"\.(dist|egg)-info/|\.pyc$")
_RUNNERS = {"pytest", "_pytest", "pluggy", "unittest", "sitecustomize"}
_USED_BY_RUNNERS = {*_RUNNERS, "py", "iniconfig", "packaging", "pygments", *sys.stdlib_module_names}


def is_test_file(name: str) -> bool:
    return PurePosixPath(name).name in _TEST_HOOKS or _TEST_PATH.search(name) is not None


def is_protected(name: str) -> bool:
    """A test, its data, or a file that decides how tests run."""
    return _supports_tests(name) or is_test_file(name)


def likely_tests(names: Iterable[str]) -> list[str]:
    """A first guess at the files that a runner runs."""
    code = [name for name in names if not _supports_tests(name)]
    named = list(filter(_is_named_as_test, code))
    return named or [name for name in code if _IN_TEST_FOLDER.search(name) and not _SUPPORT.search(name)]


def protected_among(names: Iterable[str], test_files: Collection[str]) -> set[str]:
    """Given the files that the runner runs: those, their helpers, their data and their settings."""
    run = set(test_files)
    beside = {PurePosixPath(name).parent for name in run}
    folders = {
        folder for name in run for folder in PurePosixPath(name).parents if folder.name in _TEST_FOLDERS
    }
    inside = ("test/", "tests/", *(f"{folder}/" for folder in folders))
    return {
        name
        for name in names
        if name in run
        or name.startswith(inside)
        or _supports_tests(name)
        or (_is_named_as_test(name) and PurePosixPath(name).parent in beside)
    }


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


def with_tests_restored(
    work: Tree, original: Tree, test_files: Collection[str], expected: Collection[str] = ()
) -> dict[str, File]:
    """The agent's source files, with the tests and the test configuration of `original`.

    `expected` are the files that the real change touches. They are source, whatever they are called.
    """
    own_modules = modules_of(original)
    protected = protected_among({*work, *original}, test_files).difference(expected)

    def is_source(name: str, file: File) -> bool:
        if name in original or name in expected:
            return name not in protected
        steers = "node_modules/" in name or takes_over_python(name, file.kind == "link", own_modules)
        return not (steers or name in protected)

    source = {name: file for name, file in work.items() if is_source(name, file)}
    for name, file in source.items():
        if name.endswith(".rs") and name in original:
            source[name] = _with_inline_tests(file, original[name])
    return overlay(source, {name: file for name, file in original.items() if name in protected})


def _with_inline_tests(file: File, original: File) -> File:
    theirs = iter(_INLINE_TESTS.findall(original.data))
    return replace(file, data=_INLINE_TESTS.sub(lambda own: next(theirs, own[0]), file.data))


def _is_named_as_test(name: str) -> bool:
    return _NAMED_AS_TEST.fullmatch(PurePosixPath(name).name) is not None


def _supports_tests(name: str) -> bool:
    base = PurePosixPath(name).name
    configures = base in _TEST_HOOKS or _BUILD_FILE.fullmatch(base) or _RUNNER_SETTINGS.fullmatch(base)
    return bool(configures or _TEST_DATA.search(name))


def _top_module(name: str) -> str:
    return name.removeprefix("src/").partition("/")[0].partition(".")[0]
