"""Clear out old bulk, with no model call. The bet: the bulk is machine output."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace
from itertools import groupby
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from context_trials.harness.core.messages import Block, Message, ToolCall, View
from context_trials.harness.core.settings import only_with, settings
from context_trials.harness.core.strategy import Context
from context_trials.strategies.prompts import fill, prompt_field
from context_trials.strategies.threshold import Threshold, drop_oldest, recent_start

LINE_CHARS = 120  # of the error that a dead end's line quotes
ARGUMENT_CHARS = 80  # of the argument that a stub quotes
Edit = tuple[tuple[Message, ...], Message]  # some messages, and the one that would replace them
Stage = Callable[[Sequence[Block], View, Context], Iterator[Edit]]  # the edits to make among the older blocks


@settings
class Prune(Threshold):
    """A cascade that stops as soon as the view is under target.

    A stub is made from the original message alone, so it is the same bytes ever after.
    """

    keep_turns: NonNegativeInt = 2  # the newest turns, spared for as long as the view can fit with them
    bulky_chars: PositiveInt = 200  # an argument or a reply is left alone up to this length
    output_stub: str = prompt_field("prune", "output_stub")  # with {call} and {chars}
    text_stub: str = prompt_field("prune", "text_stub")  # with {chars}
    call_stub: str = field(
        default="[Cleared: your call of {call}, with {chars} characters of input. It {outcome}.]",
        metadata=only_with("call_stub"),
    )
    # The cascade's last stage.
    upto: Literal["outputs", "arguments", "prose", "turns"] = field(
        default="turns", metadata=only_with("upto")
    )
    # A failed call's result is cleared like any output, or is kept. Or the call goes, or leaves one line.
    errors: Literal["clear", "keep", "remove", "rewind"] = field(
        default="clear", metadata=only_with("errors")
    )
    dead_end: str = prompt_field("prune", "dead_end", used_with="errors")
    duplicates_first: bool = field(default=False, metadata=only_with("duplicates_first"))

    def reduce(self, view: View, ctx: Context) -> View:
        target = self.target_tokens(view, ctx)
        # The last block, which the model is about to answer, is never cut.
        spared = max(len(view.blocks) - recent_start(view, self.keep_turns), 1)
        pruned = self._cascade(view, ctx, target, spared)
        # Beside a large fixed prompt, the spared turns could fill the gap, and every turn would need a cut.
        in_batches = self.target < self.trigger and not self.scheduled(ctx)
        crowded = in_batches and ctx.count(view.fixed) > ctx.budget / 3
        if ctx.count(pruned) <= (target if crowded else ctx.budget):
            return pruned
        return self._cascade(view, ctx, target, 1)

    def _cascade(self, view: View, ctx: Context, target: float, spared: int) -> View:
        older = view.blocks[:-spared]
        if self.errors == "remove":
            older = _without_failed_calls(older, view)
        elif self.errors == "rewind":
            older = _rewound(older, view, self.dead_end, ctx)
        view = view.with_blocks((*older, *view.blocks[-spared:]))
        if self.duplicates_first:
            view = _clear_largest_first(view, ctx, spared, 0, self._without_duplicates)
        stages = {
            "outputs": self._without_outputs,
            "arguments": self._without_arguments,
            "prose": self._without_prose,
        }
        for stage, edits in stages.items():
            view = _clear_largest_first(view, ctx, spared, target, edits)
            if stage == self.upto:
                return view
        return drop_oldest(view, ctx, target, before=len(older))

    def _without_duplicates(self, older: Sequence[Block], view: View, ctx: Context) -> Iterator[Edit]:
        """Of equal outputs, the newest stays."""
        newest = {message.content: message for message in view.messages if message.role == "tool"}
        for (result,), stub in self._without_outputs(older, view, ctx):
            if newest[result.content] is not result:
                yield (result,), stub

    def _without_outputs(self, older: Sequence[Block], view: View, ctx: Context) -> Iterator[Edit]:
        for head, *results in older:
            for call, result in zip(head.calls, results, strict=True):
                if not self._stays(result, view):
                    chars = len(_original(result, ctx).content)
                    stub = fill(self.output_stub, call=_described(call), chars=f"{chars:,}")
                    yield (result,), replace(result, content=stub)

    def _without_arguments(self, older: Sequence[Block], view: View, ctx: Context) -> Iterator[Edit]:
        """A turn with a long argument becomes a note from outside, which is not in the model's voice.

        A model imitates its earlier calls, so one with a stub for an argument would get stubs into files.
        The whole turn goes, since a provider may sign its calls and its thinking together.
        """
        for block in older:
            head, *results = block
            if any(map(self._is_bulky, head.calls)) and not any(self._stays(r, view) for r in results):
                lines = map(self._told, head.calls, results)
                yield block, Message("user", "\n".join(lines))
            elif head.role == "assistant" and head.source not in view.pinned:
                yield (head,), ctx.without_thinking(head)

    def _without_prose(self, older: Sequence[Block], view: View, ctx: Context) -> Iterator[Edit]:
        for head, *_ in older:
            is_long = len(head.content) > self.bulky_chars
            if head.role == "assistant" and is_long and head.source not in view.pinned:
                chars = len(_original(head, ctx).content)
                yield (head,), replace(head, content=fill(self.text_stub, chars=f"{chars:,}"))

    def _stays(self, result: Message, view: View) -> bool:
        return result.source in view.pinned or (result.error and self.errors == "keep")

    def _is_bulky(self, call: ToolCall) -> bool:
        return any(len(str(value)) > self.bulky_chars for value in _values(call))

    def _told(self, call: ToolCall, result: Message) -> str:
        """The result is not quoted: in a user's message, a tool's words would pass for the user's."""
        outcome = "failed" if result.error else "ran"
        return fill(self.call_stub, call=_described(call), chars=f"{len(call.arguments):,}", outcome=outcome)


def _original(message: Message, ctx: Context) -> Message:
    return message if message.source is None else ctx.transcript[message.source]


def _values(call: ToolCall) -> list[object]:
    """Of its arguments. Those that are no JSON object count as one text."""
    try:
        return list(dict(json.loads(call.arguments)).values())
    except (ValueError, TypeError, RecursionError):
        return [call.arguments]


def _described(call: ToolCall) -> str:
    """The tool, and its first short argument, such as a path. Failing that, the opening of a long one."""
    values = (" ".join(map(str, value)) if isinstance(value, list) else value for value in _values(call))
    texts = [" ".join(value.split()) for value in values if isinstance(value, str) and value.strip()]
    if not texts:
        return call.name
    short = next((text for text in texts if len(text) <= ARGUMENT_CHARS), f"{texts[0][:ARGUMENT_CHARS]}…")
    return f"{call.name} `{short}`"


def _clear_largest_first(view: View, ctx: Context, spared: int, target: float, stage: Stage) -> View:
    """Make a stage's edits before the last `spared` blocks, those that save most first, down to `target`."""
    excess = ctx.count(view) - target
    if excess <= 0:
        return view
    edits = stage(view.blocks[:-spared], view, ctx)
    savings = [(ctx.count(*old) - ctx.count(new), old, new) for old, new in edits]
    replaced: dict[int, Message | None] = {}  # by identity, since two messages may be equal
    for saving, old, new in sorted(savings, key=lambda edit: -edit[0]):
        if excess <= 0 or saving <= 0:
            break
        replaced |= dict.fromkeys(map(id, old)) | {id(old[0]): new}
        excess -= saving
    messages = (replaced.get(id(message), message) for message in view.messages)
    return replace(view, messages=tuple(filter(None, messages)))


def _without_failed_calls(blocks: Sequence[Block], view: View) -> tuple[Block, ...]:
    """As if they had never been made. A turn in which all failed goes whole."""
    kept = []
    for block in blocks:
        head, *results = block
        good = [(call, result) for call, result in zip(head.calls, results, strict=True) if not result.error]
        if len(good) == len(results) or view.is_pinned(block):
            kept.append(block)
        elif good:
            first, *others = (call for call, _ in good)
            first = replace(first, extra=first.extra or head.calls[0].extra)  # Gemini signs the first call
            kept.append((replace(head, calls=(first, *others)), *(result for _, result in good)))
    return tuple(kept)


def _rewound(blocks: Sequence[Block], view: View, line: str, ctx: Context) -> tuple[Block, ...]:
    """Each run of turns in which every call failed becomes one line, if that is shorter."""

    def is_dead_end(block: Block) -> bool:
        return len(block) > 1 and all(result.error for result in block[1:]) and not view.is_pinned(block)

    kept: list[Block] = []
    for failed, run in groupby(blocks, is_dead_end):
        turns = list(run)
        if failed:
            tools = ", ".join(dict.fromkeys(call.name for turn in turns for call in turn[0].calls))
            error = turns[-1][-1].content.strip().partition("\n")[0][:LINE_CHARS]
            note = Message("assistant", fill(line, tools=tools, error=error))
            if ctx.count(note) < sum(ctx.count(*turn) for turn in turns):
                turns = [(note,)]
        kept += turns
    return tuple(kept)
