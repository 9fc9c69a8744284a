"""Notices when an agent's commands fetch, from its stored history, what was cut from the model's view.

The history cannot be hidden, since the commands run as the agent does. Two things must hold at once: the
kernel says that a file with the history was read, and a word that was cut has come back. So the command and
the spelling of the path do not matter, and reading one of the project's files again is never mistaken for it.
"""

import ctypes
import os
import re
import struct
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from context_trials.harness.agents.gateway import Participant
from context_trials.harness.core.errors import SandboxError
from context_trials.harness.core.messages import Message

RECOVERED_HISTORY = "the agent fetched from its stored history what had been cut from its context"
IN_CLOSE_NOWRITE = 0x10
CLOCK_REALTIME_COARSE = 5  # the clock by which files are stamped
EVENT = struct.Struct("iIII")  # inotify's: the watch, the mask, a cookie, and the length of the name
MAX_FILE_BYTES = 100_000_000
MIN_ID_CHARS = 12  # a shorter id of a tool call may turn up by chance
HABIT_TURNS = 3  # a folder that was listed in every turn, and in this many, is listed by the agent itself


class HistoryGuard:
    """`places` are where the history may be, and `outlets` where else a command can leave what it found."""

    def __init__(self, home: Path, places: Sequence[str], outlets: Sequence[Path]) -> None:
        self._home, self._outlets = home, outlets
        self._places = [home / place for place in places] or [home]
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._inotify = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._inotify < 0:
            raise _no_watch("max_user_instances")
        self._folders: dict[int, Path] = {}
        self._started_ns: int | None = None  # when the commands that are now running were asked for
        self._turns = 0
        self._turns_read: Counter[Path] = Counter()  # in how many of them each file or folder was read

    def close(self) -> None:
        os.close(self._inotify)

    def commands_start(self) -> None:
        """A reply is about to go to the agent. What it read before its first call, it read itself."""
        if self._started_ns is not None:
            return
        for place in self._places:
            for folder, _, _ in os.walk(place if place.is_dir() else place.parent):
                watch = self._libc.inotify_add_watch(self._inotify, os.fsencode(folder), IN_CLOSE_NOWRITE)
                if watch >= 0:
                    self._folders[watch] = Path(folder)
                elif os.access(folder, os.R_OK):
                    raise _no_watch("max_user_watches")
        self._files_read()
        self._started_ns = time.clock_gettime_ns(CLOCK_REALTIME_COARSE)

    def step_ends(self) -> None:
        self._started_ns = None

    def leaked(self, messages: Sequence[Message], participants: Sequence[Participant]) -> bool:
        """Whether a request's newest results, or the files written with them, hold what was cut."""
        results = list(takewhile(lambda message: message.role != "assistant", reversed(messages)))
        if self._started_ns is None or len(results) == len(messages):  # no command has run for it yet
            return False
        history = [message for participant in participants for message in participant.transcript]
        if _ids(history) and all(message.role != "tool" for message in results):
            return False  # a subagent starts with its parent's history, and no command has fetched that
        started, self._started_ns = self._started_ns, None
        read, calls = self._files_read(), messages[-len(results) - 1].text
        by_a_command = [file for file in read if self._read_by_a_command(file, read, calls)]
        self._turns += 1
        self._turns_read.update(read)
        shown = "\n".join(message.content for message in results)
        if any(self._is_history(file, history) for file in by_a_command):
            cut = set[str]()
            for participant in participants:
                cut |= _words(_texts(participant.transcript)) - _words(_texts(participant.view.prompt))
            left = (_text_of(file, out) for out in self._outlets for file in _written_since(out, started))
            return bool(cut) and not cut.isdisjoint(_words([shown, *left]))
        # A database is opened for writing even to read it. Only the history has the ids of old tool calls.
        in_view = _ids(message for participant in participants for message in participant.view.messages)
        return any(len(name) >= MIN_ID_CHARS and name in shown for name in _ids(history) - in_view)

    def _read_by_a_command(self, file: Path, read: set[Path], calls: str) -> bool:
        """The kernel does not say who read it, and agents read their own history, some only now and then.

        A command is known by having to find the file first, or else to name it.
        """
        if file.name in calls:
            return True
        return file.parent in read and not self._turns_read[file.parent] == self._turns >= HABIT_TURNS

    def _files_read(self) -> set[Path]:
        """Since the last time. A folder is among them if it was listed."""
        files = set()
        with suppress(BlockingIOError):
            while data := os.read(self._inotify, 1 << 16):
                while data:
                    watch, _, _, length = EVENT.unpack_from(data)
                    name, data = data[EVENT.size : EVENT.size + length], data[EVENT.size + length :]
                    if watch in self._folders:
                        files.add(self._folders[watch] / os.fsdecode(name.rstrip(b"\0")))
        return files

    def _is_history(self, file: Path, history: Sequence[Message]) -> bool:
        """It has every word of a request. Settings, saved outputs and the model's own notes do not."""
        if not any(map(file.is_relative_to, self._places)):
            return False
        stored = _words([_text_of(file, self._home)])
        requests = (_words([message.content]) for message in history if message.role == "user")
        return any(request and request <= stored for request in requests)


def _written_since(place: Path, started_ns: int) -> Iterator[Path]:
    for folder, _, names in os.walk(place):
        for file in (Path(folder, name) for name in names):
            with suppress(OSError):
                if file.lstat().st_ctime_ns >= started_ns:
                    yield file


def _text_of(file: Path, root: Path) -> str:
    """Empty unless it is a regular file inside `root`. The agent may have left a link or a pipe."""
    with suppress(OSError, RuntimeError):
        if file.resolve().is_relative_to(root.resolve()) and file.is_file():
            with file.open("rb") as opened:
                return opened.read(MAX_FILE_BYTES).decode(errors="replace")
    return ""


def _texts(messages: Iterable[Message]) -> Iterator[str]:
    for message in messages:
        yield message.content
        yield from (call.arguments for call in message.calls)


def _words(texts: Iterable[str]) -> set[str]:
    """The same whether or not JSON has escaped the text."""
    plain = (re.sub(r"\\+(u[0-9a-fA-F]{4}|[nrt])", " ", text) for text in texts)
    return {word for text in plain for word in re.findall(r"\w{3,}", text, re.ASCII)}


def _ids(messages: Iterable[Message]) -> set[str]:
    return {call.id for message in messages for call in message.calls}


def _no_watch(setting: str) -> SandboxError:
    reason = os.strerror(ctypes.get_errno())
    return SandboxError(f"the agent's HOME cannot be watched ({reason}): raise fs.inotify.{setting}")
