"""Append-only JSON Lines in which every line carries its own hash, so a torn or changed one shows."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from context_trials.harness.core.errors import Halt
from context_trials.harness.core.files import private
from context_trials.harness.core.settings import digest

TORN = "torn record"  # what a crash leaves. Its work was done again, or else shows up as missing
_HASH_LENGTH = len('{"hash":"') + len(digest()) + len('",')


def encode(record: dict[str, Any]) -> bytes:
    body = json.dumps(record, separators=(",", ":"))[1:]
    return f'{{"hash":"{digest(body)}",{body}\n'.encode()


def decode(lines: Iterable[bytes], name: object, damage: list[str]) -> Iterator[dict[str, Any]]:
    """The valid records. Each other line is named in `damage`."""
    for number, line in enumerate(lines, 1):
        text = line.decode(errors="replace").rstrip()
        body = text[_HASH_LENGTH:]
        if text[:_HASH_LENGTH] == f'{{"hash":"{digest(body)}",':
            yield json.loads("{" + body)
        elif text:
            # A write that was cut short leaves the start of a record. A change leaves all of one.
            damage.append(f"{name}, line {number}: {'changed record' if _is_json(text) else TORN}")


def read(path: Path, damage: list[str]) -> Iterator[dict[str, Any]]:
    if path.exists():
        with path.open("rb") as file:
            yield from decode(file, path, damage)


def append(path: Path, records: Iterable[dict[str, Any]]) -> None:
    """One write to the end of the file, so threads may share it."""
    data = b"".join(map(encode, records))
    with writing(path):
        # Not `open`, which makes twice the system calls. This runs three times a turn.
        file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, private.FILE_MODE)
        try:
            # After a torn line, the next record must start on a line of its own.
            if (size := os.lseek(file, 0, os.SEEK_END)) and os.pread(file, 1, size - 1) != b"\n":
                data = b"\n" + data
            while data:
                data = data[os.write(file, data) :]
        finally:
            os.close(file)


def replace(path: Path, data: bytes, shared: bool = False) -> None:
    """Write a whole file, so that a crash leaves the old one or the new one.

    It is the owner's alone, unless it is `shared`, when the umask decides.
    """
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    with writing(path):
        path.parent.mkdir(0o777 if shared else private.FOLDER_MODE, parents=True, exist_ok=True)
        try:
            temporary.touch(0o666 if shared else private.FILE_MODE, exist_ok=False)
            temporary.write_bytes(data)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Halt(f"cannot write {path}: {error.strerror}. What was written before is safe") from error


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
