"""Which parts of an outside agent's history are still in force, and how they are put back after a cut."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from context_trials.harness.core.messages import Block, Message, View
from context_trials.harness.wire.roles import PartRole

# Parts that nothing replaces would pile up. Each kind may hold this share of the room that is left.
SHARES = {"request": 0.25, "loaded": 0.5, "unknown": 0.25}
CORRECTIONS_SHARE = 0.1  # some agents send a screenshot in the user's name after every result
ANSWERS_SHARE = 0.1  # for the last replies to finished requests that must stay
OPENING = Message("user", "[Earlier turns were cut.]")  # a history may not open with a reply
CUT = "[This output was cut.]"
BULKY_CHARS = 300  # a result up to this length, such as a stub, is not worth cutting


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
    first_request: int | None = None
    answers: tuple[tuple[int, int], ...] = ()  # each finished request, and the last reply to it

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
        is_reminder = transcript[source].role == "user" and source != request
        reminders = self.reminders | {source} if is_reminder else self.reminders
        answers = self.answers
        if source == request and reply >= 0 and not transcript[reply].calls:
            answered = answers[-1][1] if answers else -1
            answers += tuple((earlier, reply) for earlier in requests if answered < earlier < reply)
        return Protection(tuple(parts), reminders, requests[0] if requests else None, answers)

    def in_force(
        self, pinned: set[int], corrections: Sequence[int], room: int, size: Callable[[int], int]
    ) -> set[int]:
        """What must stay, with the messages that are `pinned` anyway. `room` is the tokens for history.

        `corrections` are the requests that have interrupted the work in hand.
        """
        pinned, tokens = set(pinned), CORRECTIONS_SHARE * room
        for source in reversed(corrections):
            if source not in pinned and size(source) <= tokens:
                pinned.add(source)
                tokens -= size(source)
        kept = set(pinned)
        for part in self.parts:
            if part.role.lasts in ("standing", "mode"):
                kept.update(part.sources)
            if part.role.lasts == "mode" and part.owner is not None:
                kept.add(part.owner)
        for lasts, share in SHARES.items():
            tokens = share * (room - sum(map(size, kept)))
            of_kind = [part for part in self.parts if part.role.lasts == lasts]
            if lasts == "request":
                of_kind = [part for part in of_kind if part.owner in pinned]
            for part in sorted(of_kind, key=lambda part: (_is_notice(part), -part.sources[-1])):
                needed = sum(size(source) for source in part.sources if source not in kept)
                if not _is_notice(part) and (part.owner in pinned or part.owner == self.first_request):
                    kept.update(part.sources)
                elif needed <= tokens:
                    kept.update(part.sources)
                    tokens -= needed
        # A request may stay for the skill or mode that came with it. Alone, it would look unanswered.
        tokens = ANSWERS_SHARE * (room - sum(map(size, kept)))
        for request, answer in reversed(self.answers):
            if request in kept and request not in pinned and answer not in kept and size(answer) <= tokens:
                kept.add(answer)
                tokens -= size(answer)
        for part in self.parts:
            if part.role.lasts == "call" and part.owner in kept:
                kept.update(part.sources)
        return kept

    def put_back(self, old: View, new: View, pinned: Collection[int]) -> View:
        """`new`, a strategy's cut of `old`, with `pinned` as they were and no reminder without its owner."""
        blocks = list(new.blocks)
        owners = {message.source for message in new.messages} | set(pinned)
        attached = [p for p in self.parts if p.role.lasts in ("request", "call") and len(p.sources) == 1]
        followers = [part for part in attached if part.role.lasts == "call" or not part.mid_work]
        wanted = {*pinned, *(part.sources[0] for part in followers if part.owner in owners)}
        dropped = {message.source for message in old.messages} - owners
        orphans = {part.sources[0] for part in attached if part.owner in dropped} - wanted
        blocks = [block for block in blocks if block[0].source not in orphans & self.reminders]
        turns = [block[0].source or 0 for block in old.blocks if block[0].role == "assistant"]
        last_dropped = max((source for source in turns if source not in owners), default=-1)
        for block in old.blocks:
            if any(message.source in wanted for message in block):
                _put_in(blocks, block, wanted, is_stranded=(block[0].source or 0) < last_dropped)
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


def _put_in(blocks: list[Block], block: Block, wanted: Collection[int], is_stranded: bool) -> None:
    """In place of the strategy's version of it, or else before the first block that came after it.

    It `is_stranded` if newer turns were dropped. Its other results then go, as they would have with it.
    """
    head, *results = block
    edits: dict[str | None, Message] = {}
    later = (n for n, other in enumerate(blocks) if (other[0].source or 0) > (head.source or 0))
    place = next(later, len(blocks))
    for n, (other, *edited) in enumerate(blocks):
        if other.source == head.source or (other.source is None and other.text == head.text):
            place, edits = n, {result.call_id: result for result in edited}
            del blocks[n]
            break
    for n, result in enumerate(results):
        if result.source in wanted:
            continue
        results[n] = edits.get(result.call_id, result)
        if is_stranded and len(results[n].content) > BULKY_CHARS:
            results[n] = replace(result, content=CUT)
    blocks.insert(place, (head, *results))


def _is_notice(part: _Part) -> bool:
    """Whether it is a reminder that came in mid-work. There may be one after every turn."""
    return part.mid_work and len(part.sources) == 1 and part.role.lasts != "loaded"
