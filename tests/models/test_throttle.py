"""Rate limits, backing off, and endpoints that are dead."""

import socket
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from fake_server import Fail, Say
from scripted import table

from context_trials.harness.models import faults

FILE = ["tasks=file", "tasks.path=tasks.jsonl", "out=run"]


def write_tasks(count, prompt="Go."):
    rows = (f'{{"id": "t{n}", "prompt": "{prompt}", "expect": "OK", "tools": []}}' for n in range(count))
    Path("tasks.jsonl").write_text("\n".join(rows))


@pytest.fixture
def clock(monkeypatch):
    """The throttle's time, which moves only when it sleeps."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(faults, "time", clock)
    return clock


def test_requests_per_minute_spaces_every_request_retries_included(cli, server, clock):
    write_tasks(3)
    starts, replies = [], [Fail(500), Say(), Say(), Say()]
    server.script = lambda body: starts.append(clock.now) or replies.pop(0)
    assert cli("run", *server.overrides(), *FILE, "concurrency=1", "model.requests_per_minute=6")[0] == 0
    assert starts == [0, 10, 20, 30]


def test_tokens_per_minute_counts_input_and_reserved_output(cli, server, clock):
    write_tasks(3, "word " * 700)
    assert cli("run", *server.overrides(), *FILE, "concurrency=1", "model.tokens_per_minute=2000")[0] == 0
    each = int(table("run/episodes.csv")[0]["counted_tokens"]) + 256
    assert clock.now == pytest.approx(2 * 60 * each / 2000)


def test_concurrency_backs_off_to_what_the_provider_takes(cli, server):
    write_tasks(80)
    seats = threading.Semaphore(4)

    def reply(body):
        if not seats.acquire(blocking=False):
            return Fail(429)
        time.sleep(0.1)
        seats.release()
        return Say()

    server.script = reply
    assert cli("run", *server.overrides(), *FILE, "concurrency=32", "model.retries=20")[0] == 0
    # With no backing off, 28 threads would ask again at once for as long as the run lasts.
    assert len(server.requests) < 2 * 80


@pytest.mark.slow
@pytest.mark.parametrize("wire", ["openai", "anthropic", "hosted_vllm"])
def test_more_than_a_hundred_calls_can_be_in_flight(cli, server, wire):
    write_tasks(111)
    words = ("run", *server.overrides(wire), *FILE, "model.retries=0")
    assert cli(*words, "tasks.limit=1")[0] == 0  # any client that threads might share now exists
    everyone = threading.Barrier(110, timeout=60)
    server.script = lambda body: (everyone.wait(), Say())[1]
    assert cli(*words, "concurrency=110")[0] == 0


def test_the_allowance_is_halved_once_for_one_burst_and_grows_back():
    gate = faults.Throttle(None, None)
    turns = [gate.turn(0) for _ in range(8)]
    for turn in turns:
        turn.__enter__()
    for turn in turns:
        turn.__exit__(faults.TransientError, faults.TransientError("slow down", 429, None), None)
    assert (gate.allowed, gate.in_flight) == (4, 0)
    for _ in range(30):
        with gate.turn(0):
            pass
    assert 8 < gate.allowed < 9


@pytest.mark.parametrize("wire", ["openai", "anthropic"])
def test_an_endpoint_that_takes_no_connection_stops_the_run_at_the_first_call(cli, server, wire):
    write_tasks(50)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"model.api_base=http://127.0.0.1:{closed.getsockname()[1]}"
        status, _, err = cli("run", *server.overrides(wire), address, *FILE, "model.retries=1")
    assert (status, table("run/episodes.csv")) == (1, [])
    assert f"no connection to {wire}/my-model in 2 tries" in err and "To continue" in err


def test_an_endpoint_that_only_fails_stops_the_run_after_three_tasks(cli, server):
    write_tasks(50)
    server.script = [Fail(503)]
    status, _, err = cli("run", *server.overrides(), *FILE, "model.retries=1", "concurrency=1")
    assert (status, len(server.requests)) == (1, 6) and "3 tasks in a row got no answer" in err


def test_tasks_that_always_fail_cannot_keep_the_others_from_running(cli, server):
    rows = (f'{{"prompt": "{word} {n}", "tools": []}}' for n, word in enumerate(["bad"] * 3 + ["good"] * 4))
    Path("tasks.jsonl").write_text("\n".join(rows))
    server.script = lambda body: Fail(400) if "bad" in body["messages"][-1]["content"] else Say()
    for _ in range(2):
        cli("run", *server.overrides(), *FILE, "concurrency=1")
    assert [row["stop_reason"] for row in table("run/episodes.csv")] == ["error"] * 3 + ["done"] * 4
