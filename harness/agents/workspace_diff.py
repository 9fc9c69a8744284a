"""What an outside agent changed in the workspace during one step, in a form that can be applied again."""

import base64
import os
import stat
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import quote, unquote_to_bytes

from context_trials.harness.core.errors import SandboxError
from context_trials.harness.core.machine import is_machine_error
from context_trials.harness.core.secrets import Secrets
from context_trials.harness.core.workspace import Workspace, remove_path

MAX_DIFF_BYTES = 50_000_000  # before compression
Snapshot = Mapping[str, tuple[int, ...]]  # by path: its mode, and what shows that its content changed


@dataclass(frozen=True)
class Change:
    stored_as = "Change"
    kind: Literal["file", "folder", "link", "removed"]
    data: str = ""  # a file's bytes or a link's target, compressed and in base 64
    mode: int = 0


Diff = Mapping[str, Change]  # by path, quoted as in a URL, since a name may hold any bytes


def snapshot(root: Path, skipped: str = "__pycache__") -> Snapshot:
    """Folders with the name `skipped` are left out."""
    found: dict[str, tuple[int, ...]] = {}
    for parent, folders, files in os.walk(root, onerror=_unless_locked):
        folders[:] = [name for name in folders if name != skipped]
        for name in (*folders, *files):
            path = Path(parent, name)
            try:
                status = path.lstat()
            except OSError:  # the agent has locked its folder
                continue
            if stat.S_ISDIR(status.st_mode):
                found[_name(path, root)] = (status.st_mode,)
            elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                stamps = status.st_ino, status.st_ctime_ns, status.st_mtime_ns
                found[_name(path, root)] = status.st_mode, status.st_size, *stamps
    return found


def times_since(before: Snapshot, now: Snapshot) -> dict[str, int]:
    """When each file that has changed was last written."""
    return {
        name: status[-1] for name, status in now.items() if len(status) > 1 and before.get(name) != status
    }


def diff_between(
    before: Snapshot, now: Snapshot, root: Path, secrets: Secrets, max_bytes: int = MAX_DIFF_BYTES
) -> Diff | None:
    """None if it is too large to store, or holds a file that cannot be read."""
    changed = {name: status for name, status in now.items() if before.get(name) != status}
    if sum(status[1] for status in changed.values() if len(status) > 1) > max_bytes:
        return None
    diff = {name: Change("removed") for name in before if name not in now}
    try:
        diff |= {name: _read(root / path_of(name), status[0], secrets) for name, status in changed.items()}
    except OSError as error:
        _unless_locked(error)
        return None
    return dict(sorted(diff.items()))


def apply_diff(diff: Diff, workspace: Workspace) -> None:
    """Removals go first and from the inside out, so that none follows a link that the diff makes."""
    try:
        for name in sorted(diff, reverse=True):
            if diff[name].kind == "removed":
                remove_path(_place(name, workspace))
        for name in sorted(diff):
            if diff[name].kind != "removed":
                _write(_place(name, workspace), diff[name])
    except OSError as error:
        raise SandboxError(f"the agent's changes could not be applied again: {error.strerror}") from error


def _unless_locked(error: OSError) -> None:
    """An agent can lock a file or make its path too long. A fault of the machine must not pass for that."""
    if is_machine_error(error):
        raise error


def _read(path: Path, mode: int, secrets: Secrets) -> Change:
    if stat.S_ISDIR(mode):
        return Change("folder", mode=mode & 0o777)
    if stat.S_ISLNK(mode):
        return Change("link", _packed(os.fsencode(path.readlink())))
    return Change("file", _packed(secrets.blank(path.read_bytes())), mode & 0o777)


def _write(path: Path, change: Change) -> None:
    if change.kind == "folder":
        if path.is_symlink() or not path.is_dir():
            remove_path(path)
        path.mkdir(parents=True, exist_ok=True)
        path.chmod(change.mode | stat.S_IRWXU)  # its files are still to be written
        return
    remove_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    data = zlib.decompress(base64.b64decode(change.data))
    if change.kind == "link":
        path.symlink_to(os.fsdecode(data))
    else:
        path.write_bytes(data)
        path.chmod(change.mode)


def _place(name: str, workspace: Workspace) -> Path:
    """Always inside the workspace. The last part may be a link, and is not followed."""
    path = PurePosixPath(path_of(name))
    if path.name in ("", ".."):
        raise SandboxError(f"a recorded change has the path {name!r}")
    return workspace.resolve(str(path.parent)) / path.name


def _packed(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def _name(path: Path, root: Path) -> str:
    return quote(os.fsencode(path.relative_to(root)))


def path_of(name: str) -> str:
    return os.fsdecode(unquote_to_bytes(name))
