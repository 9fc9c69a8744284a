"""Resumes an agent that stays running, and so keeps its conversation in memory.

It is taken through its finished steps again, and each of its calls gets the recorded reply. Its tool results
may now differ, as a timing does. So in every later request the recorded ones take their place.
"""

import json
from collections import deque
from dataclasses import replace

from context_trials.harness.agents.session import AgentCall, RequestPacker, StoredStep


class Diverged(Exception):
    """The agent did not make the calls that it had made."""


class CatchUp:
    def __init__(self) -> None:
        self._packer = RequestPacker()
        self._expected: deque[AgentCall] | None = None  # in a step that is being repeated
        self._threads: dict[str, str] = {}  # their recorded names, by the new ones
        self._items: dict[tuple[str, str, int, str], object] = {}  # by thread, key, place and the new JSON

    def begin(self, step: StoredStep) -> None:
        self._expected = deque(map(self._packer.unpack, step.requests))

    def end(self) -> None:
        if self._expected:
            raise Diverged
        self._expected = None

    def as_recorded(self, call: AgentCall) -> AgentCall:
        lists = {key: value for key, value in call.body.items() if isinstance(value, list)}
        if self._expected is not None:
            return self._next_recorded(call, lists)
        if not self._threads:
            return call
        thread = self._threads.get(call.thread, call.thread)
        for key, items in lists.items():
            lists[key] = [
                self._items.get((thread, key, n, json.dumps(new)), new) for n, new in enumerate(items)
            ]
        return replace(call, thread=thread, body=call.body | lists)

    def _next_recorded(self, call: AgentCall, lists: dict[str, list[object]]) -> AgentCall:
        if not self._expected:
            raise Diverged
        recorded = self._expected.popleft()
        self._threads[call.thread] = recorded.thread
        for key, items in lists.items():
            if len(items) != len(recorded.body.get(key, ())):
                raise Diverged
            for n, (new, old) in enumerate(zip(items, recorded.body.get(key, ()), strict=True)):
                if new != old:
                    self._items[recorded.thread, key, n, json.dumps(new)] = old
        return recorded
