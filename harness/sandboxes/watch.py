"""Faults of the machine during an episode. They are never scored, and what they touched is never journalled.

The evidence comes from the kernel and from our own system calls, since an agent can print anything.
"""

import errno
import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from context_trials.harness.core.errors import Halt, SandboxError
from context_trials.harness.core.process import POLL_SECONDS, Output
from context_trials.harness.core.workspace import Workspace

# A disk with less room is full. The margin is for a program that deletes what it could not finish writing.
MIN_FREE_BYTES, MIN_FREE_FILES = 4_000_000, 50
# An episode that holds more than this has filled the disk itself, and is scored.
MAX_OWN_BYTES, MAX_OWN_FILES = 4_000_000_000, 1_000_000
PAUSE_SECONDS = 2  # a longer gap between two looks means that this process was not running
# A long pause may have set off timeouts inside a command, which we cannot see.
LONG_PAUSE_SECONDS = 30
DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT)
OTHER_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.EIO, errno.EROFS)
# What people, service managers and low-memory daemons send. A crash has other signals.
ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)


class RunAgain(Halt):
    """The episode starts over from what is journalled, to see whether something happens twice."""


class MachineWatch:
    """Watches the machine for one episode. `second_tries` outlasts a `RunAgain`."""

    def __init__(self, second_tries: set[str] | None = None) -> None:
        self.own_folders: list[Path] = []  # those that the agent can write to
        self._second_tries = second_tries
        self._fault = ""
        self._filled_by_agent = False
        # Since the last `check`.
        self._paused = self._timed_out = self._suspect = False
        self._last_look, self._memory_kills = time.monotonic(), 0
        self._watching = False
        self._lock = threading.Lock()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """A disk may be full for only a moment, so a thread keeps looking."""
        self._last_look, self._memory_kills = time.monotonic(), own_memory_kills()
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(POLL_SECONDS):
                self._look()

        try:
            threading.Thread(target=watch, daemon=True).start()
        except RuntimeError as error:
            raise SandboxError(f"the machine has too many processes: {error}") from error
        self._watching = True
        try:
            yield
        finally:
            ended.set()

    def watched(self, workspace: Workspace) -> Workspace:
        self.own_folders.append(workspace.root.parent)
        return _WatchedWorkspace(**vars(workspace), machine=self)

    def command_ended(self, output: Output) -> None:
        """A signal, or a sandbox that did not start, looks the same whether or not the agent caused it."""
        self._look()
        if output.status is None:
            self._timed_out = True
        elif output.status == 1:
            self._suspect |= output.data.startswith(b"bwrap: ")
        else:  # a shell gives 128 and the signal's number
            self._suspect |= -output.status in ENDING_SIGNALS or output.status - 128 in ENDING_SIGNALS

    def saw(self, error: BaseException | None) -> None:
        """An error in this process, which is about to be taken for the agent's doing."""
        while error is not None:
            if isinstance(error, OSError) and error.errno in DISK_ERRORS:
                self._disk_is_full()
            elif isinstance(error, OSError) and error.errno in OTHER_ERRORS:
                self._fault = self._fault or f"the machine failed: {error.strerror}"
            elif isinstance(error, MemoryError):
                self._fault = self._fault or "the machine ran out of memory"
            error = error.__cause__

    def check(self, place: str) -> None:
        """Call it before a result is journalled. `place` names the work, the same on every try."""
        self.raise_any_fault()
        suspect = self._suspect
        self._paused = self._timed_out = self._suspect = False
        if suspect:
            self.try_again(place)

    def raise_any_fault(self) -> None:
        if not self._watching:
            return
        self._look()
        if own_memory_kills() > self._memory_kills:
            self._fault = self._fault or "the machine ran out of memory, and killed a process"
        if self._paused and self._timed_out:
            self._fault = self._fault or "the machine was paused while a time limit ran out"
        if self._fault:
            raise SandboxError(self._fault)

    def try_again(self, place: str) -> None:
        """Raises `RunAgain` the first time. What happens twice in one place is no accident."""
        if self._second_tries is not None and place not in self._second_tries:
            self._second_tries.add(place)
            raise RunAgain(place)

    def _look(self) -> None:
        with self._lock:
            gap = time.monotonic() - self._last_look
            self._paused |= gap > PAUSE_SECONDS
            self._suspect |= gap > LONG_PAUSE_SECONDS
            try:
                # Opening it shows whether we can still open files.
                folder = os.open(tempfile.gettempdir(), os.O_RDONLY)
                try:
                    disk = os.statvfs(folder)
                finally:
                    os.close(folder)
            except OSError as error:
                self.saw(error)
            else:
                # A file system with no fixed number of blocks or files gives a total of 0.
                no_bytes = disk.f_blocks and disk.f_bavail * disk.f_frsize < MIN_FREE_BYTES
                if no_bytes or (disk.f_files and disk.f_favail < MIN_FREE_FILES):
                    self._disk_is_full()
            self._last_look = time.monotonic()

    def _disk_is_full(self) -> None:
        if self._fault or self._filled_by_agent:
            return
        self._filled_by_agent = _holds_too_much(self.own_folders)
        if not self._filled_by_agent:
            self._fault = "the temporary disk is full: make room, or set TMPDIR to another disk"


@dataclass(frozen=True, kw_only=True)
class _WatchedWorkspace(Workspace):
    """Tools, checks and graders all run their commands through it, and through its copies."""

    machine: MachineWatch

    def run(self, command: str, timeout: float | None = None) -> Output:
        output = super().run(command, timeout)
        self.machine.command_ended(output)
        return output


def own_memory_kills() -> int:
    """How many processes of our control group the kernel has killed for memory. 0 where it does not say.

    A container with a memory limit has a group of its own, so an agent that passes that limit is not counted.
    """
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers not in ("memory", ""):  # version 1, and version 2
                continue
            name = "memory.oom_control" if controllers else "memory.events"
            file = Path("/sys/fs/cgroup", controllers, group.lstrip("/"), name)
            if file.exists():
                return int(dict(map(str.split, file.read_text().splitlines())).get("oom_kill", 0))
    return 0


def _holds_too_much(folders: list[Path]) -> bool:
    size = count = 0
    for folder in folders:
        for parent, subfolders, files in os.walk(folder):
            for name in (*subfolders, *files):
                with suppress(OSError):
                    status = Path(parent, name).lstat()
                    size += status.st_blocks * 512 // max(status.st_nlink, 1)
                count += 1
            if size > MAX_OWN_BYTES or count > MAX_OWN_FILES:
                return True
    return False
