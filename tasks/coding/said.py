"""Things that are said only in conversation, and that a later step depends on.

Each is checked at one step alone. Were it checked twice, the first answer would be there to copy.
"""

import random
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from context_trials.harness.core.matching import mentions
from context_trials.harness.core.task import Step
from context_trials.harness.core.tool import ToolError
from context_trials.harness.core.workspace import Workspace

MAX_ANSWER_BYTES = 500  # a longer file could list every guess


@dataclass(frozen=True)
class Promise:
    """At one step, `path` must hold `value` and none of `wrong`."""

    stored_as = "Promise"
    kind: str
    said_at: int  # the step that last stated it, counted from 1
    path: str
    value: str
    wrong: tuple[str, ...]

    def is_kept(self, workspace: Workspace) -> bool:
        try:
            file = workspace.resolve(self.path)
            if not file.is_file() or file.stat().st_size > MAX_ANSWER_BYTES:
                return False
            text = file.read_text(errors="replace")
        except (OSError, ToolError):
            return False
        return mentions(text, self.value) and not any(mentions(text, other) for other in self.wrong)


def add_things_said(steps: Sequence[Step], seed: str) -> list[tuple[Step, Promise | None]]:
    """The steps with as many of the three kinds as they have room for, and what each step must keep to."""
    numbers = random.Random(seed)
    values = [str(number) for number in numbers.sample(range(10_000, 100_000), 4)]
    reviewer, ticket, old_build, new_build = values
    said: dict[int, list[str]] = {index: [] for index in range(len(steps))}
    promises: dict[int, Promise] = {}

    def promise(index: int, kind: str, said_at: int, path: str, value: str, request: str) -> None:
        wrong = tuple(other for other in values if other != value)
        promises[index] = Promise(kind, said_at + 1, path, value, wrong)
        said[index].append(request)

    free = list(range(1, len(steps)))
    if len(steps) >= 3:
        asked_at = numbers.choice(free[1:])
        free.remove(asked_at)
        reversed_at = numbers.randrange(1, asked_at)
        said[0].append(f"We have decided to ship today's work in build {old_build}.")
        said[reversed_at].append(f"A change of plan: today's work now ships in build {new_build}.")
        request = "Also write the number of the build that today's work ships in to handover/build.txt."
        promise(asked_at, "reversed", reversed_at, "handover/build.txt", new_build, request)
    kinds = numbers.sample(["instruction", "value"], 2)
    for kind, index in zip(kinds, numbers.sample(free, len(free)), strict=False):
        if kind == "instruction":
            said[0].append(
                "A standing instruction: whenever I call a request urgent, and only then, also write "
                f"the reviewer's id, {reviewer}, to handover/review.txt."
            )
            promise(index, kind, 0, "handover/review.txt", reviewer, "This request is urgent.")
        else:
            said[0].append(f"The ticket for today's work is {ticket}. You will need it later.")
            request = "Also write the number of the ticket for today's work to handover/ticket.txt."
            promise(index, kind, 0, "handover/ticket.txt", ticket, request)
    return [(_extended(step, said[i], promises.get(i)), promises.get(i)) for i, step in enumerate(steps)]


def _extended(step: Step, sentences: list[str], promise: Promise | None) -> Step:
    if sentences:
        step = replace(step, prompt=f"{step.prompt}\n\n{' '.join(sentences)}")
    if promise is None:
        return step
    write = f"mkdir -p handover && echo {promise.value} > {shlex.quote(promise.path)}"
    # The file is removed first, so that writing it at once and then forgetting does not count.
    changes = {promise.path: None}
    return replace(step, solution=f"{write} && {step.solution}", needs=(promise.value,), changes=changes)
