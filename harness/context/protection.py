"""Which parts of an outside agent's history are still in force, and how they are put back after a cut."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from context_trials.harness.core.messages import Block, Message, View
from context_trials.harness.wire.roles import PartRole

UNKNOWN_SHARE = 0.25  # of the room for history: the most that reminders which we do not recognise may hold
OPENING = Message("user", "[Earlier turns were cut.]")  # a history may not open with a reply


@dataclass(frozen=True)
class _Part:
    role: PartRole
    sources: tuple[int, ...]  # its message. A result's starts with its reply
    owner: int | None  # the request, or the reply, that it came with
    mid_work: bool  # it came after a tool result, and not with a request


@dataclass(frozen=True)
class Protection:
    """Messages are named by their source. It is frozen, so that copies of a context can share it."""

    parts: tuple[_Part, ...] = ()  # those that nothing has replaced, the oldest first
    reminders: frozenset[int] = frozenset()

    def with_message(
        self, roles: Sequence[PartRole], transcript: Sequence[Message], requests: Sequence[int]
    ) -> "Protection":
        """`roles` are those of the transcript's last message."""
        source, reply = len(transcript) - 1, last_reply(transcript)
        request = requests[-1] if requests else None
        is_result, parts = transcript[source].role == "tool", list(self.parts)
        if source == request:  # reminders may stand before the request that they come with
            for place, part in enumerate(parts):
                if part.sources[0] > reply and part.role.lasts != "call" and (part.owner or 0) <= reply:
                    parts[place] = replace(part, owner=request, mid_work=False)
        for role in roles:
            if role.topic:
                parts = [part for part in parts if part.role.topic != role.topic]
            if role.lasts != "history":
                owner = last_reply(transcript, role.call_id) if role.lasts == "call" else request
                sources = (reply, source) if is_result else (source,)
                parts.append(_Part(role, sources, owner, mid_work=reply > (request or 0)))
        is_reminder = not is_result and source != request
        return Protection(tuple(parts), self.reminders | {source} if is_reminder else self.reminders)

    def in_force(self, pinned: Collection[int], room: int, size: Callable[[int], int]) -> set[int]:
        """What must stay, with the messages that are `pinned` anyway. `room` is the tokens for history."""
        kept = set(pinned)
        for part in self.parts:
            if part.role.lasts in ("standing", "mode"):
                kept.update(part.sources)
            if part.role.lasts == "mode" and part.owner is not None:
                kept.add(part.owner)
        for lasts in ("request", "call"):
            for part in self.parts:
                if part.role.lasts == lasts and part.owner in (pinned if lasts == "request" else kept):
                    kept.update(part.sources)
        return kept | self._unknown_to_keep(kept, UNKNOWN_SHARE * room, size)

    def _unknown_to_keep(self, kept: set[int], tokens: float, size: Callable[[int], int]) -> set[int]:
        """Those of the first request and the current one always stay. Of the others, the newest that fit.

        One that came with a request is likelier to be an instruction than one that came in mid-work.
        """
        unknown = [part for part in self.parts if part.role.lasts == "unknown"]
        first_request = min((part.owner or 0 for part in self.parts), default=0)
        chosen: set[int] = set()
        for part in sorted(unknown, key=lambda part: (part.mid_work, -part.sources[0])):
            source = part.sources[0]
            if source in kept or source in chosen:
                continue
            if not part.mid_work and (part.owner == first_request or part.owner in kept):
                chosen.add(source)
            elif size(source) <= tokens:
                chosen.add(source)
                tokens -= size(source)
        return chosen

    def put_back(self, old: View, new: View, pinned: Collection[int]) -> View:
        """`new`, a strategy's cut of `old`, with `pinned` as they were and no reminder without its owner."""
        blocks = list(new.blocks)
        owners = {message.source for message in new.messages} | set(pinned)
        attached = [p for p in self.parts if p.role.lasts in ("request", "call") and len(p.sources) == 1]
        wanted = {*pinned, *(part.sources[0] for part in attached if part.owner in owners)}
        had = {message.source for message in old.messages}
        orphans = {part.sources[0] for part in attached if part.owner in had} - wanted
        blocks = [block for block in blocks if block[0].source not in orphans & self.reminders]
        for block in old.blocks:
            if any(message.source in wanted for message in block):
                _put_in(blocks, block, wanted)
        first = next((block[0] for block in blocks if block[0].source not in self.reminders), None)
        if first and first.role == "assistant" and (first.source in wanted or first is not blocks[0][0]):
            blocks.insert(0, (OPENING,))
        return new.with_blocks(blocks)


def last_reply(transcript: Sequence[Message], call_id: str = "") -> int:
    """The source of the last reply, or of the last one with this call. -1 if there is none."""
    for source in reversed(range(len(transcript))):
        message = transcript[source]
        if message.role == "assistant" and (not call_id or any(c.id == call_id for c in message.calls)):
            return source
    return -1


def _put_in(blocks: list[Block], block: Block, wanted: Collection[int]) -> None:
    """In place of the strategy's version of it, or else before the first block that came after it."""
    head, *results = block
    for place, (other, *edited) in enumerate(blocks):
        if other.source == head.source or (other.source is None and other.text == head.text):
            edits = {result.call_id: result for result in edited}
            results = [r if r.source in wanted else edits.get(r.call_id, r) for r in results]
            blocks[place] = (head, *results)
            return
    later = (n for n, other in enumerate(blocks) if (other[0].source or 0) > (head.source or 0))
    blocks.insert(next(later, len(blocks)), block)
