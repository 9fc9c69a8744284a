"""Find one fact in a long text, with the factors of Chroma's Context Rot study."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import Field

from context_trials.harness.core.matching import mentions
from context_trials.harness.core.settings import digest, settings
from context_trials.harness.core.task import Attempt, Grade, Label, Step, Subject, Task
from context_trials.tasks.rot.corpus import GENERATED, PINNED, load_corpus
from context_trials.tasks.rot.judge import unanswered
from context_trials.tasks.rot.length import DepthSuite, Haystack, Planted, difficulty, fit, request_size

SYSTEM = "Answer from the text, with the number alone. If the text does not say, answer: unknown."
# The instruction is said again by the question. Without that, a small model copies the text out instead.
PROMPT = "<text>\n{text}\n</text>\n\nAnswer with the number alone.\nQuestion: {question}\nAnswer:"
RESPECTS = 4
_CHOICE = re.compile(r"\{(.*?)\|(.*?)\}")
_NUMBER = re.compile(r"\d[\d,]{3,}\d")


@dataclass(frozen=True)
class Fact:
    template: str
    questions: Mapping[str, str]  # by similarity

    def sentence(self, value: str, changed: int | None = None) -> str:
        """The needle, or the distractor in which one respect is `changed`."""
        respects = iter(range(RESPECTS))
        text = _CHOICE.sub(lambda choice: choice[2 if next(respects) == changed else 1], self.template)
        return text.replace("#", value)


@cache
def facts() -> tuple[Fact, ...]:
    rows = yaml.safe_load(Path(__file__).with_name("needles.yaml").read_text(encoding="utf-8"))
    return tuple(Fact(row.pop("needle"), row) for row in rows)


@dataclass(frozen=True)
class Gives:
    """Right only if the reply has the value and no other that was planted, so a list of all earns nothing."""

    stored_as = "Gives"
    value: str
    others: tuple[str, ...]

    def __call__(self, attempt: Attempt) -> Grade:
        if attempt.reply is None:
            return Grade(False)
        reply = re.sub(r"\b(\d\d)(?:[,. '\u00a0\u202f]|\{,\})(\d{3})\b", r"\1\2", attempt.reply)
        distracted = any(mentions(reply, other) for other in self.others)
        if mentions(reply, self.value):
            outcome = "hedged" if distracted else "correct"
        else:
            outcome = unanswered(reply) or ("distracted" if distracted else "wrong")
        return Grade(outcome == "correct", measures={"outcome": outcome}, expected=self.value)


@dataclass(frozen=True)
class _Needle:
    number: int
    fact: Fact
    value: str
    distractors: Mapping[str, str]  # each one's sentence, by its value


@settings
class Needle(DepthSuite):
    name: str = "needle"
    similarity: Literal["literal", "paraphrase", "implied"] = "paraphrase"  # of question and needle
    distractors: Annotated[int, Field(ge=0, le=RESPECTS)] = 0
    haystack: str = "related"  # or unrelated, code, generated, a file, a folder, or a dataset's id
    shuffled: bool = False
    # One text holds a needle at each of `depths`. Its prompts then share a cached prefix.
    together: bool = False
    column: str = "text"  # these three are for a dataset
    subset: str | None = None
    split: str = "train"

    def __post_init__(self) -> None:
        if self.together and (self.depth is not None or self.depths > len(facts())):
            raise ValueError(f"together=true takes no depth, and at most {len(facts())} depths")

    @property
    def extra(self) -> str | None:
        at_hand = self.haystack in (*PINNED, GENERATED) or Path(self.haystack).expanduser().exists()
        return None if at_hand else "hub"

    def tasks(self, subject: Subject) -> Iterator[Task]:
        corpus = Haystack(
            load_corpus(self.haystack, self.column, self.subset, self.split), subject.count_text
        )
        hay = corpus.from_random_start(random.Random(f"{self.seed} start"))
        if self.shuffled:
            hay = hay.shuffled(self.length, random.Random(f"{self.seed} shuffle"))
        labels: dict[str, Label] = {
            "length": self.length,
            "difficulty": difficulty(self, haystack=digest(corpus.text)),
        }
        group = self.depths if self.together else 1
        for first in range(0, self.tasks_to_build, group):
            needles = self._draw(range(first, first + group))
            values = [value for needle in needles for value in (needle.value, *needle.distractors)]
            text = self._text(subject, hay, needles, values)
            for needle in needles[: self.tasks_to_build - first]:
                prompt = PROMPT.format(text=text, question=needle.fact.questions[self.similarity])
                grader = Gives(needle.value, tuple(value for value in values if value != needle.value))
                yield Task(
                    f"needle-{needle.number + 1}",
                    (Step(prompt, grader=grader, needs=(needle.value,)),),
                    tools=(),
                    system=SYSTEM,
                    labels={**labels, "depth": self.depth_of(needle.number)},
                )

    def _draw(self, numbers: range) -> list[_Needle]:
        """No factor but `together` changes a task's fact or value, so conditions can be compared."""
        order = random.Random(f"{self.seed} facts").sample(facts(), len(facts()))
        rng = random.Random(f"{self.seed} values {numbers[0]}")
        values = map(str, rng.sample(range(10_000, 100_000), len(numbers) * (RESPECTS + 1)))
        drawn = []
        for number in numbers:
            fact, value = order[number % len(order)], next(values)
            others = [(next(values), respect) for respect in rng.sample(range(RESPECTS), RESPECTS)]
            distractors = {
                other: fact.sentence(other, respect) for other, respect in others[: self.distractors]
            }
            drawn.append(_Needle(number, fact, value, distractors))
        return drawn

    def _text(
        self, subject: Subject, hay: Haystack, needles: Sequence[_Needle], values: Sequence[str]
    ) -> str:
        rng = random.Random(f"{self.seed} places {needles[0].number}")
        items = [Planted(n.fact.sentence(n.value), self.depth_of(n.number)) for n in needles]
        others = [sentence for needle in needles for sentence in needle.distractors.values()]
        # One in each equal stretch of the text, so that they never crowd the needle off its depth.
        for place, sentence in enumerate(rng.sample(others, len(others))):
            items.append(Planted(sentence, (place + rng.uniform(0.3, 0.7)) / len(others), exact=False))
        # Room for a question of middling length, so that the text is the same whichever is asked.
        asked = [subject.count_text(q) for needle in needles for q in needle.fact.questions.values()]
        question = (min(asked) + max(asked)) // 2
        return fit(
            self.length,
            lambda tokens: hay.plant(tokens, items, lambda filler: _without(values, filler)),
            lambda text: request_size(subject, SYSTEM, PROMPT.format(text=text, question="")) + question,
        )


def _without(values: Sequence[str], filler: str) -> str:
    """Real text has numbers of its own, and one of them may be a planted value."""

    def cleared(number: re.Match[str]) -> str:
        digits = number[0].replace(",", "")
        return "many" if any(value in digits for value in values) else number[0]

    return _NUMBER.sub(cleared, filler)
