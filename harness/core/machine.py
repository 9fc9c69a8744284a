"""Tell a fault of the machine from a failure of the code that ran on it.

A fault that the machine confirms raises `MachineFault`. Output alone proves nothing, since a test may print
anything, so it only casts doubt: the result is then used, but no cache keeps it.
"""

import errno
import re
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from context_trials.harness.core.errors import Stop

FULL_BYTES = 1_000_000  # with less room than this, a failure is put down to the disk
LOW_BYTES = 1_000_000_000  # and with less than this if it says so: it may have removed what it was writing
KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)  # as Python and as a shell report it
_NO_SPACE = re.compile(rb"No space left on device|no space left on device|Disk quota exceeded")
_NO_MEMORY = re.compile(rb"\bKilled\b|SIGKILL|signal: killed|Cannot allocate memory")
_NO_RESOURCE = re.compile(rb"fork: (retry: )?Resource temporarily|Too many open files|Input/output error")
_NO_PROGRAM = re.compile(
    rb"command not found|: not found|executable file not found|spawn(Sync)? \S+ ENOENT"
    rb"|No such file or directory: '[\w+-]+'"
)
_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EIO, errno.EAGAIN)


class MachineFault(Stop):
    """The machine ran out of disk or memory, or lacks a program. Never scored, and never cached."""


def memory_kills() -> int:
    """How many processes the kernel has killed for want of memory. Only Linux tells."""
    with suppress(OSError):
        if found := re.search(r"(?m)^oom_kill (\d+)", Path("/proc/vmstat").read_text()):
            return int(found[1])
    return 0


@dataclass
class Doubts:
    earlier_kills: int
    short_of_resources: bool = False  # a command may have failed for want of memory, disk or the like
    missing_program: bool = False


_doubts: ContextVar[Doubts | None] = ContextVar("doubts", default=None)


@contextmanager
def examining_failures() -> Iterator[Doubts]:
    """Examine each command that fails in this thread. It is not for an agent's own commands."""
    token = _doubts.set(doubts := Doubts(memory_kills()))
    try:
        with machine_faults():
            yield doubts
    finally:
        _doubts.reset(token)


def examine_failure(status: int, output: bytes, folder: Path) -> None:
    """For a command that worked in `folder` and failed. It does nothing outside `examining_failures`."""
    if (doubts := _doubts.get()) is None:
        return
    check_disk(folder, output)
    killed = status in KILLED or _NO_MEMORY.search(output)
    if killed and memory_kills() > doubts.earlier_kills:
        raise MachineFault("the machine ran out of memory. Free some, and run again")
    doubts.short_of_resources |= bool(killed or _NO_SPACE.search(output) or _NO_RESOURCE.search(output))
    doubts.missing_program |= bool(_NO_PROGRAM.search(output))


def check_disk(folder: Path, output: bytes = b"") -> None:
    with suppress(FileNotFoundError):  # on the host, a command can remove its own folder
        free = shutil.disk_usage(folder).free
        if free < FULL_BYTES or (free < LOW_BYTES and _NO_SPACE.search(output)):
            raise MachineFault(f"the disk of {_place(folder)} is full. Make room, and run again")


def check_own_program(name: str, status: int, errors: bytes) -> None:
    """For a failure of git, tar or the like, whose words can be trusted."""
    if status == -signal.SIGKILL or _NO_SPACE.search(errors):
        reason = " ".join(errors.decode(errors="replace").split())[-200:] or "it was killed"
        raise MachineFault(f"{name} ran out of disk or memory ({reason}). Make room, and run again")


@contextmanager
def machine_faults() -> Iterator[None]:
    """Keeps a full disk and the like from being taken for any other `OSError`."""
    try:
        yield
    except OSError as error:
        if error.errno in _ERRNOS:
            raise MachineFault(f"the machine failed: {error}. Put that right, and run again") from error
        raise


def _place(folder: Path) -> Path:
    """A temporary folder's own name would be gone by the time it is read."""
    temporary = Path(tempfile.gettempdir()).resolve()
    return temporary if folder.is_relative_to(temporary) else folder
