"""A request as a codec has read it: our messages, each beside the JSON that it came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from context_trials.harness.core.messages import Message, ToolSpec, View
from context_trials.harness.wire.content import Json
from context_trials.harness.wire.roles import is_reminder

Kind = Literal["request", "reminder", "reply", "result"]


@dataclass(frozen=True)
class Entry:
    """One of our messages. A reminder, which may be a system message, has the role `user` in it."""

    kind: Kind
    message: Message
    items: tuple[Json, ...] = ()  # the messages, blocks or items that it was read from
    place: int = -1  # where they start in the request's list
    media_tokens: int = 0  # an estimate for what is not text, such as images
    block: int = 0  # where they start in that message, if they are blocks
    call_id: str = ""  # on a reminder: the call of which it is a further output

    @property
    def position(self) -> tuple[int, int]:
        return self.place, self.block


@dataclass(frozen=True)
class ClientRequest:
    body: Json  # as it came. Never changed
    system: str  # the system prompt, and the text of `head`
    head: tuple[Entry, ...]  # the system messages and reminders that open the list. They are never cut
    entries: tuple[Entry, ...]  # the rest, with each reply followed by its results in the order of its calls
    tools: tuple[ToolSpec, ...]  # one for each of the body's tools, and then `tools_in_history`

    @property
    def model(self) -> str:
        """JSON can hold half a surrogate pair, which no table can."""
        return str(self.body.get("model") or "").encode(errors="replace").decode()

    @property
    def stream(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def tools_in_history(self) -> tuple[ToolSpec, ...]:
        """Those that `head` declares, as Codex does for its newest models. No strategy can remove them."""
        return self.tools[len(self.body.get("tools") or ()) :]

    @cached_property
    def view(self) -> View:
        """All of it, uncut. A message's `source` is not set."""
        return View(self.system, tuple(entry.message for entry in self.entries), self.tools)

    @cached_property
    def digests(self) -> list[str]:
        """Of each entry. They ignore cache marks, item ids, and whether text is a string or a list."""
        return [entry.message.digest for entry in self.entries]

    def fault(self) -> str | None:
        """Why a strategy cannot work on this history, if it cannot."""
        thread = self.body.get("thread")
        continues = isinstance(thread, dict) and thread.get("type") == "continue"
        if continues or self.body.get("previous_response_id") or self.body.get("conversation"):
            return "the provider holds the history, and the request has only its newest part"
        if not self.entries:
            return "there is no message to answer"
        for head, *results in self.view.blocks:
            if [call.id for call in head.calls] != [result.call_id for result in results]:
                return "a tool call and its results were separated"
        return None


def user_entry(role: str, text: str, items: Sequence[Json], place: int, media_tokens: int) -> Entry:
    """The entry for a message from anyone but the model or a tool."""
    kind: Kind = "request" if role == "user" and not is_reminder(text) else "reminder"
    return Entry(kind, Message("user", text), tuple(items), place, media_tokens)


def in_view_order(entries: Sequence[Entry]) -> tuple[Entry, ...]:
    """As a view needs them: a user message first, and each reply's results straight after it."""
    blocks: list[list[Entry]] = []
    waiting: dict[str | None, list[list[Entry]]] = {}  # by call id: the blocks that lack that result
    for entry in entries:
        if entry.kind == "result" and waiting.get(entry.message.call_id):
            waiting[entry.message.call_id].pop().append(entry)
            continue
        blocks.append([entry])
        for call in entry.message.calls:
            waiting.setdefault(call.id, []).append(blocks[-1])
    ordered = []
    if blocks and blocks[0][0].kind != "request":  # the assistant speaks first
        ordered.append(Entry("request", Message("user")))
    for head, *results in blocks:
        if len(results) > 1:
            order = {call.id: place for place, call in enumerate(head.message.calls)}
            results.sort(key=lambda result: order[result.message.call_id or ""])
        ordered += [head, *results]
    return tuple(ordered)
