"""Copy a run of one word with one odd word in it. The reply grows with the prompt."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rapidfuzz.distance import Levenshtein

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.settings import settings
from context_trials.harness.core.task import Attempt, Grade, Step, Subject, Task
from context_trials.tasks.rot.judge import unanswered
from context_trials.tasks.rot.length import DepthSuite, Length, difficulty, fit, request_size

SYSTEM = "Copy the user's text exactly. Write nothing else."
PAIRS = (
    *(("table", "tables"), ("river", "rivers"), ("green", "greet"), ("stone", "store")),
    *(("north", "forth"), ("light", "night"), ("paper", "papers"), ("house", "horse")),
)
MIN_WORDS = 26  # with fewer, no word stands within 2 points of every depth
HEADROOM = 1.02  # for a reply that is tokenised a little otherwise, and its end mark


@dataclass(frozen=True)
class Copies:
    stored_as = "Copies"
    word: str
    odd: str
    words: int
    place: int

    @property
    def text(self) -> str:
        return " ".join(self.odd if place == self.place else self.word for place in range(self.words))

    def __call__(self, attempt: Attempt) -> Grade:
        if attempt.reply is None:
            return Grade(False)
        # Line breaks, and quotes or a code fence around the copy, are no fault of copying.
        copy = " ".join(re.sub(r"\A\s*```\w*\n", "", attempt.reply).split()).strip("`\"' ")
        words, distance = re.findall(r"\w+", copy), Levenshtein.distance(self.text, copy)
        attempted = words.count(self.word) > len(words) / 2
        measures: dict[str, str | int] = {
            "outcome": "correct" if not distance else (not attempted and unanswered(copy)) or "wrong",
            "edit_distance": distance,
            "odd_present": int(self.odd in words),
            "odd_in_place": int(words.count(self.odd) == 1 and words.index(self.odd) == self.place),
            "length_error": len(words) - self.words,
        }
        if self.odd in words:
            measures["odd_offset"] = words.index(self.odd) - self.place
        return Grade(
            not distance, 1 - distance / max(len(self.text), len(copy)), measures, expected=self.text
        )


@settings
class RepeatedWords(DepthSuite):
    name: str = "repeated-words"
    length: Length = 100

    def tasks(self, subject: Subject) -> Iterator[Task]:
        for number in range(self.tasks_to_build):
            word, odd = PAIRS[(self.seed + number) % len(PAIRS)]
            copies = self._copies(subject, word, odd, depth := self.depth_of(number))
            reply = round(subject.count_text(copies.text) * HEADROOM) + 1
            yield Task(
                f"words-{number + 1}",
                (Step(copies.text, grader=copies),),
                tools=(),
                system=SYSTEM,
                labels={
                    "length": self.length,
                    "depth": depth,
                    "difficulty": difficulty(self),
                    "reply_tokens": reply,
                },
            )

    def _copies(self, subject: Subject, word: str, odd: str, depth: float) -> Copies:
        def run(words: int) -> Copies:
            return Copies(word, odd, words, round(depth * (words - 1)))

        rate = subject.count_text(f" {word}" * 200) / 200
        text = fit(
            self.length,
            lambda tokens: run(round(tokens / rate)).text,
            lambda text: request_size(subject, SYSTEM, text),
        )
        if (words := len(text.split())) < MIN_WORDS:
            raise BadInput(f"tasks.length={self.length} is too short: it leaves under {MIN_WORDS} words")
        return run(words)
