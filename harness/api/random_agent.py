"""For `StrategyContract`: an outside agent with a random history, and what a provider would refuse."""

import json
import random
from collections import Counter

from context_trials.harness.core.messages import Message, ToolCall, ToolSpec, View
from context_trials.harness.wire.content import Json, as_parts
from context_trials.harness.wire.protocols import CODECS

TOOLS = tuple(ToolSpec(name, "A tool.") for name in ("Read", "skill", "todowrite", "question"))


class RandomAgent:
    """`in_force` holds a word of each part that must now be sent. `together` must stay or go in pairs."""

    def __init__(self, protocol: str, seed: int) -> None:
        self._protocol, self._codec, self._rng = protocol, CODECS[protocol], random.Random(seed)
        self._history: list[Json] = []
        self._words = 0
        self.in_force: dict[str, str] = {}
        self.together: list[tuple[str, str]] = []

    def next_body(self) -> Json:
        if not self._history:
            self._request()
            self._instruct(f"The folder is {self._keep('opening')}.")
        elif self._rng.random() < 0.15:
            self._add(Message("assistant", "Done."))
            self._request()
        else:
            self._turn()
        chance = self._rng.random()
        if chance < 0.15:
            self._instruct(f"<collaboration_mode>{self._keep('mode')}</collaboration_mode>")
        elif chance < 0.3:
            self._instruct(f"The same rule again, {self.in_force.setdefault('rule', self._word())}. " * 9)
        elif chance < 0.7:  # nothing replaces these, and there are too many to keep
            self._instruct(f"A hook printed {self._word()}. " * 25)
        elif chance < 0.8 and self._protocol == "messages":
            effort = {"effort": self._keep("effort")}
            self._history.append({"role": "system", "content": [], "output_config": effort})
        body = self._codec.new_request("random", View("", tools=TOOLS), 100)
        return body | {self._codec.history_field: list(self._history)}

    def _request(self) -> None:
        for topic in ("answer", "reminder"):
            self.in_force.pop(topic, None)
        request = self._keep("request")
        if self._history and self._rng.random() < 0.5:
            self._add(Message("user", f"<turn_aborted>{self._keep('reminder')}</turn_aborted>"))
            self.together.append((request, self.in_force["reminder"]))
        self._add(Message("user", f"Request {request}"))

    def _turn(self) -> None:
        calls, results = [], []
        names = ["Read"] * 8 + ["skill", "todowrite", "question"]
        for name in self._rng.sample(names, self._rng.randint(1, 2)):
            arguments, text = {"file_path": self._word()}, "line " * self._rng.randint(1, 300)
            if name == "skill":
                skill = self._rng.choice(["lint", "deploy"])
                arguments, text = {"name": skill}, self._keep(skill)
            elif name == "todowrite":
                arguments, text = {"todo": self._keep("to-do"), "status": "pending"}, "Saved."
            elif name == "question":
                text = self._keep("answer")
            calls.append(ToolCall(self._word(), name, json.dumps(arguments)))
            results.append(Message("tool", text, call_id=calls[-1].id))
        self._add(Message("assistant", calls=tuple(calls)), *results)
        if self._protocol == "responses" and self._rng.random() < 0.2:  # a further output of any earlier call
            outputs = [item for item in self._history if item.get("type") == "function_call_output"]
            self._history.append(self._rng.choice(outputs[-5:]) | {"output": "Still running."})

    def _add(self, *messages: Message) -> None:
        self._history += self._codec.new_request("random", View("", messages), 100)[self._codec.history_field]

    def _instruct(self, text: str) -> None:
        role = "developer" if self._protocol == "responses" else "system"
        self._history.append({"role": role, "content": text})

    def _keep(self, topic: str) -> str:
        self.in_force[topic] = self._word()
        return self.in_force[topic]

    def _word(self) -> str:
        self._words += 1
        return f"x{self._words}x"


def refusal(history: list[Json], protocol: str) -> str | None:
    """Why a provider would refuse this history. It is read here without the codecs, which are under test."""
    calls, results = Counter[str](), set[str]()
    for item in history:
        for part in (item, *as_parts(item.get("content")), *item.get("tool_calls", ())):
            if part.get("type") in ("function", "tool_use", "function_call"):
                calls[part.get("call_id") or part["id"]] += 1
            elif call_id := part.get("tool_call_id") or part.get("tool_use_id") or part.get("call_id"):
                if call_id not in calls:
                    return "a result has no call before it"
                results.add(call_id)
    if calls != Counter(results):
        return "a call is repeated, or has no result"
    if protocol == "messages":
        roles = "".join(item["role"][0] for item in history if item["content"])
        if not roles.startswith("u") or "as" in roles or "su" in roles:
            return "a user message must come first, and a system message between one and the reply to it"
    return None
