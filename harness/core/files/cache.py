"""The user's cache folder, for things that take long to make and are the same every time."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from context_trials.harness.core.files import lines, private
from context_trials.harness.core.files.remove import remove_path
from context_trials.harness.core.machine import examining_failures, machine_faults


def cache_root() -> Path:
    root = Path(os.environ.get("CONTEXT_TRIALS_CACHE") or platformdirs.user_cache_dir("context-trials"))
    return root.expanduser().absolute()


@machine_faults()
def cached(
    name: str,
    make: Callable[[Path], object],
    valid: Callable[[Path], bool] = Path.exists,
    shared: bool = False,
) -> Path:
    """The file or folder `name`, made once by `make(path)` even when several processes ask at once.

    It may be a copy of the user's code, so other users cannot reach it unless it is `shared`.
    """
    path = cache_root() / name if shared else _private_entry(name)
    finished = path.with_name(f"{path.name}.finished")
    if finished.exists() and valid(path):
        return path
    with filelock.FileLock(path.with_name(f"{path.name}.lock")):
        if not (finished.exists() and valid(path)):
            # Made in place, not renamed: a virtual environment knows its own path.
            finished.unlink(missing_ok=True)
            remove_path(path)
            try:
                make(path)
            except BaseException:
                remove_path(path)  # half of it may be what fills the disk
                raise
            finished.touch()
    return path


@machine_faults()
def cached_finding(
    name: str,
    find: Callable[[], Any],
    programs: Callable[[], str],
    keep: Callable[[Any], bool] = lambda _: True,
) -> Any:
    """The JSON data that `find` learns by running commands, from the cache after the first time.

    What the machine may have swayed is found once more, and is not kept if it is still in doubt. What a
    missing program may have swayed, as it may any finding with a `reason` to reject, is kept only until the
    sandbox's `programs` change.
    """
    path = _private_entry(name)
    with filelock.FileLock(path.with_name(f"{path.name}.lock")):
        with suppress(FileNotFoundError, ValueError, KeyError):  # a crash may leave an empty file
            record = json.loads(path.read_bytes())
            if record["programs"] is None or record["programs"] == programs():
                return record["found"]
        for _ in range(2):
            with examining_failures() as doubts:
                found = json.loads(json.dumps(find()))
            if not doubts.short_of_resources:
                break
        if keep(found) and not doubts.short_of_resources:
            rejected = isinstance(found, dict) and "reason" in found
            present = programs() if doubts.missing_program or rejected else None
            lines.replace(path, json.dumps({"found": found, "programs": present}).encode())
        return found


def _private_entry(name: str) -> Path:
    """The folder around it is closed, since a copy must keep its own modes."""
    path = cache_root() / name
    private.make_folder(path.parent)
    private.restrict(path.parent)
    return path
