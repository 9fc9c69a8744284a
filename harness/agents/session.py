"""What an outside agent did in one episode, as journalled. It is enough to play the episode again."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from context_trials.harness.core.workspace_state import Diff
from context_trials.harness.wire.content import Json


@dataclass(frozen=True)
class AgentCall:
    """One model call, as the agent made it."""

    protocol: str
    body: Json
    thread: str = ""  # the values of the headers that name its conversation
    compaction: bool = False  # it asks for the agent's own summary


@dataclass(frozen=True)
class StoredRequest:
    """A request, as what it adds to the one before it in its thread. Values are JSON text."""

    protocol: str
    thread: str
    compaction: bool
    values: Mapping[str, str]  # the keys whose values are not lists
    lists: Mapping[str, tuple[int, tuple[str, ...]]]  # how many items stay, and those that follow


@dataclass(frozen=True)
class StoredStep:
    requests: tuple[StoredRequest, ...]
    diff: Diff | None  # None: it could not be stored
    stdout: str | None = None  # where that is the reply
    killed: str = ""  # why we ended a step that had not stopped at a model call
    warnings: tuple[str, ...] = ()
    read_transcript: bool = False
    seconds: float = 0.0  # the agent's own, between model calls
    recovered_history: bool = False  # we ended the step, since it had fetched what was cut from its view


@dataclass(frozen=True)
class StoredSession:
    steps: tuple[StoredStep, ...]
    answers: tuple[str, ...]  # the journal's key for each model call


@dataclass
class RequestPacker:
    """Every request repeats the history, so storing them whole would grow with the square of its length."""

    _last: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # by thread and key

    def pack(self, request: AgentCall) -> StoredRequest:
        values, lists = {}, {}
        for key, value in request.body.items():
            if not isinstance(value, list):
                values[key] = json.dumps(value)
                continue
            items, earlier = [json.dumps(item) for item in value], self._last.get((request.thread, key), [])
            same = 0
            while same < min(len(items), len(earlier)) and items[same] == earlier[same]:
                same += 1
            lists[key] = same, tuple(items[same:])
            self._last[request.thread, key] = items
        return StoredRequest(request.protocol, request.thread, request.compaction, values, lists)

    def unpack(self, stored: StoredRequest) -> AgentCall:
        body = {key: json.loads(text) for key, text in stored.values.items()}
        for key, (same, added) in stored.lists.items():
            items = [*self._last.get((stored.thread, key), [])[:same], *added]
            self._last[stored.thread, key] = items
            body[key] = [json.loads(item) for item in items]
        return AgentCall(stored.protocol, body, stored.thread, stored.compaction)
