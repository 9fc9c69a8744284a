"""Requests of an outside agent's that `run` cannot simply pass on."""

import json
import shlex

import pytest
from fake_server import Say
from outside_agents import TINY, shell, tiny_agent, write_session

pytestmark = pytest.mark.needs("bwrap")
POST = """
import json, os, sys, urllib.request
body = {"model": "m", "input": "Go on.", "previous_response_id": "resp_1"}
url = os.environ["OPENAI_BASE_URL"] + "/responses"
urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), json.loads(sys.argv[1])))
"""


def unreadable(headers):
    """A command that sends a request whose history the provider holds."""
    return shlex.join(["/usr/bin/python3", "-c", POST, json.dumps(headers)])


def agent_with_script(tmp_path, script):
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent/run.sh").write_text(script)
    folders = f"[{tmp_path}/agent,{TINY.parent}]"
    return ["agent=command", f"agent.command=/bin/sh {tmp_path}/agent/run.sh", f"agent.readable={folders}"]


@pytest.mark.parametrize(
    "script",
    [
        f"/usr/bin/python3 {TINY}; {unreadable({})}",
        f"/usr/bin/python3 {TINY}; {unreadable({})}; true",
        f"{unreadable({'thread-id': 'child'})}; /usr/bin/python3 {TINY}",
    ],
    ids=["it fails", "it gives up quietly", "it goes on without a subagent"],
)
def test_an_agent_whose_request_we_cannot_read_is_not_scored(run, server, tmp_path, script):
    row = run(*agent_with_script(tmp_path, script), *write_session(1), status=1)["none"]
    assert (row["stop_reason"], row["success"]) == ("error", "")
    assert "cannot read: the provider holds the history" in row["detail"]


def test_a_command_that_sends_what_we_cannot_read_dodges_no_score(run, server):
    server.script = shell(unreadable({}))
    row = run(*tiny_agent(), *write_session(1))["none"]
    assert (row["stop_reason"], row["success"]) == ("done", "0")
    assert "was refused" in row["warnings"]


def test_tools_in_chat_completions_reach_a_new_gpt_model_through_responses(run, server):
    server.script = shell("touch done-1; echo wants-$AGENT_PROTOCOL")
    row = run(*tiny_agent(), *write_session(1), "model.name=openai/gpt-6-luna")["none"]
    assert (row["success"], set(server.paths)) == ("1", {"/v1/responses"})
    assert "wants-responses" in json.dumps(server.requests[-1])


def test_an_agents_own_compaction_does_not_bring_back_what_a_strategy_cut(run, cli, server, tmp_path):
    turns = iter(range(99))

    def answer(body):
        if "tools" not in body:
            return Say("All is read.")
        turn = next(turns)
        if turn == 7:
            return Say("Finished 1")
        call = (f"c{turn}", "bash", {"command": f"seq 1001 1100; echo read-{turn}"})
        return Say(None, [call], output_tokens=50_000 if turn == 6 else 10)  # which makes the agent compact

    server.script = answer
    agent = tiny_agent("agent.setup='export COMPACT_AT=50000'", "+agent.compaction_header.x-summary=yes")
    run(*agent, *write_session(1), "strategy=sliding", "window=1500")
    (compaction,) = (json.dumps(body) for body in server.requests if "tools" not in body)
    assert "read-6" in compaction and "Summarise this." in compaction and "read-0" not in compaction
    assert "Replayed: 1 episode" in cli("verify", "out")[1]
