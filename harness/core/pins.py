"""A name such as a branch moves by itself. A run folder stays on the commit that the name first stood for."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from context_trials.harness.core.notices import notify


@dataclass
class Pins:
    """Commits by `pin_name`. The planner opens one for each study, and the suite's readers consult it."""

    recorded: Mapping[str, str] = field(default_factory=dict)  # by earlier launches into the folder
    used: dict[str, str] = field(default_factory=dict)  # by this one
    told: set[str] = field(default_factory=set)  # so that a sweep says each thing once

    def use(self, name: str, commit: str, notice: str = "") -> str:
        """`notice` is shown if the commit comes from an earlier launch."""
        self.used[name] = commit
        if notice and name in self.recorded and notice not in self.told:
            self.told.add(notice)
            notify(notice)
        return commit

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Pins | None] = ContextVar("pins", default=None)


def current_pins() -> Pins:
    """Outside a run, as in `check`, nothing is recorded."""
    return _current.get() or Pins()


def pin_name(kind: str, source: str, revision: str | None) -> str:
    """It includes the revision that the user asked for, so that asking for another one wins."""
    return f"{kind} {source}@{revision}" if revision else f"{kind} {source}"
