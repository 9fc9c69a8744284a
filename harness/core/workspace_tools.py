"""The five tools. The four file tools run in this process and never leave the workspace."""

import json
import os
import shlex
import time
from dataclasses import dataclass
from pathlib import Path

import regex

from context_trials.harness.core.tool import Result, Tool, ToolError, schema
from context_trials.harness.core.workspace import Workspace, walk

# Raise this when a tool would give another result: recorded results are then made again.
TOOLS_VERSION = 1
MAX_FILE_BYTES = 100_000_000
MAX_COMMAND_BYTES = 100_000  # Linux refuses one argument over 128 KiB
MAX_MATCHES = 100
MATCH_CHARS = 300  # of a long line, around the match
SEARCH_SECONDS = 20


def read_file(workspace: Workspace, path: str, start_line: int = 1, end_line: int | None = None) -> str:
    place = workspace.resolve(path)
    if place.is_dir():
        names = (f"{e.name}/" if e.is_dir(follow_symlinks=False) else e.name for e in os.scandir(place))
        return "\n".join(sorted(names))
    lines = _read(place, path).splitlines(keepends=True)
    last = None if end_line is None or end_line < 0 else end_line
    if start_line > max(len(lines), 1):
        raise ToolError(f"{path} has only {len(lines)} lines")
    return b"".join(lines[max(start_line, 1) - 1 : last]).decode(errors="replace")


def search(workspace: Workspace, pattern: str, path: str = ".") -> str:
    place = workspace.resolve(path)
    if not place.exists():
        raise ToolError(f"{path} does not exist")
    files = walk(place) if place.is_dir() else [place]
    found: list[str] = []
    deadline = time.monotonic() + SEARCH_SECONDS
    for file in files:
        if file.is_symlink() or not file.is_file() or file.stat().st_size > MAX_FILE_BYTES:
            continue
        data = file.read_bytes() if os.access(file, os.R_OK) else b""
        if b"\0" not in data:
            matches = matching_lines(data.decode(errors="replace"), pattern, deadline)
            found += [f"{file.relative_to(workspace.root)}:{number}: {line}" for number, _, line in matches]
        if len(found) > MAX_MATCHES:
            return "\n".join([*found[:MAX_MATCHES], f"[only the first {MAX_MATCHES} matches are shown]"])
    return "\n".join(found) or "No match."


def matching_lines(text: str, pattern: str, deadline: float | None = None) -> list[tuple[int, int, str]]:
    """The number, character offset and text of lines that match, in any letter case."""
    deadline = deadline or time.monotonic() + SEARCH_SECONDS
    found: list[tuple[int, int, str]] = []
    position, number = 0, 1
    try:
        compiled = regex.compile(pattern, regex.IGNORECASE | regex.MULTILINE)
        while len(found) <= MAX_MATCHES and position < len(text):
            match = compiled.search(text, position, timeout=max(deadline - time.monotonic(), 1e-3))
            if not match:
                break
            number += text.count("\n", position, match.start())
            start = max(text.rfind("\n", 0, match.start()) + 1, match.start() - MATCH_CHARS // 2)
            newline = text.find("\n", match.start())
            end = newline if newline >= 0 else len(text)
            found.append((number, start, text[start : min(end, start + MATCH_CHARS)]))
            position, number = end + 1, number + 1
    except regex.error as error:
        raise ToolError(f"the pattern is not a valid regular expression: {error}") from None
    except TimeoutError:
        raise ToolError("the search took too long: use a simpler pattern") from None
    return found


def write_file(workspace: Workspace, path: str, content: str) -> str:
    workspace.change({path: content})
    return f"Wrote {path}."


def edit_file(workspace: Workspace, path: str, old: str, new: str) -> str:
    # In bytes, so that the rest of a file in another encoding comes through unchanged.
    data, target = _read(workspace.resolve(path), path), old.encode(errors="replace")
    count = data.count(target)
    if not old or count == 0:
        raise ToolError(f"the old text is not in {path}")
    if count > 1:
        raise ToolError(f"the old text is in {path} {count} times: give more of its surroundings")
    workspace.write(path, data.replace(target, new.encode(errors="replace")))
    return f"Edited {path}."


def bash(workspace: Workspace, command: str) -> Result:
    data = command.encode(errors="replace")
    if b"\0" in data or len(data) > MAX_COMMAND_BYTES:
        raise ToolError(f"a command may hold no NUL and at most {MAX_COMMAND_BYTES} bytes")
    output = workspace.run(data.decode())
    return Result(output.describe(), error=output.status != 0)


@dataclass(frozen=True)
class Command:
    """A user's tool that is a shell command. Arguments arrive as shell variables, so they stay text."""

    stored_as = "Command"
    script: str

    def __call__(self, workspace: Workspace, /, **arguments: object) -> Result:
        texts = {
            name: value if isinstance(value, str) else json.dumps(value) for name, value in arguments.items()
        }
        variables = "".join(f"export {name}={shlex.quote(text)}\n" for name, text in texts.items())
        return bash(workspace, variables + self.script)


def _read(place: Path, name: str) -> bytes:
    if not place.is_file():
        raise ToolError(f"{name} is not a regular file" if place.exists() else f"{name} does not exist")
    if place.stat().st_size > MAX_FILE_BYTES:
        raise ToolError(f"{name} is larger than {MAX_FILE_BYTES:,} bytes")
    return place.read_bytes()


TOOLS = {
    tool.name: tool
    for tool in (
        Tool(
            "read_file",
            "Read a file, or list a folder.",
            read_file,
            schema(path="string", start_line="integer?", end_line="integer?"),
        ),
        Tool(
            "search",
            "Find the lines of files that match a regular expression.",
            search,
            schema(pattern="string", path="string?"),
        ),
        Tool("write_file", "Create or replace a file.", write_file, schema(path="string", content="string")),
        Tool(
            "edit_file",
            "Replace text that occurs exactly once in a file.",
            edit_file,
            schema(path="string", old="string", new="string"),
        ),
        Tool("bash", "Run a command in a new shell, in the workspace.", bash, schema(command="string")),
    )
}
