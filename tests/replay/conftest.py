import pytest


@pytest.fixture
def no_figure(monkeypatch):
    """Drawing takes longer than all else in a test."""
    from matplotlib.figure import Figure

    monkeypatch.setattr("context_trials.harness.replay.run.Replays.figure", lambda self: Figure((0.1, 0.1)))
    monkeypatch.setattr(
        "context_trials.harness.replay.run.replay_page", lambda *_: b"<title>Context Trials replay</title>"
    )
