"""SWE-bench in images, on the stand-in engine. No real engine and no official image is involved."""

import subprocess
from pathlib import Path

import pytest
from fake_engine import FakeEngine
from fake_server import Say
from scripted import Scripted, call, play, say, table
from test_sandboxes import needs_bubblewrap
from toy_bench import CORE, FIXED, GOLD, WRONG, diff, instance, jsonl, write_files

from context_trials import BadInput
from context_trials.harness.sandboxes.docker import Docker
from context_trials.tasks.rows import clean_row
from context_trials.tasks.swebench import SweBench
from context_trials.tasks.swebench.grader import Image
from context_trials.tasks.swebench.instances import Instance

pytestmark = [
    pytest.mark.slow,
    needs_bubblewrap,
    pytest.mark.skipif(
        not Path("/usr/bin/python3").exists(), reason="the stand-in image needs /usr/bin/python3"
    ),
]
SCRIPT = f"""\
#!/bin/bash
set -uxo pipefail
cd /testbed
git checkout HEAD tests/test_core.py
git apply -v - <<'END'
{instance()["test_patch"]}
END
: '>>>>> Start Test Output'
PYTHONPATH=/testbed python3 run.py tests/test_core.py
: '>>>>> End Test Output'
git checkout HEAD tests/test_core.py
"""
COLUMNS = {
    "image": "toy:1",
    "eval_script": SCRIPT,
    "log_parser": "parse_log_pytest",
    "eval_type": "pass_and_fail",
}


@pytest.fixture(autouse=True)
def engine(tmp_path, monkeypatch):
    write_files(testbed := tmp_path / "image/testbed")
    history = """git init -q; git config user.name a; git config user.email a@localhost; git add -A
    git commit -qm start; sed -i 's/n + 2/n * 2/' toy/core.py; git commit -qam later; git tag v2
    git reset -q --hard HEAD~; echo 'edited while the image was built' >> README"""
    subprocess.run(["bash", "-ec", history], cwd=testbed, check=True)
    tool = tmp_path / "image/opt/miniconda3/envs/testbed/bin/python"
    tool.parent.mkdir(parents=True)
    tool.symlink_to("/usr/bin/python3")
    (tmp_path / "plain").mkdir()
    monkeypatch.setenv("CONTEXT_TRIALS_CACHE", str(tmp_path / "cache"))
    with FakeEngine({"toy:1": tmp_path / "image", "python:3.11-slim": tmp_path / "plain"}) as running:
        running.serve(monkeypatch, tmp_path)
        yield running
        assert not running.containers, "a container was left behind"
        assert all(config["HostConfig"]["NetworkMode"] == "none" for config in running.created)


def test_an_episode_works_in_the_image_without_its_history_and_is_graded_in_a_fresh_one():
    look = call("bash", command="pwd; command -v python; git log --all --format=%s; git tag")
    fix = call("edit_file", path="/testbed/toy/core.py", old="n + 2", new="n * 2")
    model = Scripted([look, call("read_file", path="/testbed/toy/core.py"), fix, say()])
    played = play(model, SweBench(path=jsonl("rows.jsonl", [instance(**COLUMNS)])), sandbox=Docker())
    assert model.views[1].messages[-1].content == "/testbed\n/opt/miniconda3/envs/testbed/bin/python\nStart\n"
    wanted = {"suite": "swebench", "success": "1", "files_changed": "1", "retrieval_recall": "1"}
    assert wanted.items() <= played.row.items()


def test_patches_for_one_instance_are_graded_at_once_and_apart(cli, engine):
    patches = {
        "resolved": GOLD,
        "unresolved": WRONG,
        "not_applied": diff("toy/core.py", "what\n", "ever\n"),
        "no_results": diff("toy/core.py", CORE, "def (\n"),
    }
    rows = [
        {"instance_id": "toy__toy-1", "model_name_or_path": n, "model_patch": p} for n, p in patches.items()
    ]
    rows.append(rows[0] | {"model_name_or_path": "fuzzy", "model_patch": GOLD.replace("(n):", "(m):")})
    data = jsonl("rows.jsonl", [instance(**COLUMNS)])
    overrides = f"tasks.path={data}", "sandbox=docker", "out=out"
    assert cli("grade", jsonl("p.jsonl", rows), *overrides)[0] == 0
    assert [row["verdict"] for row in table("out/episodes.csv")] == [*patches, "resolved"]
    assert not Path("logs").exists()  # where swebench's own runner would keep verdicts


def test_tests_that_hang_leave_the_patch_unresolved():
    image = Image.of(Instance(**clean_row(instance(**COLUMNS, hints_text=None))))
    hangs = diff("toy/core.py", CORE, "import time\ntime.sleep(60)\n" + FIXED)
    assert image.test(hangs, Docker(check_timeout=1)).status == "timeout"


def test_a_missing_image_or_a_broken_script_is_an_error_and_no_score(cli):
    rows = [instance(1, **COLUMNS | {"image": "gone:1"}), instance(2, **COLUMNS | {"eval_script": "exit 1"})]
    assert (
        cli("grade", "gold", f"tasks.path={jsonl('rows.jsonl', rows)}", "sandbox=docker", "out=out")[0] == 1
    )
    assert [(row["success"], row["stop_reason"]) for row in table("out/episodes.csv")] == [("", "error")] * 2


def test_classic_rows_load_and_are_named_before_any_model_call(capsys):
    model = Scripted([say()])
    with pytest.raises(
        BadInput, match="toy__toy-1: the row has no image, eval_script, log_parser, eval_type"
    ):
        play(model, SweBench(path=jsonl("rows.jsonl", [instance()])), sandbox=Docker())
    assert not model.views
    rows = [instance(1), instance(2, **COLUMNS | {"log_parser": "typo"}), instance(3, **COLUMNS)]
    assert play(model, SweBench(path=jsonl("rows.jsonl", rows)), sandbox=Docker()).row["task"] == "toy__toy-3"
    assert "Left out toy__toy-2: swebench has no log parser 'typo'" in capsys.readouterr().err


def test_a_failed_reinstall_is_reported_beside_the_verdict(cli):
    error = "ERROR: No matching distribution found for setuptools>=40"
    harmless = "ERROR: pip dependency resolver found a conflict"
    rows = [
        instance(
            number,
            **COLUMNS | {"eval_script": SCRIPT.replace("cd /testbed", f"cd /testbed; echo '  {line}'")},
        )
        for number, line in enumerate((error, harmless), 1)
    ]
    _, _, said = cli("grade", "gold", f"tasks.path={jsonl('rows.jsonl', rows)}", "sandbox=docker", "out=out")
    graded = [(row["verdict"], row["install_error"]) for row in table("out/episodes.csv")]
    assert graded == [("resolved", error), ("resolved", "")]
    assert said.count("tasks.grading_network=true") == 1 and "context-trials images --remove" in said


def test_only_grading_gets_a_network_and_only_on_request(cli, server, engine):
    server.script = [Say(None, [("c", "bash", {"command": "sed -i 's/n + 2/n * 2/' toy/core.py"})]), Say()]
    words = "tasks=swebench", f"tasks.path={jsonl('rows.jsonl', [instance(**COLUMNS)])}", "sandbox=docker"
    assert cli("run", *server.overrides(), *words, "tasks.grading_network=true", "out=out")[0] == 0
    (online,) = [config for config in engine.created if config["HostConfig"]["NetworkMode"] != "none"]
    assert "/grading/eval.sh" in online["Entrypoint"][-1] and table("out/episodes.csv")[0]["success"] == "1"
    engine.created.remove(online)
