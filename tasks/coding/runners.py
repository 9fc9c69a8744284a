"""Run a project's tests, and read the result of each from the runner's own report."""

import re
from dataclasses import dataclass
from pathlib import Path

import yaml

_KINDS = yaml.safe_load(Path(__file__).with_name("runners.yaml").read_text())


@dataclass(frozen=True)
class Runner:
    stored_as = "Runner"
    name: str  # a key of runners.yaml
    command: str  # `{tests}` stands for some test files, or for nothing when all tests are run

    @classmethod
    def named(cls, name: str, command: str | None = None) -> "Runner":
        return cls(name, command or _KINDS[name]["command"])

    @classmethod
    def of(cls, command: str) -> "Runner":
        """The runner that a user's own command starts."""
        names = (name for name, kind in _KINDS.items() if re.search(kind["recognised_by"], command))
        return cls(next(names, "junit"), command)
