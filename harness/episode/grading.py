"""A step's grade, with what is needed to explain it, and the cause of a failure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from context_trials.harness.core.matching import mentions, numbers_among
from context_trials.harness.core.messages import Message, ToolSpec
from context_trials.harness.core.task import Grade, Step
from context_trials.harness.episode.checks import Checked


@dataclass(frozen=True)
class Graded(Grade):
    check_status: int | None = None  # None: there is no check, or it was killed
    check_output: str = ""
    warning: str = ""


def grade_step(step: Step, reply: str | None, checked: Checked | None, own: Grade) -> Graded:
    """It passes when its check, its `expect` and `reject`, and its `own` grader all pass."""
    graded = Graded(**vars(own))
    faults = _reply_faults(step, reply)
    if checked:
        graded = replace(
            graded, check_status=checked.status, check_output=checked.output, warning=checked.warning
        )
        if not checked.passed:
            faults.append("the check failed")
    if faults:
        graded = replace(
            graded, passed=False, score=None, detail="; ".join(filter(None, (*faults, own.detail)))
        )
    return replace(graded, expected=describe_expected(step, own.expected))


def describe_expected(step: Step, by_grader: str = "") -> str:
    parts = [*step.expect, *(f"not {phrase}" for phrase in step.reject), by_grader]
    if step.check:
        parts.append(f"check: {step.check}")
    return "; ".join(filter(None, parts))


def _reply_faults(step: Step, reply: str | None) -> list[str]:
    if reply is None:
        return ["there is no reply"] if step.expect or step.reject else []
    faults = [f"the reply lacks {phrase!r}" for phrase in step.expect if not mentions(reply, phrase)]
    faults += [f"the reply has {phrase!r}" for phrase in step.reject if mentions(reply, phrase)]
    if not faults and (others := numbers_among(reply, step.other_numbers)):
        faults.append(f"the reply also gives {', '.join(others[:5])}")
    return faults


def find_cause(
    needs: Sequence[str], view: Iterable[Message | ToolSpec], seen: Iterable[Message | ToolSpec]
) -> str:
    """Why a step failed, from where the facts that it needed were when the model gave its answer.

    `view` is the lead's last prompt. `seen` is all that the lead or a child was ever given.
    """
    if not needs:
        return ""
    shown = searchable_text(view)
    missing = [need for need in needs if not mentions(shown, need)]
    if not missing:
        return "unused"
    history = searchable_text(seen)
    return "evicted" if any(mentions(history, need) for need in missing) else "unfetched"


def searchable_text(parts: Iterable[Message | ToolSpec]) -> str:
    texts = (f"{part.name} {part.description}" if isinstance(part, ToolSpec) else part.text for part in parts)
    # In a call's JSON, an escaped line break would run into the word after it.
    return "\n".join(texts).replace("\\n", "\n")
