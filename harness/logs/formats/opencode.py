"""opencode's sessions: its SQLite database, or the JSON that `opencode export` prints."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from context_trials.harness.core.errors import BadInput
from context_trials.harness.logs.builder import MISSING, LogBuilder, tool_call
from context_trials.harness.logs.log import COMPACTION, Log, counted_call
from context_trials.harness.wire.content import Json

# The database also holds the user's credentials. These three are all that is read.
SESSIONS = "SELECT id, parent_id FROM session ORDER BY time_created, id"
MESSAGES = "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id"
PARTS = "SELECT message_id, data FROM part WHERE session_id = ? ORDER BY id"


def is_export(record: Json) -> bool:
    messages = record.get("messages")
    first = messages[0] if isinstance(messages, list) and messages else None
    return "info" in record and isinstance(first, dict) and first.keys() >= {"info", "parts"}


def exports(path: Path) -> Iterator[tuple[str, Json]]:
    """Each session's id, and the session as `opencode export` would print it."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            for session, parent in database.execute(SESSIONS).fetchall():
                rows = database.execute(MESSAGES, [session])
                messages = {key: {"info": json.loads(data), "parts": []} for key, data in rows}
                for key, data in database.execute(PARTS, [session]):
                    if key in messages:
                        messages[key]["parts"].append(json.loads(data))
                yield session, {"info": {"id": session, "parentID": parent}, "messages": [*messages.values()]}
    except sqlite3.Error as error:
        raise BadInput(f"{path} is not a database of opencode's sessions: {error}") from None


def read(name: str, session: Json) -> Iterator[Log]:
    builder = LogBuilder()
    builder.read_each(session["messages"], partial(_add_message, builder))
    info, parent = session["info"], session["info"].get("parentID") or ""
    yield builder.finish(name, agent="opencode", id=str(info.get("id")), parent=str(parent))


def _add_message(builder: LogBuilder, message: Json) -> None:
    info, parts = message["info"], message["parts"]
    if info["role"] == "assistant":
        _add_reply(builder, info, parts)
    elif info["role"] != "user":
        raise ValueError("an unknown role")
    elif text := _text(parts, "text"):
        builder.add_user(text)


def _add_reply(builder: LogBuilder, info: Json, parts: list[Json]) -> None:
    tokens, created = info["tokens"], info["time"]["created"]
    read, written = tokens["cache"]["read"], tokens["cache"]["write"]
    # Its input leaves out what was cached. Only later releases take reasoning out of the output, and add a
    # total that shows it.
    prompt, output = tokens["input"] + read + written, tokens["output"]
    output = max(output, min((tokens.get("total") or 0) - prompt, output + (tokens.get("reasoning") or 0)))
    # A fork gives each message a new id, and keeps its time.
    known = {"at": builder.time(created), "id": str(created)}
    call = counted_call(info.get("modelID"), prompt, read, written, output, info.get("cost"), **known)
    text, used = _text(parts, "text"), [part for part in parts if part["type"] == "tool"]
    if info.get("summary") is True:
        builder.add_side_call(call, COMPACTION)
        if not info.get("error"):
            builder.add_user(text or MISSING, restart=True)
    elif call.usage or text or used:  # a request that failed leaves an empty message
        calls = [tool_call(part["callID"], part["tool"], part["state"].get("input")) for part in used]
        builder.add_reply(call, text, calls, _text(parts, "reasoning"))
        for part in used:
            state = part["state"]
            result = state.get("output") or state.get("error")
            builder.add_result(str(part["callID"]), result, state.get("status") == "error")


def _text(parts: list[Json], kind: str) -> str:
    return "\n".join(part["text"] for part in parts if part["type"] == kind and not part.get("ignored"))
