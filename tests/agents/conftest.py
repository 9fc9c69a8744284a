import pytest
from scripted import table


@pytest.fixture
def run(cli, server):
    """Runs into the folder `out`, and returns the episodes by arm."""

    def run(*words, wire="openai", status=0):
        got, _, errors = cli("run", *server.overrides(wire), "out=out", *words)
        assert got == status, errors
        assert server.refusals == []
        return {row["arm"]: row for row in table("out/episodes.csv")}

    return run
