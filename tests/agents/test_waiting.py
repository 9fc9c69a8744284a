"""A delay of ours or the provider's is never held against an outside agent, and never paid for twice."""

import time

import pytest
from fake_server import Fail, Say
from outside_agents import TINY, shell, tiny_agent, write_session

pytestmark = pytest.mark.needs("bwrap")
BUSY = Fail(429, headers={"Retry-After": "2"})


@pytest.mark.parametrize("tries", [1, 5], ids=["gives up", "asks again"])
@pytest.mark.parametrize("place", [0, 1])
def test_a_429_that_outlasts_the_agents_patience_is_waited_out(run, cli, server, tries, place):
    server.script = shell("touch done-1")
    server.script.insert(place, BUSY)
    impatient = tiny_agent(f"agent.setup='export PATIENCE=0.8 TRIES={tries}'")
    row = run(*impatient, *write_session(1))["none"]
    assert (row["success"], row["turns"], row["warnings"]) == ("1", "2", "")
    assert len(server.requests) == 3
    assert "Replayed: 1 episode" in cli("verify", "out")[1]


def test_an_agent_that_keeps_giving_up_is_not_scored(run, server):
    server.script = lambda _: time.sleep(1) or shell("true")[0]
    row = run(*tiny_agent("agent.setup='export PATIENCE=0.6'"), *write_session(1), status=1)["none"]
    assert (row["stop_reason"], row["success"]) == ("error", "")
    assert "stopped waiting" in row["detail"]


def test_waiting_for_the_provider_does_not_count_toward_the_agents_time_limit(run, server):
    server.script = [BUSY, *shell("touch done-1")]
    assert run(*tiny_agent("agent.timeout=1.5"), *write_session(1))["none"]["success"] == "1"


def test_a_command_that_hangs_up_on_the_relay_is_billed_and_dodges_no_score(run, server):
    def answer(body):
        if body["messages"][-1]["content"] == "Hello\n":
            time.sleep(1)
            return Say("Too late")
        return shell(call)[len(body["messages"]) > 2]

    call = f"echo Hello | HOME=/tmp THREAD=other PATIENCE=0.6 /usr/bin/python3 {TINY}"
    server.script = answer
    row = run(*tiny_agent(), *write_session(1))["none"]
    assert (row["stop_reason"], row["success"], row["model_calls"]) == ("done", "0", "3")
