"""Tell the files that we wrote from the user's, and keep reads and writes inside our own folders."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from context_trials.harness.core.errors import BadInput

# The file that marks each kind of output, and keys that a user's own file of that name will not have.
MARKERS = {
    "run.json": {"format", "launches"},
    "report.json": {"sources", "files"},
    "grading.json": {"predictions", "selection"},
}


def refuse_to_overwrite(
    option: str, out: Path, is_ours: Callable[[Path], bool], names: Iterable[str] | None = None
) -> None:
    """We replace only what we wrote, and write through no link. Every command asks this before it writes.

    `names` are to be written in the folder `out`, which the user chose with `option`, and `is_ours` is asked
    of each that exists. With no `names` we take the whole folder, and `is_ours` is asked of that.
    """
    for place in (out, *out.parents):
        if os.path.isfile(place):  # noqa: PTH113  (`Path.is_file` raises at a name that is too long)
            raise BadInput(f"{option}: {place} is a file. Choose another place")
    if names is None and any(out.glob("[!.]*")) and not is_ours(out):
        raise BadInput(f"{option}: {out} holds other files, which could be overwritten. Choose another place")
    for path in (out / name for name in names or ()):
        if os.path.islink(path):  # noqa: PTH114
            raise BadInput(f"{option}: {path} is a symbolic link. Choose another place")
        if os.path.lexists(path) and not is_ours(path):
            raise BadInput(f"{option}: this would overwrite {path}. Choose another place")


def content_matches(file: Path, pattern: bytes) -> bool:
    """Whether a regular expression matches from the file's start. Not so if it cannot be read."""
    try:
        return file.is_file() and bool(re.match(pattern, file.read_bytes()))
    except OSError:
        return False


def read_marker(path: Path) -> dict[str, Any]:
    """The content of one of `MARKERS`. It is empty if the file is missing or is not ours."""
    try:
        data = json.loads(path.read_bytes()) if path.is_file() and not path.is_symlink() else None
    except (OSError, ValueError, RecursionError):
        return {}
    return data if isinstance(data, dict) and MARKERS[path.name] <= data.keys() else {}


def report_files(folder: Path) -> set[str]:
    """The relative paths that the last report in this folder wrote, its marker included."""
    names = read_marker(folder / "report.json").get("files")
    return {"report.json", *map(str, names)} if isinstance(names, list) else set()


def links(folder: Path) -> Iterator[Path]:
    """Every symbolic link under a folder. None is followed."""
    return filter(os.path.islink, sorted(folder.rglob("*")))


def refuse_outside_links(folder: Path) -> None:
    """We write no links. One in a folder from someone else could expose or damage any file of the user's."""
    for link in links(folder):
        # Unlike `resolve`, `realpath` does not raise at a loop of links.
        if not Path(os.path.realpath(link)).is_relative_to(folder.resolve()):
            raise BadInput(f"{link} is a symbolic link that leads out of {folder}: remove it")
