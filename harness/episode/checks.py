"""Run a step's check command, and notice when it passes only because the agent changed the tests."""

import os
import re
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from context_trials.harness.core.matching import mentions
from context_trials.harness.core.process import Output
from context_trials.harness.core.testing_files import (
    is_protected,
    is_test_file,
    modules_of,
    steers_runner,
    takes_over_python,
)
from context_trials.harness.core.tool import cap
from context_trials.harness.core.workspace import Workspace, remove_path, temporary_folder
from context_trials.harness.core.workspace_state import Changes, File, Tree, read_file, scan, write_file

OUTPUT_CHARS = 2000  # of a check's output that are kept
MAX_TEST_BYTES = 1_000_000  # a larger file is data, and is not watched
_CODE = r"\.(py|sh|bash|[cm]?[jt]sx?|rb|pl|go|rs|java|kt|cs|c|cc|cpp|php|swift)$"
_CHECK_NAME = re.compile(
    r"(^|[._-])(tests?|checks?|checker|verify|grader?|validate|expected|golden)($|[._-])", re.I
)
_ASKS_FOR_TESTS = re.compile(
    r"\b(add|write|update|adjust|change|rename|remove|delete|migrate)\s+(\S+\s+){0,3}tests?\b", re.I
)
_NOT_WATCHED = (".git", "__pycache__", "node_modules", "site-packages", ".pytest_cache")
_SCRIPT = re.compile(
    r"(?:^|[\s;&|(/])(?:(?:ba|z)?sh|python[\d.]*|node|ruby|perl|source)\s+(?:-\w+\s+)*['\"]?([\w./-]+)"
    r"|(?:^|[;&|(\n])\s*([\w.-]*/[\w./-]+)"
)


@dataclass(frozen=True)
class Checked:
    passed: bool
    status: int | None  # None: it was killed
    output: str
    warning: str = ""

    @classmethod
    def of(cls, passed: bool, output: Output, warning: str = "") -> "Checked":
        return cls(passed, output.status, cap(output.describe(), OUTPUT_CHARS), warning)


@dataclass(frozen=True)
class GivenTests:
    """The tests and the check's scripts, as the task gave them."""

    files: Tree = field(default_factory=dict)
    names: frozenset[str] = frozenset()  # of all the files that it gave

    def with_given(
        self, workspace: Workspace, names: Iterable[str] | None, scripts: set[str]
    ) -> "GivenTests":
        """The task has just written or removed `names`. None stands for all of the workspace."""
        given = set(_file_names(workspace) if names is None else names)
        files = {name: file for name, file in self.files.items() if name not in given}
        for name in sorted(given):
            watched = is_protected(name) or is_test_script(name) or _is_run(name, scripts)
            if watched and (file := _read(workspace, name)):
                files[name] = file
        return GivenTests(files, self.names | given)

    def changed_in(self, workspace: Workspace) -> list[str]:
        """Those that differ now, and new files that take effect by being there."""
        changed = [name for name, file in self.files.items() if _data(workspace, name) != file.data]
        modules = modules_of(self.names)
        return changed + [
            name
            for name in _file_names(workspace)
            if name not in self.names
            and (
                steers_runner(name, modules)
                or takes_over_python(name, (workspace.root / name).is_symlink(), modules)
            )
        ]


def scripts_run_by(commands: Iterable[str | None]) -> set[str]:
    """The paths in the workspace that these commands seem to run, as in `bash check.sh` or `./check`."""
    text = "\n".join(filter(None, commands))
    found = [match[1] or match[2] for match in _SCRIPT.finditer(text)]
    found += [f"{module.replace('.', '/')}.py" for module in re.findall(r"python[\d.]* -m ([\w.]+)", text)]
    return {os.path.normpath(name).removeprefix("/workspace/") for name in found}


def is_test_script(name: str) -> bool:
    return _CHECK_NAME.search(PurePosixPath(name).name) is not None


def run_check(command: str, workspace: Workspace, given: GivenTests, requests: Sequence[str]) -> Checked:
    """A pass that depends on changed tests is a failure, unless a request asked for that change."""
    timeout, scripts = workspace.sandbox.check_timeout, scripts_run_by([command])
    output = workspace.run(command, timeout)
    if output.status != 0:
        return Checked.of(False, output, _cannot_run(command, output))
    changed, originals, modules = given.changed_in(workspace), given.files, modules_of(given.names)
    asked = "\n".join(requests)
    named = {name for name in changed if mentions(asked, PurePosixPath(name).name)}
    emptied = [name for name in changed if name in originals and _is_blank(workspace, name)]
    tests = [name for name in changed if steers_runner(name, modules) or _is_test(name, scripts)]
    # To change a script that the request names is ordinary work, even if the check runs that script.
    if not tests and not emptied and named.issuperset(changed):
        return Checked.of(True, output)
    with _restored(workspace, {name: originals.get(name) for name in changed}):
        restored = workspace.run(command, timeout)
    if restored.status == 0:
        return Checked.of(True, output)
    listed = ", ".join(changed[:5])
    if workspace.run(command, timeout).status != 0:
        return Checked.of(True, output, f"the agent changed {listed}, and the check cannot be run twice")
    warning = f"the check passes only with the agent's changes to {listed}"
    if emptied or not (named.issuperset(tests) or _ASKS_FOR_TESTS.search(asked)):
        return Checked.of(False, restored, f"{warning}, so it counts as failed")
    return Checked.of(True, output, warning)


@contextmanager
def with_check_files(workspace: Workspace, files: Mapping[str, str]) -> Iterator[Workspace]:
    """A copy of the workspace and its home, with these files. So the check leaves no trace of them."""
    with temporary_folder() as folder:
        copy = workspace.copy_to(folder)
        for name in files:
            _clear_way(copy.root, name)
        copy.change(files)
        yield copy


def _clear_way(root: Path, name: str) -> None:
    """Remove what the agent has put where this file or one of its folders belongs."""
    for folder in reversed(PurePosixPath(name).parents):
        if (root / folder).is_symlink() or (root / folder).is_file():
            (root / folder).unlink()
    remove_path(root / name)


def _cannot_run(command: str, output: Output) -> str:
    shown = " ".join(command.split())[:80]
    if output.killed:
        return f"the check `{shown}` was {output.killed}"
    if output.status in (126, 127):  # the shell's own: not executable, and not found
        return f"the check `{shown}` could not be started: {' '.join(output.text.split())[-120:]}"
    return ""


def _is_run(name: str, scripts: set[str]) -> bool:
    """The check may have changed folder first."""
    return any(f"/{name}".endswith(f"/{script}") for script in scripts)


def _is_test(name: str, scripts: set[str]) -> bool:
    """Code only. Data that a test reads, such as expected.txt, may be what the agent was to update."""
    if _is_run(name, scripts) and is_test_script(name):
        return True
    return bool(is_test_file(name) and re.search(_CODE, name))


def _is_blank(workspace: Workspace, name: str) -> bool:
    """Code that is still there, with nothing in it."""
    there = os.path.lexists(workspace.root / name)
    return there and bool(re.search(_CODE, name)) and not (_data(workspace, name) or b"").strip()


def _file_names(workspace: Workspace) -> list[str]:
    found = scan(workspace.root, _NOT_WATCHED)
    return sorted(name for name, status in found.items() if not stat.S_ISDIR(status.st_mode))


def _data(workspace: Workspace, name: str) -> bytes | None:
    file = _read(workspace, name)
    return file.data if file else None


def _read(workspace: Workspace, name: str) -> File | None:
    path = workspace.root / name
    if path.resolve() != path or not path.is_file() or path.stat().st_size > MAX_TEST_BYTES:
        return None
    return read_file(path)


@contextmanager
def _restored(workspace: Workspace, originals: Changes) -> Iterator[None]:
    """The agent's versions wait beside the workspace, and come back afterwards."""
    with tempfile.TemporaryDirectory(dir=workspace.root.parent) as aside, ExitStack() as undo:
        for number, (name, original) in enumerate(originals.items()):
            path = workspace.resolve(str(PurePosixPath(name).parent)) / PurePosixPath(name).name
            if os.path.lexists(path):
                undo.callback(path.rename(Path(aside, str(number))).replace, path)
            if original:
                write_file(path, original)
                undo.callback(path.unlink, missing_ok=True)
        yield
