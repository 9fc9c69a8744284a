"""Make a virtual environment, and show it to a sandbox with no other Python package in sight."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.process import program_output
from context_trials.harness.core.workspace import Toolchain
from context_trials.tasks.releases import uv


def create_virtualenv(version: str, venv: Path) -> None:
    program_output([str(_find_python(version)), "-I", "-m", "venv", "--without-pip", str(venv)])


def install_wheels(venv: Path, requirements: Sequence[str]) -> None:
    """No code of theirs runs, so this needs no sandbox."""
    options = ("--only-binary", ":all:", "--no-compile-bytecode", "--link-mode", "copy")
    uv("pip", "install", "--quiet", "--python", str(venv), *options, "--", *requirements)
    # uv would compile with a Python that runs their .pth files. A file that does not compile is no fault.
    compile_all = "import compileall, sys; compileall.compile_dir(sys.argv[1], quiet=2)"
    program_output([str(venv / "bin/python"), "-I", "-S", "-c", compile_all, str(venv / "lib")])


@contextmanager
def keeping_its_python(venv: Path) -> Iterator[Path]:
    """For an install. Sandboxes are later shown what these links lead to, so it must not move them."""
    links = venv, venv / "bin", venv / "bin/python"
    before = [os.path.realpath(link) for link in links]
    yield Path(before[-1])
    if before != [os.path.realpath(link) for link in links]:
        raise BadInput(
            "setup replaced the virtual environment's Python. For another version, set tasks.python"
        )


def virtualenv_toolchain(venv: Path, activate: str) -> Toolchain:
    python = (venv / "bin/python").resolve()
    prefix = python.parents[1]
    # The user's own packages may include a later release of this repository, with the fix in it.
    hidden = {
        folder.resolve()
        for root in (prefix, Path("/usr"), Path("/usr/local"))
        for folder in root.glob("lib*/python*/*-packages")
    }
    return Toolchain(
        activate=activate,
        readable=(venv, python, prefix / "lib", prefix / "lib64"),
        hidden=tuple(sorted(hidden)),
    )


def _find_python(version: str) -> Path:
    """With no link on the way to it, so that the sandbox needs to see only its own folder."""
    # pyenv puts every version on PATH, but runs only those that are selected.
    shim = "shims" in Path(shutil.which(f"python{version}") or "").parts
    variables = {"PYENV_VERSION": version} if shim else {}
    find = ("python", "find", "--system", "--no-project", version)
    try:
        return Path(uv(*find, **variables).strip()).resolve()
    except BadInput:
        try:
            uv("python", "install", "--quiet", "--no-bin", version)
            return Path(uv(*find, "--managed-python").strip()).resolve()
        except BadInput as error:
            raise BadInput(f"python{version} is not on PATH, and uv could not install it ({error})") from None
