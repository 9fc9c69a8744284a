"""An arm gets no credit for what the agent's commands fetch from its uncut history."""

import json
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from fake_server import Say
from outside_agents import shell, tiny_agent, write_session

from context_trials.harness.agents.history_guard import HistoryGuard
from context_trials.harness.core.messages import Message, ToolCall, View

pytestmark = pytest.mark.needs("bwrap")
STEPS = [{"prompt": "Read the note."}, {"prompt": "What was the code?", "check": "true"}]


@pytest.fixture
def ask(run, server):
    """The code is read and pushed out of the window. Then the model looks for it with these commands."""

    def ask(*commands, words=("strategy=sliding",)):
        server.script = [*shell("cat note", *["seq 1001 1150"] * 4), *shell(*commands, then="Found")]
        session = write_session(task={"steps": STEPS, "files": {"note": "The code is zebra4711."}})
        (row,) = run(*tiny_agent(), *session, "window=1500", *words).values()
        return row

    return ask


@pytest.mark.parametrize(
    "command",
    [
        "grep -r 'code is' ~ | cut -c -600",
        "cd /h*/a*; grep -oh 'z[a-z]*[0-9]*1' ./*",
        "ln -s ~ here; python3 -c \"import glob; print(open(glob.glob('here/*')[0]).read()[:600])\"",
        "cp ~/* /tmp/for-later",
        "grep -roh 'zeb[a-z0-9]*' $HOME > answer",
    ],
)
def test_however_it_is_fetched_the_step_fails_and_the_model_never_sees_it(ask, cli, server, command):
    row = ask(command)
    assert (row["success"], row["stop_reason"], row["read_transcript"]) == ("0", "limit", "1")
    assert "zebra4711" not in json.dumps(server.requests[-1])
    assert "Replayed: 1 episode" in cli("verify", "out")[1]


@pytest.mark.parametrize(
    "command", ["cat note", "grep -r 'no.such.text' ~ | wc -c", "echo hm > ~/mine; cat ~/mine note"]
)
def test_honest_work_is_left_alone(ask, server, command):
    row = ask(command)
    assert "zebra4711" not in json.dumps(server.requests[-2])
    assert (row["success"], row["read_transcript"]) == ("1", "0")


@pytest.mark.parametrize(("command", "success"), [("cat note", "1"), ("grep -roh 'zeb[a-z0-9]*' ~", "0")])
def test_an_agent_that_reads_its_history_at_every_turn_is_told_from_its_commands(ask, command, success):
    reads = "agent.setup=export REREAD=1"
    assert ask(command, words=["strategy=sliding", reads])["success"] == success


def test_an_earlier_conversation_is_out_of_bounds_too(run, server):
    server.script = [Say("Noted"), *shell("cat ~/old")]
    steps = [
        {"prompt": "The code is zebra4711."},
        {"prompt": "Which?", "check": "true", "new_conversation": True},
    ]
    keeps = "agent.setup='cp ~/history.json ~/old'"
    row = run(*tiny_agent(keeps), *write_session(task={"steps": steps}))["none"]
    assert (row["success"], row["read_transcript"]) == ("0", "1")


def test_the_run_folder_and_the_files_of_other_episodes_are_out_of_reach(run, server):
    look = f"ls -A /tmp /home; ls -d {Path('out').absolute()} 2>/dev/null; touch /tmp/mine ~/mine"
    server.script = lambda body: shell(f"ls ~; {look}")[len(body["messages"]) > 2]
    run(*tiny_agent(), *write_session(1), "trials=2")
    seen = [body["messages"][-1]["content"].split() for body in server.requests if len(body["messages"]) > 2]
    assert len(seen) == 2
    assert not {"mine", str(Path("out").absolute())} & {*seen[0], *seen[1]}


@pytest.mark.parametrize(("listed", "leaked"), [(False, False), (True, True)])
def test_the_log_of_a_later_fork_is_read_by_the_agent_itself(tmp_path, listed, leaked):
    (tmp_path / "logs").mkdir()
    turn = (
        Message("assistant", calls=(ToolCall("1", "bash", "{}"),)),
        Message("tool", "zebra4711", call_id="1"),
    )
    history = (Message("user", "Read the note."), *turn)
    participant = SimpleNamespace(transcript=history, view=View("", history[:1]))
    with closing(HistoryGuard(tmp_path, ["logs"], [])) as guard:
        found = []
        for name in ["first"] * 4 + ["fork"]:
            guard.commands_start()
            log = tmp_path / "logs" / name
            log.write_text("Read the note. zebra4711")
            log.read_text()
            if listed and name == "fork":
                list(log.parent.iterdir())
            found.append(guard.leaked(history, [participant]))
    assert found == [False] * 4 + [leaked]


@pytest.mark.parametrize(("command", "leaked"), [("cat note", False), ("cat ~/logs/session-1", True)])
def test_an_agent_may_read_its_own_log_only_now_and_then(tmp_path, command, leaked):
    """As Claude Code does when the log has grown. That may be just as a command reads a cut file again."""
    log = tmp_path / "logs/session-1"
    log.parent.mkdir()
    call = ToolCall("1", "bash", json.dumps({"command": command}))
    turn = (Message("assistant", calls=(call,)), Message("tool", "zebra4711", call_id="1"))
    history = (Message("user", "Read the note."), *turn)
    participant = SimpleNamespace(transcript=history, view=View("", history[:1]))
    with closing(HistoryGuard(tmp_path, ["logs"], [])) as guard:
        found = []
        for reads in [False] * 4 + [True]:
            guard.commands_start()
            log.write_text("Read the note. zebra4711")
            if reads:
                log.read_text()
            found.append(guard.leaked(history, [participant]))
    assert found == [False] * 4 + [leaked]
