"""What a run says while it works."""

import itertools
import re
from types import SimpleNamespace

import pytest

from context_trials.harness.api import progress
from context_trials.harness.core.notices import ProgressLines, notify


@pytest.mark.parametrize(
    ("settings", "minutes"),
    [
        (("tasks=repo", "tasks.count=2"), ["1", "0"]),
        (("tasks=rule-position", "tasks.count=1", "tasks.length=300,2700"), ["9", "0"]),
        # The clock ticks with each episode. With probes, half of the work is over at the first.
        (("tasks.count=2", "strategy=full,prune", "window=9000", "probes=1"), ["1", "2", "0", "0"]),
    ],
)
def test_the_time_left_goes_by_length_in_a_sweep_and_otherwise_by_episodes(
    cli, server, monkeypatch, settings, minutes
):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=itertools.count(0, 60).__next__))
    monkeypatch.setattr(ProgressLines, "show", lambda self, text: notify(text))
    _, _, said = cli("run", *server.overrides(), *settings, "concurrency=1", "out=run")
    assert re.findall(r"about (\d+)m 00s left", said) == minutes, said
    assert f"0/{len(minutes)} episodes, model call 1, time left not yet known" in said


@pytest.mark.parametrize(("seconds", "left"), [(3599, "59m 59s"), (3600, "1h 00m"), (52248, "14h 30m")])
def test_a_long_time_left_is_given_in_hours(cli, server, monkeypatch, seconds, left):
    monkeypatch.setattr(ProgressLines, "show", lambda self, text: notify(text))
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=itertools.count(0, seconds).__next__))
    _, _, said = cli("run", *server.overrides(), "tasks=repo", "tasks.count=2", "concurrency=1", "out=run")
    assert f"1/2 episodes, about {left} left" in said
