"""What makes a reply, a tool result or a grade stale, and what does not."""

import importlib
import json
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from fake_server import FakeServer, Say
from scripted import Scripted, call, filler, play, reader, say, table, task

from context_trials import Step, Strategy, Tool, settings
from context_trials.harness.core.settings import digest
from context_trials.harness.core.workspace import Layout
from context_trials.harness.core.workspace_tools import TOOLS, TOOLS_VERSION
from context_trials.harness.sandboxes.host import Host
from context_trials.harness.study import identity

READS = task(*(f"Read a {n}" for n in range(6)), files={"a": filler(200)})
CLOCK = Say(None, [("c", "bash", {"command": "date +%s%N; echo 7 > answer"})])


@settings
class Keeping(Strategy):
    due_at: Callable

    def due(self, view, ctx):
        return self.due_at(ctx.count(view))

    def reduce(self, view, ctx):
        return view.with_blocks(block for block in view.blocks if view.is_pinned(block))


def over(tokens, limit):
    return tokens > limit


def with_default(limit):
    return lambda tokens, limit=limit: tokens > limit


def typed_in_a_notebook(limit, source):
    cell = {"__name__": "a_notebook", "Strategy": Strategy, "Keeping": Keeping, "LIMIT": limit}
    exec(
        f"class Mine(Strategy):\n  reduce = Keeping.reduce\n  def due(self, view, ctx): return {source}", cell
    )
    return cell["Mine"]()


class Private(Strategy):
    reduce = Keeping.reduce

    def __init__(self, limit):
        self._limit = limit

    def due(self, view, ctx):
        return ctx.count(view) > self._limit


@pytest.mark.parametrize(
    "make",
    [
        lambda limit: Keeping(due_at=partial(over, limit=limit)),
        lambda limit: Keeping(due_at=with_default(limit)),
        lambda limit: typed_in_a_notebook(0, f"ctx.count(view) > {limit}"),
        lambda limit: typed_in_a_notebook(limit, "ctx.count(view) > LIMIT"),
        Private,
    ],
)
def test_strategies_that_differ_only_in_code_each_get_their_own_score(make):
    def cuts(limit):
        return play(Scripted(reader), READS, make(limit)).row["reductions"] != "0"

    assert [cuts(10**6), cuts(800), cuts(10**6)] == [False, True, False]
    assert len(Path("run/episodes.jsonl").read_text().splitlines()) == 2  # the third was already recorded


@pytest.fixture
def mine(monkeypatch, tmp_path):
    """The user's module, loaded afresh after `limits`, which it imports inside functions, is written."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("my_code.py").write_text(
        "from context_trials import Grade, Sliding\n"
        "def limit():\n    import my_middle\n    return my_middle.LIMIT\n"
        "class Mine(Sliding):\n    def due(self, view, ctx): return ctx.count(view) > limit()\n"
        "def grader(attempt): return Grade(limit() > 1000)\n"
        "def tool(workspace): return str(limit())\n"
    )
    Path("my_middle.py").write_text("from my_limits import LIMIT")

    def forget():
        for name in ("my_code", "my_middle", "my_limits"):
            sys.modules.pop(name, None)

    def load(limit):
        forget()
        Path("my_limits.py").write_text(f"LIMIT = {limit}")
        importlib.invalidate_caches()
        return importlib.import_module("my_code")

    yield load
    forget()


def test_editing_a_module_that_a_strategy_imports_runs_it_again(mine):
    rows = [play(Scripted(reader), READS, mine(limit).Mine(), 2000).row for limit in (9999, 800)]
    assert rows[0]["reductions"] == "0" != rows[1]["reductions"]


def test_editing_a_module_that_a_grader_imports_regrades_with_no_call(mine):
    model = Scripted([say()])
    rows = [play(model, task(Step("Go.", grader=mine(limit).grader))).row for limit in (9999, 800)]
    assert [row["success"] for row in rows] == ["1", "0"] and len(model.views) == 1


def test_editing_a_module_that_a_tool_imports_runs_the_tool_again(mine):
    model = Scripted(lambda view: say(view.messages[-1].content) if view.messages[1:] else call("look"))
    for limit in (9999, 800):
        played = play(
            model, task(Step("Go.", ("800",)), catalogue=(Tool("look", "Look.", mine(limit).tool),))
        )
    assert played.row["success"] == "1" and len(model.views) == 3  # the first request was the same


@pytest.fixture
def run(cli, server):
    """The agent reads the clock, so a tool that ran again would lead to a new request."""
    server.script = lambda body: Say("7") if body["messages"][-1]["role"] == "tool" else CLOCK

    def run(*more, **row):
        Path("tasks.jsonl").write_text(json.dumps({"id": "t", "prompt": "Go.", **row}))
        server.requests.clear()
        status, _, err = cli(
            "run",
            *server.overrides(),
            "tasks=file",
            "tasks.path=tasks.jsonl",
            "out=run",
            "sandbox=host",
            *more,
        )
        assert status == 0, err
        assert cli("verify", "run")[1].endswith("\nVerified.\n")
        return table("run/episodes.csv")[0]["success"], len(server.requests)

    return run


def test_a_changed_expect_or_check_regrades_with_no_model_call(run):
    assert run(expect="8") == ("0", 2)
    assert run(expect="7", family="new") == ("1", 0)
    assert run(expect="7", check="grep -q 8 answer") == ("0", 0)
    assert run("sandbox.check_timeout=5", expect="7", check="grep -q 7 answer") == ("1", 0)


@pytest.mark.parametrize("place", ["outside", "beside it", "in files", "in the repo"])
def test_a_changed_check_script_regrades_with_no_model_call(run, tmp_path, place):
    Path("repo").mkdir()
    Path("checks").mkdir()
    Path("checks/outer.sh").write_text('sh "$(dirname "$0")/check.sh"')

    def graded(script):
        for folder in ("repo", "checks"):
            Path(folder, "check.sh").write_text(script)
        row = {
            "outside": {"check": f"sh {tmp_path}/checks/check.sh"},
            "beside it": {"check": f"sh {tmp_path}/checks/outer.sh"},
            "in files": {"check": "sh check.sh", "files": {"check.sh": script}},
            "in the repo": {"check": "sh check.sh", "repo": "repo"},
        }
        return run(**row[place])

    assert [graded("grep -q 8 answer"), graded("grep -q 7 answer")] == [("0", 2), ("1", 0)]


def test_an_agent_that_read_the_check_script_is_shown_the_new_one():
    model = Scripted(reader)
    for script in ("true", "false"):
        play(model, task(Step("Read check.sh", check="sh check.sh"), files={"check.sh": script}))
    assert [view.messages[-1].content for view in model.views] == ["Read check.sh", "true", "false"]


def test_a_changed_built_in_grader_or_tool_is_applied_again(monkeypatch):
    def records():
        played = play(model, task(Step("Read a", ("x",)), files={"a": "x"}))
        journal = played.folder.read_journal(played.folder.manifest.studies[0].unit_key("t", 0))
        return [
            sum(kind == wanted for kind, _ in journal.records) for wanted in ("answer", "result", "grade")
        ]

    model = Scripted(reader)
    assert records() == records() == [2, 1, 1]
    monkeypatch.setattr(identity, "GRADING_VERSION", identity.GRADING_VERSION + 1)
    assert records() == [2, 1, 2]
    monkeypatch.setattr(identity, "TOOLS_VERSION", TOOLS_VERSION + 1)
    assert records() == [2, 2, 3]


def test_the_tools_give_what_their_version_says():
    """If this fails, raise TOOLS_VERSION with the hash, or old results will pass for new ones."""
    calls = [
        *(("read_file", {"path": path}) for path in ("a", ".", "none", "../a")),
        ("read_file", {"path": "a", "start_line": 2, "end_line": 2}),
        *(("search", {"pattern": pattern}) for pattern in ("T", "zzz")),
        ("write_file", {"path": "d/b", "content": "x"}),
        *(("edit_file", {"path": "a", "old": old, "new": "1"}) for old in ("one", "t", "zzz")),
        *(("bash", {"command": command}) for command in ("cat a", "echo no >&2; exit 3")),
    ]
    with Host().open(Layout({"a": "one\ntwo\nthree\n"})) as workspace:
        texts = [TOOLS[name].call(workspace, json.dumps(arguments)).text for name, arguments in calls]
    assert (TOOLS_VERSION, digest(*texts)) == (1, "97a9b8adfbe74ef8410b")


def test_another_server_in_the_environment_is_another_model(cli, monkeypatch):
    Path("tasks.jsonl").write_text('{"prompt": "Go.", "expect": "OK", "tools": []}')
    words = "run", "tasks=file", "tasks.path=tasks.jsonl", "model=openai/mine", "model.context_limit=9000"
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    with FakeServer() as first, FakeServer() as second:
        second.script, scores = [Say("No")], []
        for server in (first, second, first):
            monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
            cli(*words, "out=run")
            scores.append(table("run/episodes.csv")[0]["success"])
        assert scores == ["1", "0", "1"] and len(first.requests) == len(second.requests) == 1


def test_calls_made_before_a_price_was_known_count_against_the_budget(cli, server):
    Path("tasks.jsonl").write_text('{"prompt": "Go.", "expect": "OK", "tools": []}')
    words = "run", *server.overrides(), "tasks=file", "tasks.path=tasks.jsonl", "out=run"
    server.script = [Say(prompt_tokens=1000, output_tokens=0)]
    cli(*words, "trials=3")
    priced = *words, "trials=9", "model.prices.input=1000", "model.prices.output=1", "concurrency=1"
    assert "stops the run after $1.00 more" in cli(*priced, "budget_usd=4", "dry_run=true")[1]
    for _ in range(2):  # three calls at $1 were made, so one more is allowed, and they are counted once
        status, out, _ = cli(*priced, "budget_usd=4")
        assert (status, len(server.requests)) == (1, 4) and "Spent in this folder: $4.0000" in out


def test_two_runs_of_one_episode_under_different_checks_are_not_taken_as_two_trials(cli, tmp_path):
    for out, script in (("a", "true"), ("b", "false")):
        Path("check.sh").write_text(script)
        play(Scripted([say()]), task(Step("Go.", check=f"sh {tmp_path}/check.sh")), out=out)
    status, _, err = cli("report", "a", "b")
    assert status == 2 and "their checks, graders or tools differ" in err


def test_a_changed_expect_keeps_a_check_that_could_not_be_made_again_and_a_changed_check_warns():
    def agent(view):
        last = view.messages[-1].content.strip()
        turn = len(view.messages) // 2
        return [call("bash", command="ls"), call("bash", command=f"mv {last} found"), say("all done")][turn]

    def row(expect, check):
        job = task(Step("Go.", (expect,), check=check), tools=("bash",))
        return play(Scripted(agent), replace(job, layout=Layout(setup="touch $(date +%s%N)"))).row

    assert row("all", "test -f found")["success"] == row("done", "test -f found")["success"] == "1"
    assert "rebuilt from the journal" in row("done", "test -e found")["warnings"]


def test_a_changed_earlier_check_or_a_module_on_pythonpath_regrades(tmp_path):
    def success(first, module):
        Path("mine.py").write_text(module)
        job = task(Step("One.", check=first), Step("Two.", check="test -f built && python3 -B -m mine"))
        return play(Scripted([say()]), job, sandbox=Host(env={"PYTHONPATH": str(tmp_path)})).row["success"]

    assert [success("true", ""), success("touch built", ""), success("touch built", "1/0")] == ["0", "1", "0"]


def test_arms_that_a_change_takes_out_of_the_tables_are_named(capsys):
    play(Scripted([say()]), task(Step("Go.", ("OK",))), {"none": (), "other": ()})
    play(Scripted([say()]), task(Step("Go.", ("Fine",))), {"none": ()})
    assert "leave the tables: other." in capsys.readouterr().err
