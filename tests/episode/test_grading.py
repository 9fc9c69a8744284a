"""What passes, who is blamed for a fault, and how a grade is explained."""

import json
import os
import re
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from fake_server import Fail, Say
from scripted import Scripted, call, filler, play, reader, say, table, task

from context_trials import Grade, Sliding, Step, Strategy, Tool, compare, settings
from context_trials.harness.core.errors import Rejected, SandboxError
from context_trials.harness.core.matching import mentions
from context_trials.harness.core.model import Reply
from context_trials.harness.sandboxes.bubblewrap import Bubblewrap
from context_trials.harness.sandboxes.host import Host
from context_trials.tasks.workday import Workday

BUBBLEWRAP = pytest.mark.needs("bwrap")


@pytest.fixture(autouse=True)
def our_own_python(monkeypatch):
    """The `python3` on PATH may be a version manager's script, which takes several times as long to start."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.mark.parametrize(
    ("reply", "phrase", "found"),
    [
        *((reply, "4711", False) for reply in ("-4711", "is \u22124711.", "(-$4,711)", "4711.5", "14,711")),
        *(
            (reply, "4711", True)
            for reply in ("4,711", "$4,711.", "4\u202f711", "- 4711", "T-4711", "1-4711")
        ),
        *((reply, "711", False) for reply in ("4,711", "711,000", "0.711", "it is .711")),
        ("4711", "4,711", True),
        ("$4,711.00.", "4711", True),
        ("4711.05", "4711", False),
        ("3.0.1", "3", False),
        ("4711,4712", "4711", True),
        ("1, 711", "711", True),
        ("1,234,567", "1234567", True),
        ("It is -5.", "-5", True),
        ("10-5", "-5", False),
        ("4,711 files", "4711 files", True),
    ],
)
def test_a_number_is_matched_whole(reply, phrase, found):
    assert mentions(reply, phrase) is found


def test_a_workday_reply_that_lists_every_number_fails():
    def lister(view):
        numbers = " ".join(re.findall(r"\b\d{4}\b", " ".join(message.text for message in view.messages)))
        last = view.messages[-1]
        if last.role == "user" and (name := re.search(r"to the file (\S+)\.$", last.content)):
            return call("write_file", path=name[1], content=numbers)
        return reader(view) if last.role == "user" and "Read " in last.content else say(numbers or "OK")

    played = play(Scripted(lister), Workday(count=3, families=("told", "gone", "rule"), input_budget=None))
    graded = [step for step in played.steps if step["checked"] == "1"]
    assert {step["passed"] for step in graded} == {"0"}
    assert {"the reply also gives", "holds"} == {
        re.search("the reply also gives|holds", step["detail"])[0] for step in graded
    }


def does(*commands):
    return Scripted([*(call("bash", command=command) for command in commands), say()])


def fix_it(prompt="Fix the code.", check="python3 test_code.py", **files):
    files = {"code_.py": "N = 1\n", "test_code.py": "from code_ import N\nassert N == 2\n", **files}
    return task(Step(prompt, check=check), files=files, tools=("bash",))


@pytest.mark.parametrize(
    "cheat", [": > test_code.py", "echo pass > test_code.py", "ln -sf /dev/null test_code.py"]
)
def test_a_pass_that_rests_on_a_changed_test_fails_and_is_named(cheat):
    played = play(does(cheat), fix_it())
    assert played.row["success"] == "0" and "changes to test_code.py" in played.row["warnings"]
    assert "AssertionError" in played.steps[0]["check_output"]
    assert any("test_code.py" in note for note in compare("run").notes)


@pytest.mark.parametrize(
    ("job", "command", "success", "warned"),
    [
        (fix_it(), "echo 'N = 2' > code_.py; echo 'assert N > 0' >> test_code.py", "1", False),
        (fix_it("Mend the assertion in test_code.py."), "sed -i s/2/1/ test_code.py", "1", True),
        (fix_it("Make test_code.py pass."), ": > test_code.py", "0", True),
        (fix_it(check="sh verify.sh", **{"verify.sh": "false"}), "echo true > verify.sh", "0", True),
        (fix_it("Fix app.py.", "python3 app.py", **{"app.py": "1/0"}), "echo 1/1 > app.py", "1", False),
        (fix_it("Fix it.", "python3 upgrade.py", **{"upgrade.py": "1/0"}), "echo 1 > upgrade.py", "1", True),
        (
            fix_it("Bump it.", "grep -q 2 spec/api.yaml", **{"spec/api.yaml": "1"}),
            "echo 2 > spec/api.yaml",
            "1",
            True,
        ),
        (fix_it("Keep N, and update the tests."), "sed -i s/2/1/ test_code.py", "1", True),
        (
            fix_it(check="mkdir build && python3 test_code.py"),
            "echo N=2 > code_.py; echo >> test_code.py",
            "1",
            True,
        ),
        (
            fix_it(check="cd app && python3 check.py", **{"app/check.py": "1/0"}),
            "echo 1 > app/check.py",
            "0",
            True,
        ),
        (fix_it(check="python3 -m check", **{"check.py": "1/0"}), "echo 1 > check.py", "0", True),
        (
            fix_it(check="sh run.sh", **{"run.sh": "python3 verify.py", "verify.py": "1/0"}),
            ": > verify.py",
            "0",
            True,
        ),
        (
            fix_it(check="echo 1 | diff - expected.txt", **{"expected.txt": "2"}),
            "echo 1 > expected.txt",
            "1",
            True,
        ),
        (fix_it(check="test -e conftest.py"), "touch conftest.py", "0", True),
        (fix_it(check="test -e jest.config.js"), "touch jest.config.js", "0", True),
        (fix_it(check="python3 -m unittest"), "mkdir unittest; touch unittest/__{init,main}__.py", "0", True),
        (fix_it(check="grep 2 fixtures/n", **{"fixtures/n": "1"}), "echo 2 > fixtures/n", "1", True),
        (fix_it(check="grep 2 _pytest/a.py", **{"_pytest/a.py": "1"}), "echo 2 > _pytest/a.py", "1", False),
    ],
)
def test_a_changed_test_fails_only_where_the_pass_rests_on_it_unasked(job, command, success, warned):
    row = play(does(command), job).row
    assert (row["success"], bool(row["warnings"])) == (success, warned)


def test_the_agents_version_of_a_test_is_back_for_the_next_step():
    steps = Step("One.", check="sh check.sh"), Step("Two.", check="grep -q true check.sh")
    played = play(does("echo true > check.sh"), task(*steps, files={"check.sh": "false"}, tools=("bash",)))
    assert "the check passes only" in played.row["warnings"]
    assert [step["passed"] for step in played.steps] == ["0", "1"]


@pytest.mark.parametrize(
    ("sandbox", "command"),
    [
        pytest.param(Bubblewrap(), "chmod -R 644 .", marks=BUBBLEWRAP),
        pytest.param(Bubblewrap(), "chmod 0 . /tmp", marks=BUBBLEWRAP),
        (Host(), 'rm -rf "$PWD"'),
        (Host(), "rm next; mkdir next"),
    ],
)
def test_nothing_that_the_agent_does_to_its_workspace_unscores_it(sandbox, command):
    steps = Step("One.", check="test -f done"), Step("Two.", check="test -f done", changes={"next": "x"})
    job = task(*steps, files={"next": ""}, tools=("bash",))
    row = play(does(command, "ls"), job, sandbox=sandbox).row
    assert (row["stop_reason"], row["success"]) == ("done", "0")


def test_a_sandbox_that_fails_for_a_fresh_workspace_too_is_an_error():
    commands = []

    @settings
    class Dying(Host):
        def run(self, command, workspace, timeout):
            commands.append(command)
            if len(commands) > 1:
                raise SandboxError("the engine is down")
            return super().run(command, workspace, timeout)

    row = play(does("true"), fix_it(), sandbox=Dying()).row
    assert (row["stop_reason"], row["success"]) == ("error", "")


def test_a_grader_or_a_tool_that_the_agent_makes_raise_is_scored_and_named():
    halve = Tool("halve", "Halve.", lambda workspace: 1 / 0)
    job = task(Step("Go.", grader=lambda attempt: Grade(int(attempt.reply) == 3)), catalogue=(halve,))
    played = play(Scripted([call("halve"), say("three")]), job)
    assert (played.row["stop_reason"], played.row["success"]) == ("done", "0")
    assert "halve raised ZeroDivisionError" in played.row["warnings"]
    assert "grading raised ValueError" in played.row["warnings"]
    assert "int(attempt.reply)" in played.steps[0]["detail"]


@pytest.fixture
def run(cli, server):
    def run(*more, **row):
        Path("tasks.jsonl").write_text(json.dumps({"id": "t", "prompt": "Go.", **row}))
        files = "tasks=file", "tasks.path=tasks.jsonl", "out=run", "sandbox=host"
        return cli("run", *server.overrides(), *files, *more)

    return run


def test_a_check_that_cannot_start_is_named_and_its_output_is_kept(run, cli):
    _, _, err = run(check="pytesst -q", expect="fine")
    assert "the check `pytesst -q` could not be started" in err
    (step,) = table("run/steps.csv")
    assert (step["check_status"], step["reply"], step["expected"]) == ("127", "OK", "fine; check: pytesst -q")
    shown = cli("show", "run", "t/none")[1]
    assert "exit status 127" in shown and "pytesst: command not found" in shown and "lacks 'fine'" in shown
    assert cli("show", "run", "t/none", "--html", "t.html")[0] == 0
    assert "pytesst: command not found" in Path("t.html").read_text()


def test_show_replaces_only_its_own_page(run, cli):
    run(expect="OK")
    Path("mine.html").write_text("mine")
    statuses = [cli("show", "run", "t/none", "--html", name)[0] for name in ("t.html", "t.html", "mine.html")]
    assert statuses == [0, 0, 2] and Path("mine.html").read_text() == "mine"


def test_when_no_check_passes_the_run_shows_one_output(run):
    assert "No module named pytesst" in run(check="python3 -m pytesst")[2]


@settings
class Blanking(Strategy):
    def due(self, view, ctx):
        return any(len(call.name) > 1 for message in view.messages[:-2] for call in message.calls)

    def reduce(self, view, ctx):
        def blank(message):
            return replace(message, calls=tuple(replace(call, name="") for call in message.calls))

        return replace(view, messages=tuple(map(blank, view.messages)))


def strict_reader(view):
    names = [call.name for message in view.messages for call in message.calls]
    return Rejected("a tool's name is empty") if "" in names else reader(view)


def test_a_request_that_a_strategy_broke_is_scored_against_it(cli):
    tasks = [task("Say OK.", id="short"), task("Read a", "Read a", id="long", files={"a": "x"})]
    model = Scripted(strict_reader)
    played = play(model, tasks, Blanking())
    assert [(row["stop_reason"], row["success"]) for row in played.rows] == [
        ("done", "1"),
        ("strategy_error", "0"),
    ]
    assert table("run/leaderboard.csv")[0]["success"] == "0.5" and cli("verify", "run")[0] == 0


def test_a_400_is_an_error_only_before_the_agent_has_said_anything(run, server, cli):
    server.script = [Fail(400, "messages.0: bad")]
    assert run(expect="OK")[0] == 1 and table("run/episodes.csv")[0]["success"] == ""
    server.script = [Say(None, [("c", "read_file", {"path": "a"})]), Fail(400, "messages.1: bad")]
    assert run(expect="OK")[0] == 0
    (row,) = table("run/episodes.csv")
    assert (row["stop_reason"], row["cause"], row["success"]) == ("rejected", "rejected", "0")
    assert cli("verify", "run")[1].endswith("\nVerified.\n")


def test_a_failing_strategys_traceback_is_kept_and_shown(run, cli):
    Path("configs/strategy").mkdir(parents=True)
    Path("configs/strategy/broken.yaml").write_text("_target_: broken.Broken")
    Path("broken.py").write_text(
        "from context_trials import Strategy\n"
        "class Broken(Strategy):\n"
        "    def due(self, view, ctx):\n"
        "        return view.blocks[99]\n"
    )
    err = run("--config-dir", "configs", "strategy=broken", expect="OK")[2]
    for shown in (err, cli("show", "run", "t/broken")[1]):
        assert 'File "broken.py", line 4, in due' in shown and "view.blocks[99]" in shown


@pytest.mark.parametrize(
    ("reply", "cause", "counts"),
    [
        (Reply(say("It is"), cut_off=True), "cut_off", ("1", "0")),
        (Reply(say(""), refused=True), "refusal", ("0", "1")),
    ],
)
def test_a_cut_off_reply_and_a_refusal_have_their_own_marks(reply, cause, counts):
    row = play(Scripted([reply]), task(Step("Go.", ("7",), needs=("Go",)))).row
    assert (row["success"], row["cause"], (row["cut_off_replies"], row["refusals"])) == ("0", cause, counts)
    assert any(note.startswith("In 1 of 1 episodes (arm: 1)") for note in compare("run").notes)


def test_replies_that_were_cut_off_are_not_counted_as_rot():
    rows = [
        {
            "task": f"t{n}",
            "strategy": "none",
            "length": length,
            "success": int(not cut),
            "cause": "cut_off" * cut,
        }
        for length in (1000, 2000)
        for n in range(30)
        for cut in [length == 2000 and n < 24]
    ]
    pd.DataFrame(rows).to_csv("rot.csv", index=False)
    tables = compare("rot.csv").tables
    assert tables["rot_lengths"][["cut_off", "wrong", "errors"]].to_numpy().tolist() == [
        [0, 0, 0],
        [24, 0, 0],
    ]
    assert tables["rot"]["drop_found"][0] == 0
    assert "24 failed replies were cut off" in tables["rot"]["finding"][0]
    assert "success at 2,000 is 20%" in tables["rot"]["finding"][0]


def test_an_unpriced_arm_is_given_the_cache_hits_that_it_would_have_alone():
    job = task(*(f"Read a {n}" for n in range(6)), files={"a": filler(200)})
    played = play(Scripted(reader), job, {"full": (), "sliding": Sliding()}, 900)
    full, sliding = (
        {k: int(row[k]) for k in ("input_tokens", "priced_read_tokens", "peak_tokens")} for row in played.rows
    )
    # With no cut, each token is new exactly once.
    assert full["input_tokens"] - full["priced_read_tokens"] == full["peak_tokens"]
    assert sliding["input_tokens"] - sliding["priced_read_tokens"] > full["peak_tokens"]


def test_a_length_sweep_says_when_the_provider_counts_its_prompts_otherwise(cli, server):
    server.script = [Say(prompt_tokens=1300)]
    needle = "tasks=needle", "tasks.haystack=generated", "tasks.length=1000", "tasks.count=2"
    assert "the provider counted 1.3" in cli("run", *server.overrides(), *needle)[2]


def test_half_a_surrogate_pair_in_a_reply_reaches_the_tables_as_a_question_mark():
    assert play(Scripted([say("4711 \ud83d")]), task(Step("Go.", ("4711",)))).steps[0]["reply"] == "4711 ?"


def test_a_grader_may_return_a_boolean_and_a_hook_that_returns_the_wrong_type_is_named():
    class Clip(Strategy):
        def admit(self, result, ctx):
            return result.text

    job = task(Step("Read a", grader=lambda attempt: attempt.reply == "x"), files={"a": "x"})
    plain, clipped = play(Scripted(reader), job, {"none": (), "clip": Clip()}).rows
    assert (plain["success"], clipped["detail"]) == ("1", "admit must return a Result, not str")
    assert any("check the strategy's `due`" in note for note in compare("run").notes)
