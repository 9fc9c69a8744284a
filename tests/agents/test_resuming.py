"""An outside agent goes on from its last finished step, though no tool result ever repeats."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from fake_server import Fail, Hang, Say
from outside_agents import TINY, Worker, tiny_agent, write_session

from context_trials.harness.agents import running

pytestmark = pytest.mark.needs("bwrap")
STAYS = ["agent=command", f"agent.command=/usr/bin/python3 {TINY} --stay", "agent.waiting_prompt=Next?"]
STEPS = [{"prompt": f"Job {n}: write.", "check": f"test -f done-{n}"} for n in (1, 2, 3)]
RANDOM = "date +%N"


def interrupted(run, server, *words, also=RANDOM):
    """Runs until the provider fails in the third step. Returns that step's first request."""
    work = Worker(reads=1, numbers=2, also=also)
    server.script = lambda body: Fail(500) if "mark-3-1" in json.dumps(body) else work(body)
    assert run(*words, "model.retries=0", status=1)["none"]["stop_reason"] == "error"
    first = server.requests[6]
    server.script, server.requests = work, []
    return first


@pytest.mark.parametrize("agent", [tiny_agent(), STAYS], ids=["exits", "stays running"])
def test_after_an_error_only_the_unfinished_step_is_paid_for_again(run, cli, server, agent):
    words = [*agent, *write_session(task={"steps": STEPS})]
    before = interrupted(run, server, *words)["messages"]
    row = run(*words)["none"]
    assert (row["success"], row["turns"], row["warnings"]) == ("1", "9", "")
    assert len(server.requests) == 2  # the step's first request is the same as before, so it is not sent
    assert server.requests[0]["messages"][: len(before)] == before
    assert "Replayed: 1 episode" in cli("verify", "out")[1]
    assert list(Path("out/.checkpoints").iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize("signal", [9, 2])
def test_a_killed_run_keeps_its_finished_steps(run, server, signal, monkeypatch, tmp_path):
    words, work = [*tiny_agent(), *write_session(3)], Worker(reads=1, numbers=2, also=RANDOM)

    def answer(body):
        if len(server.requests) < 8:
            return work(body)
        process.send_signal(signal)
        return Hang()

    server.script = answer
    monkeypatch.setenv("TMPDIR", str(tmp_path.parent))
    command = Path(sys.executable).with_name("context-trials")
    process = subprocess.Popen([command, "run", *server.overrides(), "out=out", *words])
    process.wait(100)
    server.script, server.requests = work, []
    assert run(*words)["none"]["success"] == "1"
    assert len(server.requests) == 2


def test_a_budget_stop_keeps_the_finished_steps(run, server):
    work = Worker(reads=1, numbers=2, also=RANDOM)
    server.script = lambda body: Say(**vars(work(body)) | {"output_tokens": 25_000})  # $0.25
    words = [*tiny_agent(), *write_session(3), "model.prices.input=0", "model.prices.output=10"]
    assert run(*words, "budget_usd=1.6", status=1) == {}
    assert len(server.requests) >= 6
    assert run(*words, "budget_usd=20")["none"]["success"] == "1"
    assert len(server.requests) == 9


def test_home_and_tmp_come_back_with_databases_and_times_but_never_reach_the_journal(run, server):
    database = (
        "import os, sqlite3; d = sqlite3.connect(os.environ['HOME'] + '/db');"
        "d.execute('pragma journal_mode=wal');"
        "d.execute('create table if not exists t(n)'); d.execute('insert into t values (1)'); d.commit();"
        "print('rows', d.execute('select count(*) from t').fetchone(), flush=True); os._exit(0)"
    )
    once = "test -e ~/old || { touch -d @1000 ~/old old; head -c 500000 /dev/urandom > ~/large; }"
    also = (
        f'python3 -c "{database}"; {once}; echo . >> /tmp/n; wc -l < /tmp/n; stat -c %Y ~/old old; {RANDOM}'
    )
    words = [*tiny_agent(), *write_session(3)]
    interrupted(run, server, *words, also=also)
    first, second = (file.stat().st_size for file in sorted(Path("out/.checkpoints").glob("*/*")))
    assert second < 50_000 < 500_000 < first  # only changes are stored
    run(*words)
    assert "rows (3,)\n3\n1000\n1000\n" in server.requests[0]["messages"][-1]["content"]
    assert sum(file.stat().st_size for file in Path("out").rglob("*")) < 300_000


@pytest.mark.parametrize("loss", ["damaged", "too large"])
def test_a_step_with_no_checkpoint_is_repeated(run, cli, server, loss, monkeypatch):
    words = [*tiny_agent(), *write_session(3)]
    if loss == "too large":
        monkeypatch.setattr(running, "MAX_CHECKPOINT_BYTES", 50_000)
    interrupted(run, server, *words, also=f"{RANDOM}; test -e done-1 && seq 20000 > ~/large")
    if loss == "damaged":
        next(Path("out/.checkpoints").glob("*/1.json.gz")).write_text("torn")
    assert run(*words)["none"]["success"] == "1"
    assert len(server.requests) == 5
    assert "Replayed: 1 episode" in cli("verify", "out")[1]


def test_an_agent_that_cannot_start_from_its_restored_home_begins_again(run, server):
    # Caches are not saved, and this agent cannot do without its own.
    setup = (
        "agent.setup='if test -e ~/history.json; then test -e ~/.cache || exit 1; else mkdir ~/.cache; fi'"
    )
    words = [*tiny_agent(setup), *write_session(3)]
    interrupted(run, server, *words)
    assert run(*words)["none"]["success"] == "1"
    assert len(server.requests) == 8
