"""The real command, on a machine and a provider that fail."""

import gzip
import json
import os
import random
import resource
import shlex
import signal
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from command_study import TURNS, launch, overrides, reply, tables
from fake_server import Fail, Hang, Say

KEY = "sk-very-secret-0123456789"


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture
def unbroken(cli, server):
    def run(tasks=12):
        server.script = reply
        words = overrides(server, tasks)
        assert cli(*words, "out=unbroken")[0] == 0
        assert {row["success"] for row in tables("unbroken")[0]} == {"0", "1"}
        server.requests.clear()
        return words

    return run


@pytest.mark.slow
def test_after_twenty_kills_the_tables_are_the_same_and_only_calls_in_flight_were_sent_twice(
    unbroken, cli, server, tmp_path
):
    words, chance, in_flight = unbroken(tasks=80), random.Random(0), Counter()

    def call(body):
        return body["messages"][1]["content"], len(body["messages"])

    server.script = lambda body: time.sleep(0.02) or reply(body)
    env = {**os.environ, "TMPDIR": str(tmp_path)}  # a killed run leaves its workspaces behind
    for _ in range(20):
        before, process = len(server.requests), launch(*words, "out=broken", env=env)
        moment = before + chance.randint(1, 20)
        wait_for(lambda moment=moment: len(server.requests) >= moment)
        time.sleep(chance.uniform(0, 0.03))
        process.kill()
        assert process.communicate() and process.returncode == -signal.SIGKILL
        time.sleep(0.1)  # for the server to read what was already sent
        latest = dict(map(call, server.requests[before:]))  # of each task
        in_flight.update(latest.items())
    assert cli(*words, "out=broken")[0] == 0
    assert tables("broken") == tables("unbroken")
    sent = Counter(map(call, server.requests))
    again = sent - Counter(sent.keys())
    assert len(sent) == 80 * TURNS and again <= in_flight and again.total() <= 20 * 4
    assert cli("verify", "broken")[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stop", "concurrency"), [(signal.SIGINT, 4), (signal.SIGINT, 1), (signal.SIGTERM, 4)]
)
def test_ctrl_c_leaves_no_child_and_prints_the_command_that_resumes(cli, server, tmp_path, stop, concurrency):
    def as_at_a_terminal():  # a shell's background job, which pytest may be, inherits an ignored SIGINT
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pids = tmp_path / "pids"
    sleep = Say(
        None,
        [("c", "bash", {"command": f"test -e {pids}.done || {{ sleep 600 & echo $! >> {pids}; wait; }}"})],
    )
    server.script = lambda body: Hang(600) if "Task 1." in json.dumps(body) else sleep
    (tmp_path / "tmp").mkdir()
    words = [*overrides(server, 4), f"concurrency={concurrency}", "out=my run"]
    process = launch(*words, env={**os.environ, "TMPDIR": str(tmp_path / "tmp")}, preexec_fn=as_at_a_terminal)
    wait_for(lambda: pids.exists() and len(pids.read_text().split()) == min(concurrency, 3))
    # The kernel may hand a signal to any thread. With several at work, have it choose the newest.
    threads = [int(path.name) for path in Path(f"/proc/{process.pid}/task").iterdir()]
    os.kill(threads[-1] if concurrency > 1 else process.pid, stop)
    _, err = process.communicate(timeout=60)  # the commands and the provider would take ten minutes
    assert process.returncode == 130 and "Traceback" not in err
    for pid in pids.read_text().split():
        status = Path(f"/proc/{pid}/status")
        assert not status.exists() or "zombie" in status.read_text()
    assert not list((tmp_path / "tmp").iterdir())
    resume = err.split("To continue: context-trials ")[1]
    Path(f"{pids}.done").touch()
    server.script = [Say("4")]
    assert cli(*shlex.split(resume))[0] == 0 and len(tables("my run")[0]) == 8
    assert "killed" not in json.dumps(server.requests)


@pytest.mark.slow
def test_with_a_fifth_of_replies_failing_every_episode_finishes_with_the_same_scores(unbroken, cli, server):
    words, chance, faults = unbroken(), random.Random(0), []
    kinds, lock = [Fail(429), Fail(500), Hang(), Hang(3)], threading.Lock()

    def flaky(body):
        with lock:
            if chance.random() >= 0.2:
                return reply(body)
            faults.append(kinds[len(faults) % 4])
            return faults[-1]

    server.script = flaky
    assert cli(*words, "out=flaky", "model.timeout=1", "model.retries=12")[0] == 0
    assert len(faults) >= 8 and tables("flaky") == tables("unbroken")


@pytest.mark.slow
def test_a_full_disk_is_named_and_harms_nothing(unbroken, cli, server):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

    words = unbroken(tasks=24)
    process = launch(*words, "out=full", preexec_fn=small_disk)
    _, err = process.communicate()
    assert process.returncode == 1 and "cannot write full/" in err and "Traceback" not in err
    assert 0 < len(server.requests) < 24 * TURNS
    assert cli(*words, "out=full")[0] == 0 and tables("full") == tables("unbroken")
    assert len(server.requests) <= 24 * TURNS + 4


def test_a_damaged_record_is_named_and_only_its_work_is_redone(unbroken, cli, server):
    words, before = unbroken(tasks=3), tables("unbroken")
    records = Path("unbroken/episodes.jsonl")
    records.write_text(records.read_text().replace('"success":0', '"success":1', 1))
    status, _, err = cli(*words, "out=unbroken")
    assert (status, server.requests, tables("unbroken")) == (0, [], before)
    assert "episodes.jsonl, line" in err and "changed record" in err


def test_a_damaged_journal_is_named_and_the_others_are_not_paid_for_again(unbroken, cli, server):
    words = unbroken(tasks=3)
    journal = min(Path("unbroken/journals").iterdir())
    journal.write_bytes(b"not gzip")
    status, _, err = cli(*words, "out=unbroken", "strategy=sliding")
    assert (status, len(server.requests)) == (0, TURNS) and f"{journal}: unreadable" in err


@pytest.mark.parametrize(
    "given",
    [
        f"model.api_key={KEY}",
        f"+model.params.api_key={KEY}",
        f"model.params.extra_headers.Authorization='Bearer {KEY}'",
        f"model.params={{extra_headers: {{X-Auth: {KEY}}}}}",
        "model.api_key=${oc.env:MY_CREDENTIAL}",
        "environment",
    ],
)
def test_no_key_reaches_the_folder_the_terminal_or_the_report(cli, server, monkeypatch, given):
    monkeypatch.setenv("OPENAI_API_KEY" if given == "environment" else "MY_CREDENTIAL", KEY)
    server.script = lambda body: Fail(400, f"bad: {KEY}") if "Task 0" in json.dumps(body) else Say("4")
    words = [*overrides(server, 2), "out=run", *[given] * (given != "environment")]
    shown = [cli(*words), cli(*words, "--show-config")]
    assert shown[0][0] == 1 and "bad: " in shown[0][2]
    if given.startswith("model.api_key=s"):  # it is drawn from the folder alone, so once is enough
        shown.append(cli("report", "run"))
    files = [file for file in Path("run").rglob("*") if file.is_file()]
    stored = [gzip.decompress(f.read_bytes()) if f.suffix == ".gz" else f.read_bytes() for f in files]
    assert KEY not in str(shown) and not any(KEY.encode() in data for data in stored)
