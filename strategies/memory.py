"""Keep notes from one conversation to the next. The bet: a few current facts beat the whole record."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

from pydantic import PositiveInt

from context_trials.harness.core.errors import StrategyError
from context_trials.harness.core.messages import Message, View
from context_trials.harness.core.settings import Share, settings
from context_trials.harness.core.strategy import Context, Setup, Strategy
from context_trials.strategies.passages import passages
from context_trials.strategies.prompts import fill, prompt_field

PASSAGE_CHARS = 400  # a conversation that does not fit one request is divided between passages
# A line of `topic: fact`. Models add bullets, numbers and bold type, and may copy a note's date.
_NOTE = re.compile(r"(?:[-*•] |\d+[.)] )?(?:\[conversation \d+\] )?(.+?):[*`]* (.+)")


class Note(NamedTuple):
    topic: str
    fact: str
    date: int  # the number of the conversation that it came from. An episode has no clock


@settings
class Memory(Strategy):
    """Between conversations a model takes notes, which go into the system prompt. It cuts nothing."""

    stored_as = "Memory"
    own_loop_only: ClassVar[str] = "must be told when one conversation ends and the next begins"

    expire_after: PositiveInt = 100  # a note is shown in this many later conversations
    share: Share = 0.15  # of the input budget. Past it, the oldest notes go
    model: str | None = None  # another model, usually a cheaper one, to take the notes
    system: str = prompt_field("memory", "system")
    prompt: str = prompt_field("memory", "prompt")  # with {notes} and {conversation}
    wrapper: str = prompt_field("memory", "wrapper")  # with {notes} and {today}

    def helper_models(self) -> Sequence[str]:
        return [self.model] if self.model else []

    def open(self, setup: Setup, ctx: Context) -> Setup:
        ended = len(ctx.earlier_conversations)
        if not ended:
            return setup
        notes = [Note(*fields) for fields in json.loads(ctx.store.get("memory", "[]"))]
        notes = [note for note in notes if ended - note.date < self.expire_after]
        # As in a chat product, the notes are taken from what was said, and not from tool calls and results.
        said = (replace(m, calls=()) for m in ctx.earlier_conversations[-1] if m.role != "tool" and m.content)
        unread = list(passages(said, PASSAGE_CHARS))
        while unread:
            count = self._passages_that_fit(notes, unread, ctx)
            reply = ctx.ask(self._request(notes, unread[:count]), "memory", self.model)
            text, unread = reply.message.content, unread[count:]
            if reply.cut_off:
                ctx.note("the notes were cut off by the output limit, so their last line was left out")
                text = text.rpartition("\n")[0]
            notes = self._updated(notes, text, ended, ctx)
        ctx.store["memory"] = json.dumps(notes)
        if not notes:
            return setup
        ctx.acted("remember")
        return replace(setup, notes=(*setup.notes, fill(self.wrapper, notes=_listed(notes), today=ended + 1)))

    def _updated(self, notes: list[Note], text: str, date: int, ctx: Context) -> list[Note]:
        """A new fact replaces the note on its topic. One that is only repeated keeps its date."""
        room, facts = self.share * ctx.budget, _facts_by_topic(text)
        if not facts and text.strip(" .\n").lower() != "none":
            ctx.note("the reply to a request for notes had no line of `topic: fact`")
        for topic, fact in facts.items():
            new = Note(topic, fact, date)
            if ctx.count(_listed([new])) > room:
                ctx.note(f"the note on {topic!r} was too long to keep")
            elif not any((old.topic, old.fact) == (topic, fact) for old in notes):
                notes = [*(old for old in notes if old.topic != topic), new]
        while notes and ctx.count(_listed(notes)) > room:
            ctx.note(f"the note on {notes[0].topic!r} was dropped to make room")
            notes = notes[1:]
        return notes

    def _passages_that_fit(self, notes: list[Note], unread: list[str], ctx: Context) -> int:
        count = len(unread)
        while ctx.count(self._request(notes, unread[:count])) > ctx.budget:
            count = count * 3 // 4
            if not count:
                raise StrategyError("the window has no room for a conversation beside the notes")
        return count

    def _request(self, notes: list[Note], conversation: list[str]) -> View:
        text = fill(self.prompt, notes=_listed(notes) or "none", conversation="\n".join(conversation))
        return View(self.system, (Message("user", text),))


def _facts_by_topic(text: str) -> dict[str, str]:
    facts: dict[str, list[str]] = {}
    for line in text.splitlines():
        if match := _NOTE.fullmatch(line.strip()):
            topic = " ".join(match[1].strip("*` ").lower().split())
            facts.setdefault(topic, []).append(match[2].strip("` "))
    return {topic: "; ".join(dict.fromkeys(some)) for topic, some in facts.items()}


def _listed(notes: list[Note]) -> str:
    return "\n".join(f"[conversation {note.date}] {note.topic}: {note.fact}" for note in notes)
