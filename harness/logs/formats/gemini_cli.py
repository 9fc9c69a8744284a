"""Gemini CLI's sessions: one document, or lines in which a message is written again each time it changes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from context_trials.harness.core.pricing import Usage
from context_trials.harness.logs.builder import MISSING, LogBuilder, as_text, tool_call
from context_trials.harness.logs.log import REWOUND, Log, LoggedCall, counted_call
from context_trials.harness.wire.content import Json


def is_header(record: Json) -> bool:
    return "sessionId" in record and "projectHash" in record


def read(name: str, records: Iterable[Any]) -> Iterator[Log]:
    session = _SessionFile()
    session.read_each(records, session.read)
    session.read_each(session.messages, session.add_to_history)
    header = session.header
    parent = Path(name).parent.name if header.get("kind") == "subagent" else ""
    yield session.finish(name, agent="gemini-cli", id=str(header.get("sessionId")), parent=parent)


class _SessionFile(LogBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.header: Json = {}
        self.messages: dict[str, Json] = {}  # by id: the latest form of each, in the place of its first
        self.restarts: set[str] = set()  # the ids of the messages that open a compressed history
        self.removed: set[str] = set()
        self.compressed = False  # the next message opens one
        self.unanswered: set[str] = set()  # the ids of tool calls that a compression kept

    def read(self, record: Json) -> None:
        if is_header(record):
            self.header = record
            for message in record.get("messages") or ():
                self._write(message)
        elif "$rewindTo" in record:
            self._rewind(record["$rewindTo"])
        elif "$patch" in record:
            self._remove(set(record["$patch"].get("removeIds") or ()))
        elif "messages" in record.get("$set", ()):
            kept = record["$set"]["messages"]
            for message in kept:
                if message["id"] not in self.messages:
                    self._write(message)
            self._remove(self.messages.keys() - {message["id"] for message in kept})
        elif "id" in record:
            self._write(record)

    def _write(self, message: Json) -> None:
        if self.compressed and message["id"] not in self.messages:
            self.restarts.add(message["id"])
            self.compressed = False
        self.messages[message["id"]] = message

    def _rewind(self, first: str) -> None:
        keys = list(self.messages)
        for key in keys[keys.index(first) :] if first in keys else ():
            self.add_side_call(_recorded(self, self.messages.pop(key)), REWOUND)

    def _remove(self, keys: set[str]) -> None:
        """A compression removes replies, and has already written the messages that stand for them."""
        paid = [key for key, message in self.messages.items() if message.get("tokens")]
        if (keys - self.removed).intersection(paid):
            order = list(self.messages)
            later = order[order.index(paid[-1]) + 1 :]
            summaries = [key for key in later if "<state_snapshot>" in as_text(self.messages[key]["content"])]
            self.restarts.update(summaries[:1])
            self.compressed = not summaries
        self.removed |= keys

    def add_to_history(self, key: str) -> None:
        """A result is in its call. Later releases repeat it in a user message, where it is left out.

        A turn that a compression kept is in the API's own parts, so its result is only in that message.
        """
        message = self.messages[key]
        if key in self.restarts:
            self.add_user(MISSING, restart=True)
        content = message.get("content")
        text = _text(content)
        if message["type"] == "user":
            for response in _parts(content, "functionResponse"):
                if response.get("id") in self.unanswered:
                    self.unanswered.remove(response["id"])
                    self.add_result(response["id"], _result({"id": response["id"], "result": content}))
            if text:
                self.add_user(text, reminder=text.startswith("<session_context>"))
        elif message["type"] == "gemini":
            used = message.get("toolCalls") or ()
            kept = [] if used else [call for call in _parts(content, "functionCall") if "id" in call]
            calls = [tool_call(call["id"], call["name"], call.get("args")) for call in (*used, *kept)]
            self.add_reply(_recorded(self, message), text, calls)
            self.unanswered.update(call["id"] for call in kept)
            for call in used:
                self.add_result(str(call["id"]), _result(call), call.get("status") == "error")


def _parts(content: Any, kind: str) -> list[Json]:
    parts = content if isinstance(content, list) else ()
    return [part[kind] for part in parts if isinstance(part, dict) and kind in part]


def _recorded(builder: LogBuilder, message: Json) -> LoggedCall:
    tokens = message.get("tokens") or {}
    output = int(tokens.get("output") or 0) + int(tokens.get("thoughts") or 0)
    known = {"at": builder.time(message.get("timestamp")), "id": str(message["id"])}
    call = counted_call(message.get("model"), tokens.get("input"), tokens.get("cached"), 0, output, **known)
    return replace(call, usage=Usage()) if tokens and not call.usage else call


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(filter(None, map(_text, content)))
    if isinstance(content, dict):
        return "[an image or a file]" if "inlineData" in content else _text(content.get("text"))
    return as_text(content)


def _result(call: Json) -> str:
    result = call.get("result")
    texts = []
    for part in result if isinstance(result, list) else [result]:
        if not isinstance(part, dict) or "functionResponse" not in part:
            texts.append(_text(part))
        elif part["functionResponse"].get("id", call["id"]) == call["id"]:  # it may hold its neighbours'
            texts += map(as_text, (part["functionResponse"].get("response") or {}).values())
    return "\n".join(texts)
