"""Whether an action used a path, an identifier or a value that a strategy had taken out of the view."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from context_trials.harness.core.messages import Message, ToolSpec, View
from context_trials.harness.logs.log import Log

_WORD = re.compile(r"\w{3,}")
_FILE = re.compile(r"(?<![\w-])[\w-]++\.[a-z]\w{0,3}\b")
_IN_PATH = re.compile(r"(?<=/)\w{3,}|(?<!\w)\w{3,}+(?=/)")
_UNLIKE_PROSE = re.compile(r"[\d_]|[a-z][A-Z]")


class Vocabulary:
    """The terms of each part, found once for all the arms of a log."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._held: dict[str, frozenset[str]] = {}

    def held(self, part: Message | ToolSpec) -> frozenset[str]:
        if part.digest not in self._held:
            if isinstance(part, ToolSpec):
                text = json.dumps(part.schema)
            else:
                text = f"{part.content}\n{_arguments(part)}"
            words = set(text.split())  # no term holds a space, and most words recur
            self._held[part.digest] = frozenset(
                _WORD.findall(" ".join(words)) + _FILE.findall(_with(".", words))
            )
        return self._held[part.digest]

    def at_risk(self, turn: int, view: View) -> bool:
        missing, known = self._recalled[turn], self._held
        for part in reversed(view.parts):
            if not missing:
                break
            held = known.get(part.digest) or self.held(part)
            if not missing.isdisjoint(held):
                missing -= held
        return bool(missing)

    @cached_property
    def _recalled(self) -> list[frozenset[str]]:
        """For each reply, the terms that it used and that the recorded agent had before it."""
        seen: set[str] = set()
        recalled = []
        for entry in self._log.entries:
            if entry.restart:
                seen = set()
            if entry.call:
                recalled.append(_used(entry.message) & seen)
            seen |= self.held(entry.message)
        return recalled


def _used(reply: Message) -> frozenset[str]:
    """What a model could not have guessed: plain words are left out."""
    words = set(_arguments(reply).split())
    names = filter(_UNLIKE_PROSE.search, _WORD.findall(" ".join(words)))
    return frozenset((*names, *_FILE.findall(_with(".", words)), *_IN_PATH.findall(_with("/", words))))


def _with(sign: str, words: set[str]) -> str:
    """Only these can hold a file name or a path, and the patterns for those are slow."""
    return " ".join([word for word in words if sign in word])


def _arguments(message: Message) -> str:
    """Their values alone. In JSON, an escaped line break would run into the word after it."""
    texts: list[str] = []
    for call in message.calls:
        try:
            texts += _values(json.loads(call.arguments))
        except (ValueError, RecursionError):
            texts.append(call.arguments)
    return "\n".join(texts)


def _values(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _values(item)
    else:
        yield str(data)
