"""An episode in words, for the terminal and the page alike."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pandas as pd

from context_trials.harness.analysis.groups import group_title
from context_trials.harness.analysis.tables import NAMES
from context_trials.harness.core.matching import mentions
from context_trials.harness.core.messages import Message, ToolSpec
from context_trials.harness.episode.grading import searchable_text
from context_trials.harness.report.recording import (
    Divergence,
    LeadTurn,
    Recording,
    Reduction,
    ViewPart,
    open_row,
)
from context_trials.harness.report.section import Section
from context_trials.harness.store.folder import RunFolder
from context_trials.harness.store.schema import StepOutcome


@dataclass(frozen=True)
class Piece:
    """One part of a view, as text."""

    role: str
    label: str
    text: str


@dataclass(frozen=True)
class Event:
    """A sentence, and the pieces that it is about, each under a word such as `removed`."""

    sentence: str
    pieces: tuple[tuple[str, Piece], ...] = ()
    call: int | None = None  # the place of the call whose view shows it


REFUSED = Event("The provider refused this request.")


def piece(part: ViewPart) -> Piece:
    if isinstance(part, ToolSpec):
        return Piece("schema", f"tool {part.name}", json.dumps(part.schema, ensure_ascii=False))
    label: str = part.role
    if part.role == "tool":
        label = "tool result, an error" if part.error else "tool result"
    if part.source is not None:
        label = f"#{part.source + 1} {label}"
    thinking = f"[thinking] {json.dumps(part.thinking, ensure_ascii=False)}\n" if part.thinking else ""
    return Piece(part.role, label, thinking + part.text)


def heading(episode: Recording) -> tuple[str, str]:
    row = episode.row
    where = group_title([row["model"], row["suite"], row["condition"]])
    return f"{row['task']} under {row['arm']}, trial {row['trial']}", f"{where}. {result_sentence(episode)}"


def result_sentence(episode: Recording) -> str:
    row = episode.row
    result: str = "Not scored" if pd.isna(row["success"]) else "Solved" if row["success"] else "Failed"
    facts = [
        _with_reason(result, row["cause"]),
        _with_reason(f"stopped as {row['stop_reason']}", row["detail"]),
        f"{row['turns']:.0f} turns, {row['model_calls']:.0f} model calls",
        f"{row['input_tokens']:,.0f} input tokens",
        f"window {row['window']:,.0f}",
    ]
    if pd.notna(row["cost_usd"]):
        facts.append(f"${row['cost_usd']:,.4f}")
    return f"{'; '.join(facts)}."


def grade(number: int, step: StepOutcome) -> Event:
    """How a step ended, counted from 1: what was expected, what was replied, and what its check printed."""
    if not step.reached:
        return Event(f"Step {number} was never reached.")
    status = "" if step.check_status is None else f", exit status {step.check_status}"
    texts = {"expected": step.expected, "reply": step.reply, "why": step.detail}
    texts[f"check{status}"] = step.check_output or ("(no output)" if status else "")
    pieces = tuple(("", Piece("grade", label, text)) for label, text in texts.items() if text)
    if not step.checked:
        return Event(f"Step {number} has no check.", pieces)
    return Event(f"Step {number} {_with_reason('passed' if step.passed else 'failed', step.cause)}.", pieces)


def warnings(episode: Recording) -> list[Event]:
    found = [Event(f"Warning: {line}.") for line in episode.row["warnings"].splitlines()]
    if traceback := episode.trace.traceback:
        found.append(Event("The strategy failed.", (("", Piece("grade", "traceback", traceback)),)))
    return found


def call_titles(episode: Recording) -> list[str]:
    titles, turn = [], 0
    for number, call in enumerate(episode.trace.calls, 1):
        what = f"subagent {call.agent}" if call.agent else call.purpose
        if call.purpose == "turn":
            turn += 1
            what = f"turn {turn}"
        titles.append(f"Call {number}: {what}, step {call.step + 1}, {call.counted:,} tokens")
    return titles


def events(episode: Recording) -> list[list[Event]]:
    """What the strategy did before each call, and lastly after them all."""
    trace = episode.trace
    before: list[list[Event]] = [[] for _ in range(len(trace.calls) + 1)]
    for act, original in episode.originals:
        sentence = (
            f"{act.strategy} changed a tool result on its way in: {act.before:,} to {act.after:,} tokens."
        )
        whole = (("offloaded", Piece("tool", "the whole result", original)),) if original else ()
        before[act.call].append(Event(sentence, whole))
    for act in trace.acts:
        if act.kind not in ("admit", "reduce"):
            before[act.call].append(Event(f"{act.strategy} acted: {act.kind}."))
    for note in trace.notes:
        before[note.call].append(Event(f"The strategy noted: {note.text}."))
    for cut in episode.reductions:
        before[episode.turns[cut.turn - 1].call if cut.sent else -1].append(_reduction(cut))
    return before


def divergence_event(episode: Recording, other: Recording, found: Divergence | None) -> Event:
    mine, theirs = episode.row["arm"], other.row["arm"]
    if found is None:
        return Event(f"{mine} and {theirs} never diverged: every turn had the same view and the same reply.")
    ended = other if episode.row["turns"] > other.row["turns"] else episode
    how = {
        "view": "the model was sent different views",
        "reply": "the model was sent the same view, and replied differently",
        "end": f"{ended.row['arm']} had stopped, as {ended.row['stop_reason']}",
    }[found.reason]
    pieces = [(f"only in {mine}", piece(part)) for part in found.mine]
    pieces += [(f"only in {theirs}", piece(part)) for part in found.theirs]
    return Event(f"{mine} and {theirs} first diverged at turn {found.turn}: {how}.", tuple(pieces))


def new_parts(episode: Recording) -> Iterator[list[int]]:
    """For each call, the parts of its view that no earlier view, reply or cut has shown."""
    trace, shown, replied = episode.trace, set[int](), False
    written = {message.digest for cut in episode.reductions for message in cut.written}
    for call in trace.calls:
        new = []
        for index in call.add:
            part = trace.parts[index]
            # A reply comes back in the next view as another part, with the same text.
            again = (replied and getattr(part, "role", "") == "assistant") or part.digest in written
            if index not in shown and not again:
                new.append(index)
            shown.add(index)
        replied |= call.purpose == "turn"
        yield new


def timeline(episode: Recording) -> Iterator[str | Event | Piece]:
    """The episode in order: each call's title, what is new in its view, and its reply."""
    trace, before, titles = episode.trace, events(episode), call_titles(episode)
    for number, (call, new) in enumerate(zip(trace.calls, new_parts(episode), strict=True)):
        yield from before[number]
        yield titles[number]
        yield from (piece(trace.parts[index]) for index in new)
        yield REFUSED if call.reply is None else piece(trace.parts[call.reply])
    yield from before[-1]
    yield from unsent(episode)


def one_call(episode: Recording, index: int) -> Iterator[str | Event | Piece]:
    trace = episode.trace
    yield from events(episode)[index]
    yield f"{call_titles(episode)[index]}. The model was sent:"
    yield from (piece(trace.parts[part]) for part in episode.prompt(index))
    yield "It replied:"
    yield REFUSED if (reply := trace.calls[index].reply) is None else piece(trace.parts[reply])


def unsent(episode: Recording) -> list[Event]:
    messages = episode.transcript
    last = max((i for i, message in enumerate(messages) if message.role == "assistant"), default=-1)
    refused = any(call.purpose == "turn" and call.reply is None for call in episode.trace.calls)
    pieces = tuple(("unsent", piece(message)) for message in messages[last + 1 :])
    return [Event("The episode ended before these were sent.", pieces)] if pieces and not refused else []


def _reduction(cut: Reduction) -> Event:
    text = f"{' and '.join(cut.strategies)} cut the view from {cut.before:,} to {cut.after:,} tokens"
    if not cut.sent:
        return Event(f"{text}, and the episode ended before it was sent.")
    pieces = [*(("removed", piece(m)) for m in cut.removed), *(("written", piece(m)) for m in cut.written)]
    counts = f"{len(cut.removed)} messages out, {len(cut.written)} in"
    return Event(f"{text} before turn {cut.turn}: {counts}.", tuple(pieces))


def _with_reason(text: str, reason: str | None) -> str:
    return f"{text} ({reason})" if reason else text


EXCERPT_CHARS = 150  # on each side of a fact


class FactFinder:
    """Where each fact that a failed step needed had got to. It searches a text once, whatever holds it."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], bool] = {}

    def of_step(self, episode: Recording, index: int, step: StepOutcome) -> Iterator[Event]:
        """Nothing for a step that passed, or whose task does not say what it needs."""
        turns = [turn for turn in episode.turns if episode.trace.calls[turn.call].step <= index]
        if episode.outline and turns and step.reached and step.passed is False:
            for need in episode.outline.steps[index].needs:
                yield self._follow(need, episode, turns)

    def _follow(self, need: str, episode: Recording, turns: list[LeadTurn]) -> Event:
        """`turns` are the lead's, up to the step's last. The latest thing that befell the fact is told."""
        trace, last, fact = episode.trace, turns[-1], f"The needed fact “{need}”"
        if holder := self._holder(need, (trace.parts[part] for part in last.prompt)):
            sentence = f"{fact} was in view at turn {len(turns)}, the last of this step."
            return Event(sentence, _excerpt(need, holder), last.call)
        # Backwards in time, since a fact may be lost, read again and lost again.
        cuts = {cut.turn: cut for cut in episode.reductions}
        for number in range(len(turns), 0, -1):
            turn, cut = turns[number - 1], cuts.get(number)
            if holder := self._holder(need, (trace.parts[part] for part in turn.prompt)):
                sentence = f"{fact} was last in view at turn {number}. Then the history was started afresh."
                return Event(sentence, _excerpt(need, holder), turn.call)
            if cut and (holder := self._holder(need, cut.removed)):
                sentence = (
                    f"{fact} was lost before turn {number}, in a cut by {' and '.join(cut.strategies)}."
                )
                return Event(sentence, _excerpt(need, holder), turn.call)
        for act, original in reversed(episode.originals):
            if act.call <= last.call and (holder := self._holder(need, [Message("tool", original)])):
                sentence = (
                    f"{fact} was in a tool result that {act.strategy} shortened, and never came into view."
                )
                return Event(sentence, _excerpt(need, holder), act.call)
        for place, call in reversed(list(enumerate(trace.calls[: last.call]))):
            if call.agent and (holder := self._holder(need, (trace.parts[part] for part in call.add))):
                sentence = f"{fact} was seen by subagent {call.agent}, and never reached the lead."
                return Event(sentence, _excerpt(need, holder), place)
        return Event(f"{fact} was in no view that the model was sent.")

    def _holder(self, need: str, parts: Iterable[ViewPart]) -> ViewPart | None:
        for part in parts:
            if (need, part.digest) not in self._known:
                self._known[need, part.digest] = mentions(searchable_text([part]), need)
            if self._known[need, part.digest]:
                return part
        return None


def _excerpt(need: str, holder: ViewPart) -> tuple[tuple[str, Piece]]:
    """The text around the fact. Where the fact is spelt otherwise there, the text's start."""
    whole = piece(holder)
    at = max(0, whole.text.find(need))
    start, end = max(0, at - EXCERPT_CHARS), at + len(need) + EXCERPT_CHARS
    text = ("…" if start else "") + whole.text[start:end] + ("…" if end < len(whole.text) else "")
    return (("held in", Piece(whole.role, whole.label, text)),)


MAX_CUTS = 3  # described for each episode
NOUNS = {"tool": "tool result", "user": "user message", "assistant": "assistant message"}
CAUSES = {
    "evicted": "what it needed had been cut",
    "unused": "what it needed was still in view",
    "unfetched": "the model never fetched what it needed",
    "overflow": "the history did not fit the window",
}


def cuts_section(folder: RunFolder, episodes: pd.DataFrame, steps: pd.DataFrame) -> Section:
    """For a first look at a few episodes: what each one cut, and what came of it."""
    findings = []
    for row in episodes[episodes["success"].notna()].to_dict("records"):
        cuts = open_row(folder, row).reductions
        sentences = [_describe(cut) for cut in cuts[:MAX_CUTS]] or ["The history was never cut."]
        if len(cuts) > MAX_CUTS:
            sentences.append(f"There were {len(cuts)} cuts in all.")
        sentences.append(_outcome(steps.merge(pd.DataFrame([row])[NAMES])))
        findings.append(f"{row['task']} under {row['arm']}: {' '.join(sentences)}")
    return Section("What was cut", findings)


def _describe(cut: Reduction) -> str:
    counts = Counter(NOUNS.get(message.role, "message") for message in cut.removed)
    gone = ", ".join(f"{count} {noun}{'s' if count > 1 else ''}" for noun, count in counts.items())
    sizes = f"Before turn {cut.turn}, the prompt went from {cut.before:,} to {cut.after:,} tokens"
    return f"{sizes}, losing {gone}." if gone else f"{sizes}."


def _outcome(steps: pd.DataFrame) -> str:
    checked = steps[steps["checked"] == 1]
    failed = checked[checked["passed"] != 1]
    if checked.empty:
        return "No step has a check."
    text = f"{len(checked) - len(failed)} of {len(checked)} checked steps passed."
    if len(failed) and (cause := CAUSES.get(failed["cause"].iloc[0])):
        text += f" Step {failed['step'].iloc[0]} failed: {cause}."
    return text
