"""Limits on what a command uses, with all that it starts, in a Linux process namespace.

Memory and processes are measured several times a second, since the kernel's own limits do not fit. A control
group needs rights that a user may lack. A limit on address space stops Node, Go, the JVM and sanitizers,
which reserve far more than they use. The limit on processes is ignored for root.
"""

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

Size = Annotated[str, Field(pattern=r"^[1-9]\d*[kmgKMG]$")]


def size_in_bytes(size: str) -> int:
    return int(size[:-1]) << {"k": 10, "m": 20, "g": 30}[size[-1].lower()]


def over_memory(size: str) -> str:
    return f"killed for using more than {size} of memory (sandbox.memory)"


@dataclass(frozen=True)
class Limits:
    memory: str
    processes: int  # threads count too, as in Docker
    file_size: str

    def prefix(self) -> list[str]:
        """What goes before a program, inside the sandbox, to set the limits that the kernel keeps."""
        # This holds a flood of forks until it is measured. Before Linux 5.14 it counts all of the user's
        # threads, so it leaves room for those that exist. A lower limit that the user has set stays.
        existing = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
        blocks = size_in_bytes(self.file_size) // 1024
        limits = f"ulimit -c 0; ulimit -f {blocks}; ulimit -u {existing + 2 * self.processes}"
        return ["bash", "-c", f'{{ {limits}; }} 2>/dev/null; exec "$@"', "bash"]

    def exceeded(self, pid: int) -> str:
        """Why this process and its descendants must be killed. It is empty while they keep to the limits."""
        family = _family(pid)
        if sum(process.threads for process in family) > self.processes:
            return f"killed for having more than {self.processes} processes and threads (sandbox.processes)"
        allowed = size_in_bytes(self.memory)
        # The quick figure counts a shared page once for each process, so the slow one has the last word.
        if sum(process.resident for process in family) > allowed and sum(map(_share, family)) > allowed:
            return over_memory(self.memory)
        return ""


@dataclass(frozen=True)
class _Process:
    pid: int
    threads: int
    resident: int  # bytes


def _family(pid: int) -> list[_Process]:
    """An orphan is adopted by the namespace's first process, so none can leave the family."""
    children: dict[int, list[_Process]] = defaultdict(list)
    page = os.sysconf("SC_PAGE_SIZE")
    # Without pathlib, which would take most of the time. This runs several times a second for each command.
    for name in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
        # It may have ended.
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:  # noqa: PTH123
            fields = file.read().rpartition(b")")[2].split()  # from the third on: see proc(5)
            children[int(fields[1])].append(_Process(int(name), int(fields[17]), int(fields[21]) * page))
    family = children.pop(pid, [])
    for process in family:
        family.extend(children.pop(process.pid, []))
    return family


def _share(process: _Process) -> int:
    """Its memory, with each shared page divided among those who share it."""
    try:
        summary = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    except PermissionError:
        return process.resident
    except OSError:  # it has ended
        return 0
    return 1024 * sum(map(int, re.findall(r"(?m)^(?:Swap)?Pss: +(\d+)", summary)))
