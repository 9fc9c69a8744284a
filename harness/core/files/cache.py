"""The user's cache folder, for things that take long to make and are the same every time."""

import os
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs

from context_trials.harness.core.files import private
from context_trials.harness.core.files.remove import remove_path
from context_trials.harness.core.machine import machine_faults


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
    path = cache_root() / name
    if not shared:
        # The folder around it is closed, since a copy must keep its own modes.
        private.make_folder(path.parent)
        private.restrict(path.parent)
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
