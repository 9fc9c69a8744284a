"""A folder that a task starts from: which of its files the agent gets, and the hash of those."""

import hashlib
import os
import shutil
import stat
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from context_trials.harness.core.files.git import is_key_file, not_ignored
from context_trials.harness.core.files.outputs import read_marker, report_files
from context_trials.harness.core.notices import first_few
from context_trials.harness.core.settings import INCIDENTAL, digest


@dataclass(frozen=True)
class Folder:
    """It is known by its content, so a task stays the same when it moves.

    Only what is listed here is ever copied. A run folder that appears in it later is not.
    """

    stored_as = "Folder"
    path: Path = field(metadata=INCIDENTAL)
    content: str
    # The SHA-256 of each file, by its relative path. For a link, that of the path which it holds.
    files: Mapping[str, str] = field(metadata=INCIDENTAL)
    empty_folders: tuple[str, ...] = field(default=(), metadata=INCIDENTAL)
    left_out: Mapping[str, str] = field(default_factory=dict, metadata=INCIDENTAL)  # why, by relative path
    executables: tuple[str, ...] = field(default=(), metadata=INCIDENTAL)
    links: tuple[str, ...] = field(default=(), metadata=INCIDENTAL)

    @classmethod
    def at(cls, path: Path, task_file: Path | None = None, include_ignored: bool = False) -> "Folder":
        """Without `.git`, the task file, our own output and, unless asked for, ignored files and keys."""
        path = path.resolve(strict=True)
        allowed = None if include_ignored or not path.is_dir() else not_ignored(path)
        content = hashlib.sha256()
        files, empty_folders, left_out = {}, [], {}
        entries = dict(_entries(path, task_file, allowed, set()))
        if not include_ignored:
            entries |= dict.fromkeys(_untracked_keys(path, entries), "likely to hold keys")
        for entry, reason in entries.items():
            name = entry.relative_to(path).as_posix()
            if reason:
                left_out[name] = reason
            elif _is_folder(entry):
                empty_folders.append(name)
            else:
                data = bytes(entry.readlink()) if entry.is_symlink() else entry.read_bytes()
                file_hash = hashlib.sha256(data)
                content.update(os.fsencode(name) + file_hash.digest())
                files[name] = file_hash.hexdigest()
        links = tuple(name for name in files if (path / name).is_symlink())
        executables = tuple(name for name in files if name not in links and is_executable(path / name))
        return cls(path, content.hexdigest(), files, tuple(empty_folders), left_out, executables, links)

    def modes(self) -> dict[str, str]:
        """What `content` does not cover, by path. Other permissions vary with the umask, so none count."""
        kinds = {"executable": self.executables, "link": self.links, "folder": self.empty_folders}
        return {name: kind for kind, names in kinds.items() for name in names}

    @property
    def cache_key(self) -> str:
        """The same for two folders only if a copy of one can stand in for the other."""
        return digest(self.content, repr(self.modes()))

    def describe(self) -> str:
        text = f"The agent can read {self.path} (files: {len(self.files):,})."
        for reason in dict.fromkeys(self.left_out.values()):
            names = [name for name in self.left_out if self.left_out[name] == reason]
            text += f" Left out as {reason}: {first_few(names, 5)}."
        return text

    def copy_to(self, root: Path) -> None:
        for name in self.empty_folders:
            (root / name).mkdir(parents=True, exist_ok=True)
        for name in self.files:
            copy = root / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self.path / name, copy, follow_symlinks=False)
            if not copy.is_symlink():  # the copy of a read-only file is still the agent's to change
                copy.chmod(copy.stat().st_mode | stat.S_IWUSR)

    def pack(self, archive: BinaryIO) -> None:
        """Write its files as a tar archive, for another machine."""
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name in (".", *self.empty_folders, *self.files):
                tar.add(self.path / name, name, recursive=False)


def is_executable(file: Path) -> bool:
    return bool(file.stat().st_mode & stat.S_IXUSR)


def _untracked_keys(folder: Path, entries: Mapping[Path, str]) -> list[Path]:
    keys = [entry for entry, reason in entries.items() if not reason and is_key_file(entry.name)]
    tracked = not_ignored(folder, untracked=False) if keys else None
    return [entry for entry in keys if entry not in (tracked or ())]


def _entries(
    folder: Path, task_file: Path | None, allowed: set[Path] | None, reports: set[Path]
) -> Iterator[tuple[Path, str]]:
    """Files, links and empty folders in a fixed order, each with the reason to leave it out, if any."""
    reports = reports | {folder / name for name in report_files(folder)}
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        is_folder = _is_folder(entry)
        if entry.name == ".git" or not (is_folder or entry.is_symlink() or entry.is_file()):
            continue
        if task_file and os.access(entry, os.F_OK) and entry.samefile(task_file):
            yield entry, "the task file"
        elif allowed is not None and entry not in allowed and not _holds_only_folders(entry):
            yield entry, "ignored by git"
        elif entry in reports or (is_folder and _is_output(entry)):
            yield entry, "our own output"
        elif is_folder:
            yield from list(_entries(entry, task_file, allowed, reports)) or [(entry, "")]
        else:
            yield entry, ""


def _is_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def _is_output(folder: Path) -> bool:
    return bool(read_marker(folder / "run.json") or read_marker(folder / "grading.json"))


def _holds_only_folders(path: Path) -> bool:
    """Git lists no such folder, whether it is ignored or not."""
    return _is_folder(path) and os.access(path, os.R_OK) and all(map(_holds_only_folders, path.iterdir()))
