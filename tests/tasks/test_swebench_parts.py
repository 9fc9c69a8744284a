"""Loading and picking instances, taking a patch, and the retrieval measures."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from toy_bench import GOLD, diff, instance, jsonl, write_files

from context_trials import BadInput, Layout
from context_trials.harness.core.workspace import walk
from context_trials.harness.sandboxes.host import Host
from context_trials.tasks.retrieval import retrieval
from context_trials.tasks.swebench import SweBench, checkout, instances
from context_trials.tasks.swebench.checkout import touched, without
from context_trials.tasks.swebench.instances import read_predictions
from context_trials.tasks.swebench.recipes import load_recipes

ROWS = [instance(number, repo="toys/toy" if number % 2 else "Other/Lib") for number in range(20)]


def picked(**settings):
    tasks = SweBench(path=jsonl("rows.jsonl", ROWS), **settings).select(None)
    return [int(task.id.rpartition("-")[2]) for task in tasks]


def test_instances_are_picked_by_id_by_repository_or_in_a_seeded_order():
    assert picked(ids=("toy__toy-4", "toy__toy-3")) == [3, 4]
    assert picked(repos=("lib",)) == picked(repos=("other/lib",)) == list(range(0, 20, 2))
    order = picked(sample=5)
    assert sorted(order) == list(range(20)) != order
    assert order == picked(sample=9) != picked(sample=5, seed=1)
    assert picked(sample=5, repos=("toy",)) == [number for number in order if number % 2]


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (ROWS, {"ids": "typo"}, "tasks.ids: rows.jsonl has no instance 'typo'"),
        (ROWS, {"repos": ("typo",)}, "The repositories are: Other/Lib, toys/toy"),
        (ROWS, {"repos": ("lib",), "ids": "toy__toy-1"}, "no instance of rows.jsonl is selected"),
        (ROWS, {"path": "rows.csv"}, "use .jsonl, .json or .parquet"),
        (ROWS, {"path": "gone.jsonl"}, "there is no file gone.jsonl"),
        ([instance(), instance()], {}, "line 2: duplicate instance_id"),
        ([instance(), instance(2, patch=None)], {}, "line 2: patch: Field required"),
        ([instance(FAIL_TO_PASS="test_a")], {}, "line 1: fail_to_pass: not valid JSON"),
        ([instance(instance_id="../up")], {}, "line 1: instance_id"),
    ],
)
def test_bad_rows_and_choices_are_named(rows, settings, message):
    with pytest.raises(BadInput, match=message):
        SweBench(**{"path": jsonl("rows.jsonl", rows), **settings}).select(None)


def test_every_format_gives_the_same_instance():
    row = instance()
    lists = row | {key: json.loads(row[key]) for key in ("FAIL_TO_PASS", "PASS_TO_PASS")}
    Path("list.json").write_text(json.dumps([lists], indent=2).replace('"1.10"', "1.10"))
    pd.DataFrame([lists]).to_parquet("rows.parquet")
    (wanted,), _ = instances.load_instances(jsonl("rows.jsonl", [row]), "test", None)
    assert (wanted.version, wanted.fail_to_pass) == ("1.10", ("tests/test_core.py::test_double",))
    for path in ("list.json", "rows.parquet"):
        assert instances.load_instances(path, "test", None) == ([wanted], None)


def test_a_hub_dataset_is_loaded_at_the_commit_that_is_recorded(monkeypatch):
    import datasets
    import huggingface_hub

    asked, commit = [], "c" * 40
    info = SimpleNamespace(sha=commit)
    monkeypatch.setattr(
        huggingface_hub.HfApi, "dataset_info", lambda _, path, revision: asked.append(revision) or info
    )
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, split, revision: asked.append(revision) or ROWS)
    assert instances.load_instances("some/dataset", "test", "v2")[1] == commit
    assert instances.load_instances("some/dataset", "test", "d" * 40)[1] == "d" * 40
    assert asked == ["v2", commit, "d" * 40]


def test_predictions_are_read_as_lines_a_list_or_a_mapping():
    patch = diff("a", "old\n\n", "new\n\n")  # it ends in a blank line of context
    row = {"instance_id": "a-1", "model_name_or_path": "m", "model_patch": patch}
    Path("list.json").write_text(json.dumps([row | {"cost": 1}], indent=2))
    Path("mapping.json").write_text(json.dumps({"a-1": row}))
    for name in (jsonl("lines.jsonl", [row]), "list.json", "mapping.json"):
        assert [vars(one) for one in read_predictions(Path(name))] == [row]


def test_our_recipes_agree_with_the_measured_releases(public_data):
    rows, _ = instances.load_instances(str(public_data / "swebench/instances.jsonl"), "test", None)
    recipes = load_recipes(None)
    recipes = {row.instance_id: recipes[row.repo, row.version] for row in rows}
    facts = [json.loads(line) for line in (public_data / "swebench/releases.jsonl").read_text().splitlines()]
    assert len(facts) == 27
    for fact in facts:
        recipe = recipes[fact["instance_id"]]
        checked = [(one["python"], tuple(one["requirements"])) for one in (fact, *fact["also_validated"])]
        assert recipe.sha256 == fact["sha256"] and (recipe.python, recipe.requirements) in checked


def test_the_files_of_a_patch():
    moved = (
        "diff --git a/old name b/new name\nsimilarity index 100%\nrename from old name\nrename to new name\n"
    )
    plain = "--- /dev/null\n+++ b/made.py\t2020-01-01\n@@ -0,0 +1 @@\n+x\n"
    assert touched(GOLD + moved + plain) == ["toy/core.py", "old name", "new name", "made.py"]
    tox = diff("tox.ini", "a\n", "b\n")
    assert without(tox + GOLD, ["tox.ini"]) == GOLD and without(tox + plain, ["tox.ini"]) == tox + plain


@pytest.fixture
def start(tmp_path):
    write_files(folder := tmp_path / "start")
    (folder / "latin.txt").write_bytes(b"caf\xe9\nold\n")
    (folder / "dos.txt").write_bytes(b"a\r\nb\r\n")
    (folder / ".gitattributes").write_text("* text=auto\n*.py -diff\n")
    checkout.freeze(folder)
    return folder


def shell(script, folder):
    return subprocess.run(
        ["bash", "-ec", script], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def contents(folder):
    return {
        str(file.relative_to(folder)): file.readlink()
        if file.is_symlink()
        else (file.read_bytes(), os.access(file, os.X_OK))
        for file in walk(folder)
    }


@pytest.mark.parametrize(
    "work",
    [
        r"""echo 1 >> toy/core.py; git rm -q README; git commit -qam one; git checkout -qb side
        echo new > 'né w.py'; git add -A; printf '\0\1\xff' > blob; chmod +x run.py; touch empty
        printf 'caf\xe9\nnew\n' > latin.txt; printf 'a\r\nc\r\n' > dos.txt; ln -s toy/core.py link""",
        "rm -rf .git; printf 'no line break' >> toy/core.py; mv toy/other.py toy/moved.py",
        "rm README; mkdir README; echo a > README/a; rm -r tests; echo b > tests",
        "mv toy lib; ln -s lib toy",
        "cp -p toy/other.py ../then; echo 'x = 2' > toy/other.py; touch -r ../then toy/other.py",
    ],
)
def test_the_patch_makes_a_clean_copy_equal_to_the_workspace(start, tmp_path, work):
    workspace, clean = (shutil.copytree(start, tmp_path / name) for name in ("workspace", "clean"))
    shell(work, workspace)
    patch = json.loads(json.dumps(checkout.capture(start, workspace)))
    (tmp_path / "patch").write_bytes(patch.encode())
    shell("git apply ../patch", clean)
    assert contents(clean) == contents(workspace) != contents(start)
    assert "toy/core.py" not in touched(patch) or "--- a/toy/core.py" in patch


def test_litter_is_no_part_of_the_patch_and_the_agents_git_settings_are_not_obeyed(
    start, tmp_path, monkeypatch
):
    monkeypatch.setattr(checkout, "MAX_NEW_FILE_BYTES", 100)
    workspace = shutil.copytree(start, tmp_path / "workspace")
    work = """mkdir toy/__pycache__ .pytest_cache; touch toy/__pycache__/a.pyc .pytest_cache/b; seq 99 > dump
    mkfifo pipe; git init -q trial; touch trial/a; echo 1 >> toy/core.py; git config diff.noprefix true"""
    shell(work, workspace)
    assert touched(checkout.capture(start, workspace)) == ["toy/core.py"]
    assert checkout.capture(start, shutil.copytree(start, tmp_path / "untouched")) == ""


def test_a_snapshot_keeps_no_later_commit_tag_or_reflog(tmp_path):
    write_files(repo := tmp_path / "repo")
    history = """git init -q; git config user.name a; git config user.email a@localhost
    printf 'build/\nREADME\n' > .gitignore; git add -Af; git commit -qm start
    echo the-fix > toy/core.py; git commit -qam later; git tag v2; git reset -q --hard HEAD~
    mkdir build; touch build/lib.so; echo edited >> run.py"""
    shell(history, repo)
    checkout.freeze(repo)
    assert shell("git rev-list --all --reflog --count; git tag; git status --short", repo) == "1\n"
    assert "the-fix" not in shell("git cat-file --batch-all-objects --batch | tr -cd '[:print:]'", repo)
    workspace = shutil.copytree(repo, tmp_path / "workspace")
    shell("echo 1 >> build/lib.so; echo 1 >> README", workspace)
    assert touched(checkout.capture(repo, workspace)) == ["README"]


def bash(command):
    return "bash", {"command": command}


@pytest.mark.parametrize(
    ("actions", "measures"),
    [
        ([], (0, None, 0)),
        (
            [("read_file", {"path": p}) for p in ("/workspace/toy/core.py", "./toy/core.py", "README")],
            (2, 0.5, 0.5),
        ),
        (
            [("read_file", {"path": p}) for p in ("toy", "mine.py", "../start/README", "x" * 300, "\0")],
            (0, None, 0),
        ),
        ([("search", {"pattern": "x"}), ("search", {"pattern": "x", "path": "toy/other.py"})], (1, 1, 0.5)),
        (
            [bash("cd toy && sed -n '1,9p' core.py | head -3; nl -ba \"other.py\"\ncat ../README")],
            (3, 2 / 3, 1),
        ),
        ([bash("# let's look\ngrep -n 'a|b' \\\n toy/core.py 2>/dev/null || tail run.py")], (2, 0.5, 0.5)),
        ([bash("cat > toy/core.py <<'END'\ncat README # it's text\nEND\ncat run.py")], (1, 0, 0)),
        ([bash("sed -i s/a/b/ toy/core.py; python toy/other.py; grep -r x toy; cat 'open")], (0, None, 0)),
    ],
)
def test_retrieval_counts_the_starting_files_that_were_shown(tmp_path, actions, measures):
    write_files(tmp_path / "start")
    gold = GOLD + diff("toy/other.py", "x = 1\n", "") + diff("toy/new.py", "", "y = 1\n")
    with Host().open(Layout()) as workspace:
        assert (
            tuple(retrieval(actions, workspace, tmp_path / "start", touched(gold)).values())[:3] == measures
        )
