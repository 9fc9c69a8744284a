"""Clear out old bulk, with no model call. The bet: the bulk is machine output."""

import json
from collections.abc import Callable, Sequence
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


@settings
class Prune(Threshold):
    """A cascade that stops as soon as the view is under target.

    Stubs are fixed strings, so a message that was cleared once is the same bytes ever after.
    """

    keep_turns: NonNegativeInt = 2  # the newest turns, spared for as long as the view can fit with them
    bulky_chars: PositiveInt = 200  # an argument or a reply is left alone up to this length
    output_stub: str = prompt_field("prune", "output_stub")
    text_stub: str = prompt_field("prune", "text_stub")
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
        # The last block, which the model is about to answer, is never cut.
        pruned = self._cascade(view, ctx, max(len(view.blocks) - recent_start(view, self.keep_turns), 1))
        return pruned if ctx.count(pruned) <= ctx.budget else self._cascade(view, ctx, 1)

    def _cascade(self, view: View, ctx: Context, spared_blocks: int) -> View:
        target, older = self.target * ctx.budget, view.blocks[:-spared_blocks]
        if self.errors == "remove":
            older = _without_failed_calls(older)
        elif self.errors == "rewind":
            older = _rewound(older, self.dead_end, ctx)
        view = view.with_blocks((*older, *view.blocks[-spared_blocks:]))
        old = sum(map(len, older))
        if self.duplicates_first:
            view = _clear_largest_first(view, ctx, old, 0, self._without_duplicate(view))
        stages = {
            "outputs": self._without_output,
            "arguments": lambda message: self._without_arguments(ctx.without_thinking(message)),
            "prose": self._without_prose,
        }
        for stage, clear in stages.items():
            view = _clear_largest_first(view, ctx, old, target, clear)
            if stage == self.upto:
                return view
        return drop_oldest(view, ctx, target, before=len(older))

    def _without_duplicate(self, view: View) -> Callable[[Message], Message]:
        """Of equal outputs, the newest stays."""
        newest = {message.content: message for message in view.messages if message.role == "tool"}
        return lambda message: (
            message if newest.get(message.content) is message else self._without_output(message)
        )

    def _without_output(self, message: Message) -> Message:
        if message.role != "tool" or (message.error and self.errors == "keep"):
            return message
        return replace(message, content=self.output_stub)

    def _without_arguments(self, message: Message) -> Message:
        if message.role != "assistant":
            return message
        return replace(message, calls=tuple(map(self._shorten, message.calls)))

    def _without_prose(self, message: Message) -> Message:
        if message.role != "assistant" or len(message.content) <= self.bulky_chars:
            return message
        return replace(message, content=self.text_stub)

    def _shorten(self, call: ToolCall) -> ToolCall:
        """Short arguments, such as a path, stay: they say what was done."""
        if len(call.arguments) <= self.bulky_chars:
            return call
        try:
            arguments = dict(json.loads(call.arguments))
        except (ValueError, TypeError, RecursionError):
            return replace(call, arguments="{}")
        bulky = {
            name: self.text_stub for name, value in arguments.items() if len(str(value)) > self.bulky_chars
        }
        return replace(call, arguments=json.dumps(arguments | bulky, ensure_ascii=False)) if bulky else call


def _clear_largest_first(
    view: View, ctx: Context, old: int, target: float, clear: Callable[[Message], Message]
) -> View:
    """Apply `clear` among the first `old` messages, where it saves most, until the view fits `target`."""
    excess = ctx.count(view) - target
    if excess <= 0:
        return view
    messages = list(view.messages)
    cleared = [clear(message) for message in messages[:old]]
    savings = [ctx.count(messages[i]) - ctx.count(cleared[i]) for i in range(old)]
    for i in sorted(range(old), key=lambda i: -savings[i]):
        if excess <= 0 or savings[i] <= 0:
            break
        messages[i], excess = cleared[i], excess - savings[i]
    return replace(view, messages=tuple(messages))


def _without_failed_calls(blocks: Sequence[Block]) -> tuple[Block, ...]:
    """As if they had never been made. A turn in which all failed goes whole."""
    kept = []
    for block in blocks:
        head, *results = block
        good = [(call, result) for call, result in zip(head.calls, results, strict=True) if not result.error]
        if len(good) == len(results):
            kept.append(block)
        elif good:
            kept.append((replace(head, calls=tuple(call for call, _ in good)), *(r for _, r in good)))
    return tuple(kept)


def _rewound(blocks: Sequence[Block], line: str, ctx: Context) -> tuple[Block, ...]:
    """Each run of turns in which every call failed becomes one line, if that is shorter."""
    kept: list[Block] = []
    for failed, run in groupby(blocks, lambda block: len(block) > 1 and all(m.error for m in block[1:])):
        turns = list(run)
        if failed:
            tools = ", ".join(dict.fromkeys(call.name for turn in turns for call in turn[0].calls))
            error = turns[-1][-1].content.strip().partition("\n")[0][:LINE_CHARS]
            note = Message("assistant", fill(line, tools=tools, error=error))
            if ctx.count(note) < sum(ctx.count(*turn) for turn in turns):
                turns = [(note,)]
        kept += turns
    return tuple(kept)
