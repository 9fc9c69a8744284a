"""The base of `compact` and `handoff`: a model reads the history, and writes what replaces it."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import field, replace

from pydantic import PositiveInt

from context_trials.harness.core.errors import Overflow, RequestRejected, StrategyError
from context_trials.harness.core.messages import Block, Message, View
from context_trials.harness.core.settings import Share, only_with, settings
from context_trials.harness.core.strategy import Context
from context_trials.strategies.prompts import fill, prompt_field
from context_trials.strategies.threshold import Threshold

WORDS_PER_TOKEN = 0.6
MIN_PIECE_CHARS = 200  # of history in one request. With less room, the calls would never end
QUOTE = "<history>\n{history}\n</history>\n\n"  # before a prompt that has no place for the history


class UnwantedCall(StrategyError):
    """Asked for a text in the live thread, the model went on with its work."""


@settings
class Summariser(Threshold):
    """It asks in the live thread, which the provider has cached, or else quotes the history in a new one."""

    system: str  # of a request that quotes the history
    prompt: str  # with {words}. With {history}, it is always quoted
    wrapper: str  # how the text enters the view, with {text}
    retry: str = prompt_field("writing", "retry")
    model: str | None = None  # another model, usually a cheaper one, to do the writing
    length: Share = 0.15  # of the input budget, and never more than the reserved output
    attempts: PositiveInt = 3
    keep_cut_off: bool = True  # keep a text that reached the output limit, and record that
    in_place: bool = field(default=True, metadata=only_with("in_place"))

    @property
    def active_prompt(self) -> str:
        return self.prompt

    def helper_models(self) -> Sequence[str]:
        return [self.model] if self.model else []

    def allowance(self, ctx: Context) -> int:
        """The tokens to expect of the text, as a message."""
        return self._tokens(ctx) + ctx.count(self.wrap(""))

    def wrap(self, text: str) -> Message:
        return Message("user", fill(self.wrapper, text=text))

    def worth_replacing(self, blocks: Iterable[Block], view: View, ctx: Context) -> bool:
        """Whether a summary would be shorter. The bar is lower if one is scheduled or the view overflows."""
        size = _unpinned_tokens(blocks, view, ctx)
        forced = self.scheduled(ctx) or ctx.count(view) > ctx.budget
        return size > (ctx.count(self.wrap("")) if forced else self.allowance(ctx))

    def write(
        self, blocks: Sequence[Block], view: View, ctx: Context, purpose: str, **slots: str
    ) -> Message | None:
        """One message in place of `blocks`, shorter than those of them that are not pinned.

        A schedule may ask for it of a history too short to shorten. That gives None, and is no failure.
        `blocks` are the first of the view's.
        """
        replaced = _unpinned_tokens(blocks, view, ctx)
        early = replaced <= self.allowance(ctx) and ctx.count(view) <= ctx.budget and self.scheduled(ctx)
        under = None if early else replaced
        thread = self._thread(len(blocks), view, ctx, **slots)
        text = self.ask_in_place(self.active_prompt, thread, ctx, purpose, under, **slots)
        if text is None:
            text = self._ask_in_pieces(as_text(blocks), ctx, purpose, under, **slots)
        if ctx.count(message := self.wrap(text)) >= replaced:
            ctx.note(f"the {purpose} was no shorter than the history, which was kept")
            return None
        return message

    def _thread(self, replaced: int, view: View, ctx: Context, **slots: str) -> View:
        """What the prompt is added to. It may leave out blocks after the first `replaced`, which stay."""
        end = len(view.blocks)
        if (
            end > replaced
            and ctx.count(view, self._instruction(self.active_prompt, ctx, True, **slots)) > ctx.budget
        ):
            end -= 1
        while end > replaced and view.blocks[end - 1][0].role == "user":  # the model might answer it instead
            end -= 1
        return view.with_blocks(view.blocks[:end])

    def ask_in_place(
        self, prompt: str, thread: View, ctx: Context, purpose: str, under: int | None, **slots: str
    ) -> str | None:
        """Like `ask`, with the prompt added to `thread`. None means that the history must be quoted.

        The tools stay on offer: taking them away, or forbidding their use, would lose the cache.
        """

        def request(is_retry: bool) -> View:
            instruction = self._instruction(prompt, ctx, is_retry, **slots)
            return replace(thread, messages=(*thread.messages, instruction))

        if not self.in_place:
            return None
        if self.model:
            why = "a helper model writes it"
        elif "{history}" in prompt:
            why = "its prompt holds {history}"
        elif not thread.tools and any(message.calls for message in thread.messages):
            why = "the thread's tools are not known"
        else:
            try:
                return self._usable_text(request, ctx, purpose, under)
            except Overflow:
                why = "the request would not fit the window"
            except UnwantedCall:
                why = "the model called a tool"
            except RequestRejected as error:
                why = str(error)
        ctx.note(f"the {purpose} was not written in place, and the history was quoted: {why}")
        return None

    def _ask_in_pieces(
        self, history: str, ctx: Context, purpose: str, under: int | None, **slots: str
    ) -> str:
        """History that does not fit one request is read in pieces, each after the text so far."""
        prompt, rest, so_far, pieces = self.active_prompt, history, "", 0
        while True:
            room = self.room(prompt, ctx, so_far, rest, **slots)
            piece, rest, pieces = rest[:room], rest[room:], pieces + 1
            text = self.ask(prompt, ctx, purpose, None if rest else under, history=so_far + piece, **slots)
            if not rest:
                break
            so_far = f"{self.wrap(text).content}\n\n"
        if pieces > 1:
            ctx.note(f"the history did not fit one {purpose} request, and was read in {pieces} pieces")
        return text

    def room(self, prompt: str, ctx: Context, opening: str, history: str, **slots: str) -> int:
        """How many characters of `history` fit in a request after `opening`, even on a retry."""

        def size(chars: int) -> int:
            return ctx.count(self._request(prompt, ctx, True, history=opening + history[:chars], **slots))

        if size(len(history)) <= ctx.budget:
            return len(history)
        step = max(len(history) // 256, 20)
        chars = (bisect_right(range(0, len(history), step), ctx.budget, key=size) - 1) * step
        if chars < step:
            chars = bisect_right(range(step), ctx.budget, key=size) - 1
        if chars < MIN_PIECE_CHARS:
            raise StrategyError("the window has no room for the history beside the prompt that asks about it")
        line_end = history.rfind("\n", chars // 2, chars) + 1
        return line_end if line_end and size(line_end) <= ctx.budget else chars

    def ask(self, prompt: str, ctx: Context, purpose: str, under: int | None, **slots: str) -> str:
        """A usable text, within `attempts` calls. As a message it takes fewer tokens than `under`."""
        return self._usable_text(
            lambda retry: self._request(prompt, ctx, retry, **slots), ctx, purpose, under
        )

    def _usable_text(
        self, request: Callable[[bool], View], ctx: Context, purpose: str, under: int | None
    ) -> str:
        for attempt in range(self.attempts):
            view = request(attempt > 0)
            reply = ctx.ask(view, purpose, self.model)
            text = reply.message.content.strip()
            if reply.message.calls and view.tools:
                raise UnwantedCall
            if reply.message.calls:
                fault = "a tool call"
            elif not text:
                fault = "empty"
            elif reply.cut_off and not self.keep_cut_off:
                fault = "cut off by the output limit"
            elif under is not None and ctx.count(self.wrap(text)) >= under:
                fault = "no shorter than what it replaces"
            else:
                if reply.cut_off:
                    ctx.note(f"the {purpose} was cut off by the output limit, and was kept")
                return text
            ctx.note(f"the {purpose} was {fault}")
        raise StrategyError(f"no usable {purpose} in {self.attempts} attempts: the last was {fault}")

    def _request(self, prompt: str, ctx: Context, is_retry: bool, **slots: str) -> View:
        quoting = prompt if "{history}" in prompt else QUOTE + prompt
        return View(self.system, (self._instruction(quoting, ctx, is_retry, **slots),))

    def _instruction(self, prompt: str, ctx: Context, is_retry: bool, **slots: str) -> Message:
        words = max(10, int(self._tokens(ctx) * WORDS_PER_TOKEN))
        text = fill(prompt, words=words, **slots) + (f"\n{self.retry}" if is_retry else "")
        return Message("user", text)

    def _tokens(self, ctx: Context) -> int:
        """Once the fixed prompt takes a third of the budget, the text shrinks with the room that is left."""
        room = max(0, ctx.budget - ctx.count(ctx.view.fixed))
        return min(int(self.length * min(ctx.budget, 1.5 * room)), ctx.reserved)


def request_place(view: View, ctx: Context) -> int:
    """The place of the current request in `view.blocks`."""
    return next(i for i, block in enumerate(view.blocks) if block[0].source == ctx.request.source)


def _unpinned_tokens(blocks: Iterable[Block], view: View, ctx: Context) -> int:
    return sum(ctx.count(*block) for block in blocks if not view.is_pinned(block))


def as_text(blocks: Iterable[Block]) -> str:
    """History as a document to read."""
    speakers = {"user": "User: ", "assistant": "Assistant: ", "tool": "Tool result: "}
    messages = (message for block in blocks for message in block)
    return "\n".join(m.text if m.source is None else speakers[m.role] + m.text for m in messages)
