"""Find and remove installed copies of a project, since they hold the answers.

`pip install .` makes one, and so does a dependency that needs the project itself. Programs bring their own:
Google's Cloud SDK has sqlparse and pyasn1.
"""

import json
import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from context_trials.harness.core.files.folder import Folder
from context_trials.harness.core.process import program_output
from context_trials.harness.core.testing_files import is_test_file
from context_trials.harness.core.workspace import MOUNT, remove_path
from context_trials.harness.sandboxes.bubblewrap import SYSTEM

_SITE = "lib/python*/site-packages"
_MODULE = re.compile(r"(src/)?(\w+)(\.py|/__init__\.py)")
_CRATE = re.compile(r'^\[package\].*?^name\s*=\s*"([\w-]+)"', re.MULTILINE | re.DOTALL)
_GO_MODULE = re.compile(r"^module\s+(\w[\w./~-]*?)(?:/v\d+)?\s", re.MULTILINE)
# Many projects have these, and some install them by mistake. So they are no sign of a copy.
_COMMON_MODULES = {"benchmarks", "conftest", "docs", "examples", "scripts", "setup", "test", "tests", "tools"}
# Many modules share only a name, such as `config`. A copy, even years older, also has many of the same lines.
MIN_SHARE_OF_LINES, MIN_SHARED_LINES = 0.1, 3
MIN_LINE_BYTES = 30


def python_modules(project: Folder) -> tuple[str, ...]:
    return tuple(sorted({found[2] for name in project.files if (found := _MODULE.fullmatch(name))}))


def package_names(project: Folder) -> tuple[str, ...]:
    """The names under which pip or npm would install it."""
    names = [module for module in python_modules(project) if module not in _COMMON_MODULES]
    if name := _npm_name(project.path):
        names.append(name)
    return tuple(names)


def system_copies(project: Folder) -> list[Path]:
    """Copies of its modules in the system folders that a sandbox shows. Outer ones come first."""
    npm_name = _npm_name(project.path)
    copies = []
    for path in _system_modules(tuple(name.rpartition("/")[2] for name in package_names(project))):
        if npm_name and _npm_name(path) == npm_name:  # npm itself brings some 200 packages
            copies.append(path)
            continue
        places = (project.path / root / path.name for root in ("", "src"))
        ours = {line for place in places for line in _telling_lines(place)}
        if len(ours & _telling_lines(path)) >= max(MIN_SHARED_LINES, MIN_SHARE_OF_LINES * len(ours)):
            copies.append(path)
    return copies


@cache
def _system_modules(names: tuple[str, ...]) -> list[Path]:
    """`find` is several times as fast as `os.walk`. It exits with 1 if a folder is missing or locked."""
    wanted = [*names, *(f"{name}.py" for name in names)]
    if not wanted:
        return []
    any_name = [word for name in wanted for word in ("-o", "-name", name)][1:]
    argv = ["find", *map(str, SYSTEM), "(", *any_name, ")", "!", "-type", "l", "-print0"]
    listed = program_output(argv, statuses=(0, 1), env={"PATH": os.defpath})
    found = {Path(os.fsdecode(name)) for name in listed.split(b"\0")}
    return sorted(path for path in found if path.name in wanted)  # to find, a name is a pattern


def _telling_lines(module: Path) -> set[bytes]:
    files = [module] if module.suffix == ".py" else module.rglob("*.py")
    texts = (file.read_bytes() for file in files if os.access(file, os.R_OK) and file.is_file())
    lines = (line.strip() for text in texts for line in text.splitlines())
    code = (line for line in lines if not line.startswith((b"#", b"import ", b"from ")))
    return {line for line in code if len(line) >= MIN_LINE_BYTES}


def remove_python_modules(venv: Path, modules: Iterable[str]) -> None:
    for module in modules:
        for pattern in (module, f"{module}.py", f"__pycache__/{module}.*"):
            for path in _inside(venv, venv.glob(f"{_SITE}/{pattern}")):
                remove_path(path)


def remove_installed_project(project: Path, installed: Path, source: Folder) -> None:
    """What pip installed from the folder `project`, and what others installed under one of its names.

    `project` is the copy of `source` in which the install ran, and `installed` is where it installed to.
    """
    venv = installed / "venv"
    for origin in _inside(venv, venv.glob(f"{_SITE}/*.dist-info/direct_url.json")):
        url = json.loads(origin.read_bytes())["url"]
        if url.startswith((project.resolve().as_uri(), Path(MOUNT).as_uri())):
            _strip_distribution(origin.parent)
    copies: list[Path] = []
    # A repository may hold several packages. Those among its tests are made up, and may share a real name.
    for manifest in (source.path / name for name in source.files if not is_test_file(name)):
        if manifest.name == "package.json" and (name := _npm_name(manifest.parent)):
            copies += project.glob(f"**/node_modules/{name}")
            # Under another name too, as `"old": "npm:name@1"` installs it.
            copies += [path for path in project.glob("node_modules/*") if _npm_name(path) == name]
        elif manifest.name == "Cargo.toml" and (name := _found(_CRATE, manifest)):
            copies += installed.glob(f"crates/{name}-[0-9]*.*")
        elif manifest.name == "go.mod" and (name := _found(_GO_MODULE, manifest)):
            escaped = re.sub("[A-Z]", lambda letter: f"!{letter[0].lower()}", name)
            for pattern in ("{}@*", "{}/v[0-9]*@*", "cache/download/{}/**/*.zip"):
                copies += installed.glob(f"go-modules/{pattern.format(escaped)}")
    for path in (*_inside(project, copies), *_inside(installed, copies)):
        remove_path(path)


def _found(pattern: re.Pattern[str], file: Path) -> str | None:
    match = pattern.search(file.read_text(errors="replace")) if file.is_file() else None
    return match[1] if match else None


def _inside(folder: Path, paths: Iterable[Path]) -> list[Path]:
    """An install may leave links and names that lead out of its folder, to files that are the user's."""
    real = folder.parent.resolve() / folder.name
    return [path for path in paths if path.name != ".." and path.parent.resolve().is_relative_to(real)]


def _npm_name(project: Path) -> str | None:
    try:
        return str(json.loads((project / "package.json").read_bytes())["name"])
    except (OSError, ValueError, KeyError, TypeError):  # npm could not have installed it
        return None


def _strip_distribution(info: Path) -> None:
    """Keep only its name, version and entry points, which tests may ask for."""
    metadata = info / "METADATA"
    if not metadata.is_symlink():
        metadata.write_bytes(metadata.read_bytes().partition(b"\n\n")[0] + b"\n")  # the rest is its README
    names = (line.rsplit(",", 2)[0] for line in (info / "RECORD").read_text().splitlines())
    files = (info.parent / name for name in names if name and not name.startswith(info.name))
    for path in _inside(info.parent, files):
        remove_path(path)
