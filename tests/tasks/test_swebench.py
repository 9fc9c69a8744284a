"""The SWE-bench suite and `grade`, on a made-up release that needs no download."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from fake_server import Say
from scripted import Scripted, call, play, say, table
from test_sandboxes import needs_bubblewrap
from toy_bench import CORE, FIXED, GOLD, HIDDEN, TESTS, WRONG, diff, instance, jsonl, publish

from context_trials import BadInput, Prune, Unmanaged
from context_trials.harness.core.errors import ProviderError, SandboxError
from context_trials.harness.core.machine import MachineFault
from context_trials.harness.sandboxes.bubblewrap import Bubblewrap
from context_trials.harness.sandboxes.host import Host
from context_trials.tasks.swebench import SweBench
from context_trials.tasks.swebench.grader import Release

pytestmark = needs_bubblewrap
FIX = call("edit_file", path="toy/core.py", old="n + 2", new="n * 2")


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return publish(tmp_path_factory.mktemp("published"))


@pytest.fixture(autouse=True)
def recipe(published, monkeypatch, tmp_path):
    for name, value in published[1].items():
        monkeypatch.setenv(name, value)
    jsonl(tmp_path / "recipes.jsonl", [published[0]])
    return published[0]


def suite(*rows, **settings):
    return SweBench(path=jsonl("rows.jsonl", rows or [instance()]), recipes="recipes.jsonl", **settings)


def solve(*script, sandbox=None, **options):
    model = Scripted([*script, say("Done.")])
    return play(model, suite(), sandbox=sandbox or Bubblewrap(), **options), model


def grade(cli, predictions, *overrides, rows=None):
    path = jsonl("rows.jsonl", rows or [instance()])
    return cli(
        "grade", predictions, f"tasks.path={path}", "tasks.recipes=recipes.jsonl", "out=out", *overrides
    )


def prediction(patch, model="m", number=1):
    return {"instance_id": f"toy__toy-{number}", "model_name_or_path": model, "model_patch": patch}


def results(model):
    return [message.content for message in model.views[-1].messages if message.role == "tool"]


@pytest.mark.parametrize("sandbox", [Bubblewrap(), Host()])
def test_an_agent_reads_fixes_and_tests(sandbox):
    script = [call("read_file", path="toy/core.py"), call("bash", command="cat README"), FIX]
    played, model = solve(*script, call("bash", command="toy-tests tests/test_core.py"), sandbox=sandbox)
    assert results(model)[-1] == "PASSED tests/test_core.py::test_half\n"
    wanted = {"suite": "swebench-release", "success": "1", "verdict": "resolved", "files_changed": "1"}
    wanted |= {"files_read": "2", "retrieval_precision": "0.5", "retrieval_recall": "1", "repo": "toys/toy"}
    assert wanted.items() <= played.row.items()


def test_the_agent_is_shown_the_issue_and_can_find_no_hint_gold_patch_or_hidden_test():
    places = f'. /tmp "$CACHE" {Path.cwd()}'
    look = f"env; git log --all -p; grep -rsE '(hint|gold|hidden)-[m]arker|test_[d]ouble' {places}"
    sandbox = Bubblewrap(env={"CACHE": os.environ["CONTEXT_TRIALS_CACHE"]})
    played, model = solve(call("bash", command=look), sandbox=sandbox)
    shown = "\n".join(message.text for message in model.views[-1].prompt)
    assert instance()["problem_statement"] in shown and "+    return n + 2" in shown
    assert "-marker" not in shown and "test_double" not in shown
    assert (played.row["success"], played.row["verdict"]) == ("0", "empty")


def test_packages_of_the_users_own_python_are_hidden_since_one_may_hold_the_fix():
    look = 'ls -A "$(python -c "import sys; print(sys.base_prefix)")"/lib/python*/*-packages'
    listing = results(solve(call("bash", command=look))[1])[0]
    assert all(line.endswith("-packages:") for line in listing.split())


def test_a_fix_is_graded_though_the_episode_then_overflows():
    played, _ = solve(FIX, call("bash", command="seq 5000"), window=2000)
    assert (played.row["stop_reason"], played.row["success"]) == ("overflow", "1")


def test_files_of_the_test_patch_are_reset_before_it_is_applied():
    cheat = call("write_file", path="tests/test_core.py", content=TESTS + "def test_double(): pass\n")
    assert solve(cheat, out="cheat")[0].row["verdict"] == "unresolved"
    assert solve(cheat, FIX, out="honest")[0].row["verdict"] == "resolved"


def test_parallel_episodes_on_one_instance_do_not_touch_each_other():
    (task,) = suite().settle((), Bubblewrap()).tasks
    with Bubblewrap().open(task.layout) as one, Bubblewrap().open(task.layout) as other:
        spoil = 'echo 1 >> toy/core.py; rm -r .git; ! touch "$(dirname "$(command -v python)")/new"'
        with ThreadPoolExecutor() as pool:
            first, second = pool.submit(one.run, spoil), pool.submit(other.run, "echo 2 >> toy/core.py")
        assert first.result().status == second.result().status == 0
        assert other.run("cat toy/core.py; git status --short").text == CORE + "2\n M toy/core.py\n"
    with Bubblewrap().open(task.layout) as later:
        assert later.run("cat toy/core.py").text == CORE


def test_a_task_is_the_same_on_a_machine_with_an_empty_cache(monkeypatch, tmp_path):
    (task,) = suite().settle((), Bubblewrap()).tasks
    shipped = pickle.dumps(task)
    assert os.environ["CONTEXT_TRIALS_CACHE"].encode() not in shipped
    monkeypatch.setenv("CONTEXT_TRIALS_CACHE", str(tmp_path / "elsewhere"))
    with Bubblewrap().open(pickle.loads(shipped).layout) as workspace:
        assert workspace.run("python -c 'import toy.core as c; print(c.double(1))'").text == "3\n"
    assert suite().settle((), Bubblewrap()).tasks[0].hash == task.hash


def test_each_arm_and_trial_writes_predictions_that_grade_the_same(cli):
    draws = iter([FIX, call("write_file", path="toy/other.py", content=""), FIX, ProviderError("504")])
    model = Scripted(lambda view: say() if len(view.messages) > 1 else next(draws))
    arms = {"none": Unmanaged(), "prune[window=9]": Prune()}
    played = play(model, suite(), arms, trials=2, sandbox=Bubblewrap(), share_prefix=False)
    assert [row["success"] for row in played.rows] == ["1", "0", "1", ""]
    files = sorted(Path("run/predictions/swebench-release.scripted").glob("*/trial-*/predictions.jsonl"))
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert len(files) == 4 and [list(row) for row in rows] == [list(prediction(""))] * 3
    assert grade(cli, jsonl("all.jsonl", rows))[0] == 0
    graded = [(row["model"].rsplit(".", 1)[0][:14], row["success"]) for row in table("out/episodes.csv")]
    assert graded == [("scripted.none.", "1"), ("scripted.none.", "1"), ("scripted.prune", "0")]


@pytest.mark.slow
def test_the_command_runs_the_suite_and_a_second_launch_keeps_both_arms_predictions(cli, server):
    server.script = [Say(None, [("c1", "edit_file", FIX.calls[0].arguments)]), Say("Done.")]
    data = f"tasks.path={jsonl('rows.jsonl', [instance()])}", "tasks.recipes=recipes.jsonl", "out=run"
    for strategy in ("none", "prune"):
        status, out, _ = cli("run", "tasks=swebench-lite", f"strategy={strategy}", *data, *server.overrides())
        assert status == 0 and "on swebench-lite-release" in out
    assert [row["success"] for row in table("run/episodes.csv")] == ["1", "1"] and len(server.requests) == 2
    assert {file.parts[-3] for file in Path("run").rglob("predictions.jsonl")} == {"none", "prune"}
    assert cli("verify", "run")[0] == 0


def test_the_name_that_swebench_files_a_verdict_under_holds_the_arm_the_trial_and_the_patch():
    names = []
    for out, script in (("a", [FIX]), ("b", [])):
        solve(*script, out=out)
        names += [
            json.loads(f.read_text())["model_name_or_path"] for f in Path(out).rglob("predictions.jsonl")
        ]
    assert len(set(names)) == 2 and all(name.startswith("scripted.arm.trial-0.") for name in names)


UNPROVED = {
    "no recipe for other/repo": {"repo": "other/repo"},
    "no recipe for this version of toys/toy": {"version": "1.1"},
    "does not apply to toy 1.0": {"patch": diff("toy/core.py", "what\n", "ever\n")},
    "test_double fails on toy 1.0 even with the gold patch": {"patch": WRONG},
    "test_half already passes on toy 1.0": {"FAIL_TO_PASS": ["tests/test_core.py::test_half"]},
    "the gold patch breaks": {"patch": diff("toy/core.py", CORE, FIXED.replace("n / 2", "n"))},
    "2 of its 2 passing tests do not pass": {"PASS_TO_PASS": ["a", "b"]},
    "no results on toy 1.0: ": {"test_patch": diff("tests/test_core.py", TESTS, "import absent\n" + HIDDEN)},
    "lists no failing test": {"FAIL_TO_PASS": []},
}


def test_what_cannot_be_proved_is_named_and_left_out_and_limit_counts_the_rest(capsys):
    rows = [instance(number, **columns) for number, columns in enumerate(UNPROVED.values(), 10)]
    lacking = instance(2, PASS_TO_PASS=["tests/test_core.py::test_half", "tests/test_core.py::test_later"])
    model = Scripted([FIX, say()])
    played = play(model, suite(*rows, lacking, instance(1), limit=1), sandbox=Bubblewrap())
    assert [played.row[key] for key in ("task", "success", "dropped_tests")] == ["toy__toy-2", "1", "1"]
    left_out, printed = (
        played.folder.manifest.studies[0].config["selection"]["left_out"],
        capsys.readouterr().err,
    )
    for row, reason in zip(rows, UNPROVED, strict=True):
        assert reason in left_out[row["instance_id"]]
        assert f"{row['instance_id']}: {left_out[row['instance_id']]}" in printed


def test_a_proof_is_made_once_and_again_when_the_row_changes(monkeypatch):
    suite().settle((), Bubblewrap())
    monkeypatch.setattr(Release, "test", lambda *_: pytest.fail("proved again"))
    assert len(suite().settle((), Bubblewrap()).tasks) == 1
    with pytest.raises(pytest.fail.Exception):
        suite(instance(patch=GOLD + "\n")).settle((), Bubblewrap())


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"sha256": "0" * 64}, "has SHA-256 .*, not 0000"),
        ({"release": "9.9"}, "uv failed"),
        ({"python": "3.99"}, "python3.99 is not on PATH"),
    ],
)
def test_an_environment_that_cannot_be_built_is_named_before_any_model_call(recipe, change, reason):
    jsonl("recipes.jsonl", [recipe | change])
    model = Scripted([say()])
    with pytest.raises(BadInput, match=f"none of the 1 selected .*toy__toy-1: .*{reason}"):
        play(model, suite(), sandbox=Bubblewrap())
    assert not model.views and not Path("run").exists()


def test_git_missing_inside_the_sandbox_is_named_and_not_taken_for_a_bad_patch(tmp_path):
    (tmp_path / "bin").mkdir()
    for name in ("bash", "patch", "rm"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    with pytest.raises(
        MachineFault, match=r"git and patch must work inside the sandbox.* does not show \S*git"
    ):
        suite().settle((), Host(env={"PATH": str(tmp_path / "bin")}))


def test_an_environment_whose_python_is_gone_is_built_again():
    (task,) = suite().settle((), Bubblewrap()).tasks
    venv = task.layout.toolchain().readable[0]
    (venv / "bin/python").unlink()
    (venv / "bin/python").symlink_to("gone")
    with Bubblewrap().open(task.layout) as workspace:
        assert workspace.run("python -c 'import sys; print(sys.prefix)'").text == f"{venv}\n"


def test_grade_gives_each_patch_of_one_instance_its_own_verdict(cli):
    patches = {
        "right": (GOLD, "resolved"),
        "trimmed": (GOLD.rstrip("\n"), "resolved"),
        "other-context": (GOLD.replace(" def double(n):", " def double(n):  # later"), "resolved"),
        "with-tox": (GOLD + diff("tox.ini", "a\n", "b\n"), "resolved"),
        "wrong": (WRONG, "unresolved"),
        "regression": (diff("toy/core.py", CORE, FIXED.replace("n / 2", "n")), "unresolved"),
        "syntax": (diff("toy/core.py", CORE, "def (\n"), "no_results"),
        "half-applies": (GOLD + diff("README", "what\n", "ever\n"), "not_applied"),
        "=prose": ("I could not do it.", "not_applied"),
        "blank": ("", "empty"),
        "null": (None, "empty"),
    }
    file = jsonl("p.jsonl", [prediction(patch, name) for name, (patch, _) in patches.items()])
    status, out, err = grade(cli, file, rows=[instance(1), instance(2)])
    rows = table("out/episodes.csv")
    assert status == 0 and [row["verdict"] for row in rows] == [verdict for _, verdict in patches.values()]
    assert [row["success"] for row in rows] == ["1"] * 4 + ["0"] * 7 and rows[8]["model"] == "'=prose"
    assert (
        "right on swebench-release: 1 of 1 resolved" in out and "1 of 2 instances have no prediction" in err
    )
    assert "FAILED tests/test_core.py::test_double" in Path("out", rows[4]["log"]).read_text()


def test_grading_again_into_the_same_folder_reuses_no_verdict(cli):
    assert grade(cli, "gold")[0] == 0 and table("out/episodes.csv")[0]["success"] == "1"
    assert grade(cli, jsonl("p.jsonl", [prediction(WRONG, "gold")]))[0] == 0
    assert [row["success"] for row in table("out/episodes.csv")] == ["0"]


@pytest.mark.slow
def test_a_patch_that_hangs_the_tests_is_unresolved(cli):
    hangs = diff("toy/core.py", CORE, "import time\ntime.sleep(60)\n" + FIXED)
    suite().settle((), Bubblewrap())
    assert grade(cli, jsonl("p.jsonl", [prediction(hangs)]), "sandbox.check_timeout=5")[0] == 0
    assert [(row["success"], row["verdict"]) for row in table("out/episodes.csv")] == [("0", "timeout")]


def test_a_sandbox_fault_in_grading_is_an_error_and_no_score(cli, monkeypatch):
    suite().settle((), Bubblewrap())
    monkeypatch.setattr(Release, "test", lambda *_: (_ for _ in ()).throw(SandboxError("disk full")))
    status, out, _ = grade(cli, "gold")
    (row,) = table("out/episodes.csv")
    assert (status, row["success"], row["stop_reason"]) == (1, "", "error") and "1 ended in error" in out


@pytest.mark.parametrize(
    ("rows", "overrides", "message"),
    [
        ([], [], "has no predictions"),
        ([prediction(GOLD, number=7)], [], "has no instance 'toy__toy-7'"),
        ([prediction(GOLD), prediction(WRONG)], [], "line 2: a second prediction for toy__toy-1"),
        ([{"instance_id": "toy__toy-1", "patch": GOLD}], [], "line 1: model_patch: Field required"),
        (["text"], [], "line 1: a prediction is an object"),
        ([prediction(GOLD)], ["out=."], "holds other files"),
        ([prediction(GOLD)], ["sandbox=host,bubblewrap"], "one value for each setting"),
        ([prediction(GOLD)], ["tasks.recipes=none.yaml"], "tasks.recipes: there is no file"),
        ([prediction(GOLD)], ["tasks.prompt=Fix"], "needs the slot"),
    ],
)
def test_bad_input_to_grade_is_one_line(cli, rows, overrides, message):
    status, _, err = grade(cli, jsonl("p.jsonl", rows), *overrides)
    assert status == 2 and message in err and err.count("\n") == 1 and not Path("out").exists()


def test_grade_never_writes_into_a_run_folder(cli):
    solve(FIX, out="out")
    before = Path("out/episodes.csv").read_text()
    assert grade(cli, "gold")[0] == 2 and Path("out/episodes.csv").read_text() == before


@pytest.mark.slow
def test_local_data_opens_no_connection_and_no_import_changes_the_environment():
    Path(".env").write_text("FROM_DOTENV=1\n")
    Path("folder").mkdir()
    shutil.copy(jsonl("rows.jsonl", [instance()]), "folder/test.jsonl")
    program = """if True:
        import os, sys
        from context_trials.harness.sandboxes.bubblewrap import Bubblewrap
        from context_trials.tasks.swebench import SweBench

        def refuse(event, arguments):
            if event in ("socket.connect", "socket.getaddrinfo"):
                os._exit(3)

        sys.addaudithook(refuse)
        for path in ("rows.jsonl", "folder"):
            (task,) = SweBench(path=path, recipes="recipes.jsonl").settle((), Bubblewrap()).tasks
        assert "FROM_DOTENV" not in os.environ
        sys.modules["swebench.harness.utils"].load_dotenv()
        assert "FROM_DOTENV" in os.environ, "swebench would not have found the file"
    """
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | {"HF_HOME": str(Path.cwd() / "hf")}
    )
    assert done.returncode == 0
