"""The finished steps of an outside agent's unfinished episode, so that it can go on from the last of them.

They hold the agent's HOME, which no finished episode needs. So they lie beside the journal, in a hidden
folder that `publish` leaves out, and are deleted when the episode ends.
"""

import gzip
import json
import os
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from context_trials.harness.agents.session import StoredStep
from context_trials.harness.core.files import lines
from context_trials.harness.core.workspace import Workspace, remove_path
from context_trials.harness.core.workspace_state import Diff, apply_diff, path_of
from context_trials.harness.store.schema import dump, load

MAX_CHECKPOINT_BYTES = 200_000_000  # of one step's changes to HOME, and again to /tmp, before compression
Times = Mapping[str, int]  # by path, as in a diff: when the file was last changed, in nanoseconds


@dataclass(frozen=True)
class Checkpoint:
    step: StoredStep
    answers: tuple[str, ...]  # the journal's key for each model call so far
    home: Diff = field(default_factory=dict)
    scratch: Diff = field(default_factory=dict)  # its /tmp
    # Agents go by these to find their latest conversation, and to see if a file changed since they read it.
    home_times: Times = field(default_factory=dict)
    workspace_times: Times = field(default_factory=dict)


class Checkpoints:
    """With no `folder`, nothing is kept."""

    def __init__(self, folder: Path | None, session_key: str) -> None:
        self._folder = folder / session_key if folder else None

    def read(self) -> list[Checkpoint]:
        """Each builds on the one before, so they end at the first that is missing or damaged."""
        found: list[Checkpoint] = []
        if self._folder:
            with suppress(FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error, ValueError):
                for step in count():
                    data = gzip.decompress((self._folder / f"{step}.json.gz").read_bytes())
                    found.append(load(Checkpoint, json.loads(data)))
        return found

    def write(self, step: int, checkpoint: Checkpoint) -> None:
        if self._folder:
            # A later one is left from a try that took another course.
            (self._folder / f"{step + 1}.json.gz").unlink(missing_ok=True)
            data = gzip.compress(json.dumps(dump(checkpoint)).encode(), 1)
            lines.replace(self._folder / f"{step}.json.gz", data)

    def delete(self) -> None:
        if self._folder:
            remove_path(self._folder)


def restore_home(checkpoints: Sequence[Checkpoint], home: Path, workspace: Workspace) -> None:
    """The workspace already has its files, and gets their times."""
    for checkpoint in checkpoints:
        apply_diff(checkpoint.home, replace(workspace, root=home))
    for checkpoint in checkpoints:
        _set_times(checkpoint.home_times, home)
        _set_times(checkpoint.workspace_times, workspace.root)


def _set_times(times: Times, root: Path) -> None:
    for name, modified in times.items():
        path = root / path_of(name)
        with suppress(OSError, RuntimeError):  # a later step removed it
            if path.resolve().is_relative_to(root):
                os.utime(path, ns=(modified, modified))
