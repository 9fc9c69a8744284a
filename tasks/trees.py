"""A project's files in memory, so that one state of it can be compared with another and written out."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

# Every file gets this time. Otherwise `ls -t` would show where a bug was planted.
MODIFIED_AT = 946_684_800


@dataclass(frozen=True)
class File:
    stored_as = "File"
    data: bytes  # for a link, the path that it holds
    kind: Literal["plain", "executable", "link"] = "plain"


Tree = Mapping[str, File]  # by relative path
Changes = Mapping[str, File | None]  # None removes the file


def read_tree(root: Path, names: Iterable[str]) -> dict[str, File]:
    tree = {}
    for name in names:
        path = root / name
        if path.is_symlink():
            tree[name] = File(bytes(path.readlink()), "link")
        else:
            tree[name] = File(path.read_bytes(), "executable" if path.stat().st_mode & 0o100 else "plain")
    return tree


def write_tree(tree: Tree, root: Path) -> None:
    """`root` holds no links yet. Ours are made last, so nothing is written through one."""
    root.mkdir(parents=True, exist_ok=True)
    for name, file in sorted(tree.items(), key=lambda item: item[1].kind == "link"):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if file.kind == "link":
            path.symlink_to(os.fsdecode(file.data))
        else:
            path.write_bytes(file.data)
            path.chmod(0o755 if file.kind == "executable" else 0o644)
            os.utime(path, (MODIFIED_AT, MODIFIED_AT))


def apply_changes(tree: Tree, changes: Changes) -> dict[str, File]:
    return {name: file for name, file in {**tree, **changes}.items() if file is not None}


def changes_between(before: Tree, after: Tree) -> dict[str, File | None]:
    names = sorted({*before, *after})
    return {name: after.get(name) for name in names if before.get(name) != after.get(name)}


def overlay(lower: Tree, upper: Tree) -> dict[str, File]:
    """Both trees. Where one has a file and the other a folder of that name, `upper` wins too."""
    folders = {folder for name in upper for folder in _parents(name)}
    fitting = {
        name: file
        for name, file in lower.items()
        if name not in folders and not any(folder in upper for folder in _parents(name))
    }
    return {**fitting, **upper}


def _parents(name: str) -> list[str]:
    return [str(folder) for folder in PurePosixPath(name).parents]
