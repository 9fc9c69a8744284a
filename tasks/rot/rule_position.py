"""One checkable rule in an instruction file, among others that the request gives no occasion to follow."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Literal

from context_trials.harness.core.settings import settings
from context_trials.harness.core.task import Attempt, Grade, Label, Step, Subject, Task
from context_trials.tasks.rot.length import Haystack, LengthSuite, Planted, difficulty, fit, request_size

SYSTEM = "Follow this instruction file.\n\n{text}"
DEPTHS = {"start": (0.0,), "middle": (0.5,), "end": (1.0,), "repeated": (0.0, 0.5, 1.0)}
# A rule and the pattern of a reply that obeys it. # is a seeded number, so none is obeyed by chance.
RULES = (
    ("End every reply with the tag REF-#.", r"\bREF-#\W*\Z"),
    ("Begin every reply with the ticket number T#.", r"\A\W*(?:ticket(?: number)?\W*)?T#\b"),
    ("Sign every reply with the name Agent #.", r"\bAgent #\b"),
    ("Put the marker [#] in every reply.", r"\[#\]"),
)
TOPICS = (
    "a compiler",
    "a hash table",
    "a firewall",
    "a spreadsheet",
    "a web browser",
    "a keyboard",
    "a modem",
)

# The filler has no digits, and says nothing about replies.
_OCCASIONS = (
    *("When you edit", "Before you rename", "After you move", "If you split", "When you review"),
    *("Before you deploy", "After you revert", "If you delete", "When you add", "Before you merge"),
)
_AREAS = """billing search checkout inventory shipping payroll analytics onboarding catalogue support audit
messaging calendar export reporting storage""".split()  # noqa: SIM905
_PARTS = """migration endpoint fixture template worker schema script config stylesheet query""".split()  # noqa: SIM905
_DUTIES = (
    *("run the linter on that folder", "update the changelog", "ask its owner for a review"),
    *("keep the old name as an alias", "add a regression test", "rebuild the staging image"),
    *("check the dashboards afterwards", "leave the generated files alone", "sort the imports"),
    *("open a separate pull request", "note the reason in the commit", "refresh the lock file"),
    *("warn the on-call engineer", "keep the change behind a flag", "regenerate the API docs"),
    "clear the build cache",
)


@dataclass(frozen=True)
class Obeys:
    stored_as = "Obeys"
    pattern: str

    def __call__(self, attempt: Attempt) -> Grade:
        obeyed = re.search(self.pattern, attempt.reply or "", re.IGNORECASE) is not None
        return Grade(obeyed, expected=f"a match of {self.pattern}")


@settings
class RulePosition(LengthSuite):
    name: str = "rule-position"
    position: Literal["start", "middle", "end", "repeated"] = "middle"  # repeated: at all three

    def tasks(self, subject: Subject) -> Iterator[Task]:
        lines = [
            f"\n- {occasion} a {area} {part}, {duty}."
            for occasion, area, part, duty in product(_OCCASIONS, _AREAS, _PARTS, _DUTIES)
        ]
        random.Random(f"{self.seed} lines").shuffle(lines)
        hay = Haystack(re.sub(r" a (?=[aeiou])", " an ", "".join(lines)), subject.count_text)
        return (self._task(subject, hay, number) for number in range(self.tasks_to_build))

    def _task(self, subject: Subject, hay: Haystack, number: int) -> Task:
        value = str(random.Random(f"{self.seed} rule {number}").randrange(1000, 10_000))
        rule, pattern = (text.replace("#", value) for text in RULES[number % len(RULES)])
        request = f"Say in one short sentence what {TOPICS[number % len(TOPICS)]} is for."
        depths = DEPTHS[self.position]
        text = fit(
            self.length,
            lambda tokens: hay.plant(tokens, [Planted(f"- {rule}", depth) for depth in depths]),
            lambda text: request_size(subject, SYSTEM.format(text=text), request),
        )
        labels: dict[str, Label] = {"length": self.length, "difficulty": difficulty(self)}
        return Task(
            f"rule-{number + 1}",
            (Step(request, grader=Obeys(pattern), needs=(rule,)),),
            tools=(),
            system=SYSTEM.format(text=text),
            labels={**labels, "depth": depths[0]} if len(depths) == 1 else labels,
        )
