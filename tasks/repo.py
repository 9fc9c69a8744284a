"""A generated Python package, and a question whose answer lies at the end of a chain of imports."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from context_trials.harness.core.settings import settings
from context_trials.harness.core.task import Attempt, Grade, Step, Subject, Suite, Task
from context_trials.harness.core.workspace import Layout
from context_trials.tasks.retrieval import retrieval
from context_trials.tasks.workday.day import Day, DaySettings

MENTIONS = 3  # other modules that name a function of the chain in a comment, which text search finds too


@dataclass(frozen=True)
class Reads:
    """It only measures. The answer decides whether the step is passed."""

    stored_as = "Reads"
    needed: tuple[str, ...]

    def __call__(self, attempt: Attempt) -> Grade:
        workspace = attempt.workspace
        return Grade(True, measures=retrieval(attempt.actions, workspace, workspace.root, self.needed))


@settings
class Repo(Suite):
    name: str = "repo"
    seed: int = 0
    count: Annotated[int, Field(gt=0, le=100_000)] = 8
    modules: Annotated[int, Field(ge=2, le=500)] = 12
    functions: Annotated[int, Field(ge=1, le=15)] = 3  # in each module
    hops: Annotated[int, Field(ge=1, le=20)] = 1  # imports between the named file and the value

    def __post_init__(self) -> None:
        if self.hops >= self.modules:
            raise ValueError(f"hops ({self.hops}) must be under modules ({self.modules})")

    def tasks(self, subject: Subject) -> Iterator[Task]:
        return map(self._task, range(1, self.count + 1))

    def _task(self, number: int) -> Task:
        rng = random.Random(f"{self.seed} repo {number}")
        day = Day(DaySettings(digits=6), rng)
        modules = [day.thing() for _ in range(self.modules)]
        functions = {module: [f"{day.thing()}_fee" for _ in range(self.functions)] for module in modules}
        # Each module's first function calls the next module's, in chains, of which the first is asked about.
        length, files, values = self.hops + 1, {}, []
        mentioning = rng.sample(modules[length:], min(MENTIONS, self.modules - length))
        for place, module in enumerate(modules):
            bodies = {name: day.value() for name in functions[module]}
            head = f'"""Fees for the {module}."""\n'
            if (place + 1) % length and place + 1 < self.modules:
                called = functions[following := modules[place + 1]][0]
                head += f"\nfrom shop.{following} import {called}\n"
                bodies[functions[module][0]] = f"{called}()"
            if module in mentioning:
                head += f"\n# Not to be confused with {functions[rng.choice(modules[1:length])][0]}.\n"
            values.append(bodies[functions[module][0]])
            definitions = [f"def {name}():\n    return {body}\n" for name, body in bodies.items()]
            files[f"shop/{module}.py"] = "\n\n".join([head, *rng.sample(definitions, len(definitions))])
        chain, value = tuple(files)[:length], values[self.hops]
        prompt = f"What number does {functions[modules[0]][0]}() in {chain[0]} return?"
        step = Step(prompt, expect=(value,), grader=Reads(chain), needs=(value,))
        return Task(f"repo-{number}", (step,), Layout(dict(sorted(files.items()))), ("read_file", "search"))
