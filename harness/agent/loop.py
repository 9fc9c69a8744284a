"""The agent loop: one request, answered turn by turn. The lead and its children run the same one."""

import json
from collections import Counter as Tally
from collections.abc import Sequence
from dataclasses import replace

from context_trials.harness.agent.ledger import Ledger
from context_trials.harness.agent.thread import Thread
from context_trials.harness.errors import Overflow
from context_trials.harness.messages import ToolCall, View
from context_trials.harness.models.model import Reply
from context_trials.harness.store.schema import Act, Note
from context_trials.harness.strategy import Setup, Strategy
from context_trials.harness.tool import Result, ToolError, cap, fair_cap


class Loop:
    """The `Host` of an episode's threads."""

    def __init__(self, ledger: Ledger, window: int) -> None:
        self.ledger, self.window, self.counter = ledger, window, ledger.counter
        self.threads: list[Thread] = []
        self.tool_calls: Tally[tuple[str, str]] = Tally()
        self.step = 0
        self._agent = 0

    @property
    def in_child(self) -> bool:
        return bool(self._agent)

    def open(self, stack: Sequence[Strategy], setup: Setup) -> Thread:
        reserved = self.ledger.models.info[None].max_output_tokens
        self.threads.append(Thread(self, stack, setup, self.window, reserved))
        return self.threads[-1]

    def answer(self, thread: Thread, request: str) -> str:
        """Take turns until the model replies without a tool call."""
        terms = self.ledger.terms
        thread.add_request(request)
        while True:
            message = self.ask(thread.next_view(), "child" if self._agent else "turn", None).message
            thread.add_reply(message)
            if not message.calls:
                return message.content
            results = [self._use(thread, call) for call in message.calls]
            lengths = [min(len(result.text), terms.max_result_chars) for result in results]
            chars = fair_cap(lengths, terms.max_turn_chars)
            for call, result in zip(message.calls, results, strict=True):
                thread.add_result(call.id, replace(result, text=cap(result.text, chars)))

    def ask(self, view: View, purpose: str, model: str | None) -> Reply:
        return self.ledger.call(view, purpose, model, self._agent, self.step)

    def spawn(self, request: str, setup: Setup) -> Result:
        if self._agent:
            raise ToolError("a subagent cannot delegate")
        self._agent = len(self.threads)
        try:
            return Result(self.answer(self.open((), setup), request))
        except Overflow:
            return Result("Error: the subagent ran out of context before it finished.", error=True)
        finally:
            self._agent = 0

    def acted(self, strategy: str, kind: str, before: int, after: int) -> None:
        trace = self.ledger.trace
        trace.acts.append(Act(strategy, kind, len(trace.calls), before, after))

    def note(self, text: str) -> None:
        self.ledger.trace.notes.append(Note(len(self.ledger.trace.calls), text))

    def _use(self, thread: Thread, call: ToolCall) -> Result:
        try:
            arguments = json.dumps(json.loads(call.arguments), sort_keys=True)
        except (ValueError, RecursionError):
            arguments = call.arguments
        self.tool_calls[call.name, arguments] += 1
        return thread.call(call.name, call.arguments)
