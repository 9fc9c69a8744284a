"""From paths to logs: find the files, and tell their formats apart."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.files.outputs import read_marker
from context_trials.harness.core.files.text import MAX_BYTES
from context_trials.harness.logs.builder import MALFORMED
from context_trials.harness.logs.formats import (
    atif,
    chat,
    claude_code,
    codex,
    gemini_cli,
    opencode,
    openhands,
    swe_agent,
)
from context_trials.harness.logs.formats.episodes import read_run
from context_trials.harness.logs.log import Log
from context_trials.harness.wire.content import Json

ENDINGS = (".json", ".jsonl", ".traj", ".jsonl.record")
COMPANIONS = (".meta.json", "sessions-index.json")  # Claude Code's, beside its logs
MAX_UNKNOWN = 1000  # records at the start of a file. With more, it is not a log
TORN = "torn lines, skipped"


class LogFormat(NamedTuple):
    recognises: Callable[[Json], bool]  # by any one record: a line, an item of a list, or a whole document
    read: Callable[[str, Any], Iterator[Log]]  # a generator, of a name and one document or all the records
    documents: bool = False  # each record is a log of its own


FORMATS = (
    LogFormat(claude_code.is_message, claude_code.read),
    LogFormat(codex.is_item, codex.read),
    LogFormat(gemini_cli.is_header, gemini_cli.read),
    LogFormat(opencode.is_export, opencode.read, documents=True),
    LogFormat(atif.is_trajectory, atif.read, documents=True),
    LogFormat(swe_agent.is_trajectory, swe_agent.read, documents=True),
    LogFormat(openhands.is_run, openhands.read_run, documents=True),
    LogFormat(openhands.is_event, openhands.read_events),
    LogFormat(chat.is_chat, chat.read, documents=True),
    LogFormat(chat.is_message, chat.read_messages),
)


def usual_places() -> dict[str, Path]:
    """Where each agent keeps its logs by default. Nothing is opened, and a place need not exist."""
    home = Path.home()

    def folder(variable: str, default: Path) -> Path:
        return Path(os.environ.get(variable) or default).expanduser()

    mini = folder("MSWEA_GLOBAL_CONFIG_DIR", platformdirs.user_config_path("mini-swe-agent"))
    return {
        "Claude Code": folder("CLAUDE_CONFIG_DIR", home / ".claude") / "projects",
        "Codex": folder("CODEX_HOME", home / ".codex") / "sessions",
        "Gemini CLI": folder("GEMINI_CLI_HOME", home) / ".gemini" / "tmp",
        "opencode": folder("XDG_DATA_HOME", home / ".local" / "share") / "opencode" / "opencode.db",
        "OpenHands": home / ".openhands" / "conversations",
        "mini-swe-agent": mini / "last_mini_run.traj.json",
    }


def find_files(paths: Iterable[Path]) -> list[Path]:
    """Each file once. A run folder counts as one file, and so does a folder with nothing to read."""
    found: dict[str, Path] = {}
    for path in paths:
        for file in list(_walk(path)) or [path]:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def read_file(path: Path, refused: list[str]) -> Iterator[Log]:
    """A file may hold many logs. One that cannot be read is named in `refused`, and the others are read."""
    return _guarded(str(path), _read(path, refused), refused)


def _walk(path: Path) -> Iterator[Path]:
    """Links to folders are not followed."""
    for folder, subfolders, names in os.walk(path):
        subfolders.sort()
        if "run.json" in names and (folder == str(path) or read_marker(Path(folder, "run.json"))):
            subfolders.clear()
            yield Path(folder)
            continue
        if openhands.STATE_FILE in names and "events" in subfolders:
            subfolders.remove("events")
        for name in sorted(names):
            is_database = name.startswith("opencode") and name.endswith(".db")
            if is_database or (name.lower().endswith(ENDINGS) and not name.endswith(COMPANIONS)):
                yield Path(folder, name)


def _guarded(name: str, logs: Iterator[Log], refused: list[str]) -> Iterator[Log]:
    try:
        yield from logs
    except BadInput as error:
        refused.append(str(error) if name in str(error) else f"{name}: {error}")
    except OSError as error:
        refused.append(f"{name}: {error.strerror}")
    except MemoryError:
        refused.append(f"{name} does not fit in memory")
    except MALFORMED:
        refused.append(f"{name} is not a log: its fields are not those of its format")


def _read(path: Path, refused: list[str]) -> Iterator[Log]:
    if path.is_dir():
        if not (path / "run.json").is_file():
            raise BadInput(f"{path} holds no .json, .jsonl or .traj file")
        yield from read_run(path)
    elif not path.stat().st_size:  # a pipe has no size either, and opening it could wait for ever
        raise BadInput(f"{path} is empty")
    elif path.suffix == ".db":
        for session, export in opencode.exports(path):
            name = f"{path}#{session}"
            yield from _guarded(name, opencode.read(name, export), refused)
    elif path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
    else:
        oddities: Counter[str] = Counter()
        held = None  # back, since a torn line may come after the last log
        for log in chain(_read_records(path, _records(path, oddities), oddities, refused), [None]):
            if held:
                yield replace(held, oddities={**held.oddities, **oddities}) if oddities else held
                oddities.clear()
            held = log


def _read_records(
    path: Path, records: Iterator[Any], oddities: Counter[str], refused: list[str]
) -> Iterator[Log]:
    start, found = [], None
    for record in islice(records, MAX_UNKNOWN):
        start.append(record)
        if found := _format_of(record):
            break
    if found is None:
        if any(isinstance(record, dict) and record.keys() >= {"role", "message"} for record in start):
            raise BadInput(f"{path} looks like Cursor's, which logs neither tool results nor usage")
        raise BadInput(f"{path} is not a log: it is JSON, but in no format that replay reads")
    if not found.documents:
        yield from found.read(str(path), chain(start, records))
        return
    start += islice(records, 1)
    for number, record in enumerate(chain(start, records), 1):
        name = f"{path}#{number}" if len(start) > 1 else str(path)
        if isinstance(record, dict) and found.recognises(record):
            yield from _guarded(name, found.read(name, record), refused)
        else:
            oddities["records of an unknown type, skipped"] += 1


def _format_of(record: Any) -> LogFormat | None:
    return next((known for known in FORMATS if isinstance(record, dict) and known.recognises(record)), None)


def _records(path: Path, oddities: Counter[str]) -> Iterator[Any]:
    """The lines of JSON Lines, one at a time. Or the items of a JSON list, or a JSON document alone."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:  # a line may be torn inside a character
        start = list(islice(filter(str.strip, file), 2))
        opens_list = bool(start) and start[0].lstrip().startswith("[")
        if not opens_list and any(map(_is_object, start)):
            for line in filter(str.strip, chain(start, file)):
                try:
                    yield json.loads(line)
                except (ValueError, RecursionError):
                    oddities[TORN] += 1
            return
        file.seek(0)
        try:
            document = json.load(file)
        except json.JSONDecodeError as error:
            fault = f"it is not JSON in UTF-8 (line {error.lineno}: {error.msg})"
            raise BadInput(f"{path} is not a log: {fault}") from None
    yield from document if isinstance(document, list) else [document]


def _is_object(line: str) -> bool:
    try:
        return line.rstrip().endswith("}") and isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False
