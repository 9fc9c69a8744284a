"""What a task's `repo` hands to the agent, and what it keeps back."""

import hashlib
import io
import json
import subprocess
import tarfile
from pathlib import Path

import pytest
from fake_server import Say

from context_trials import BadInput, Layout, Step, Task, compare
from context_trials.harness.core.files.folder import Folder
from context_trials.harness.sandboxes.host import Host
from context_trials.tasks.file import TaskFile

PROJECT = {".gitignore": ".env\nbuild/\n", ".env": "KEY=hunter2", "build/a.o": "", "app/a.py": "a"}


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def git(folder, *words):
    subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)


def task_file(path="p/t.json", **keys):
    write(".", {path: json.dumps({"prompt": "?", "expect": "4711", "repo": ".", "tools": ["search"]} | keys)})
    return TaskFile(path=Path(path))


def files(path):
    return list(Folder.at(Path(path)).files)


@pytest.mark.parametrize("repository", [True, False])
def test_the_task_file_and_ignored_files_reach_no_workspace_hash_or_archive(repository, capsys):
    write("p", PROJECT)
    if repository:
        git("p", "init")
    (task,) = task_file().select(None)
    assert capsys.readouterr().err == (
        f"The agent can read {Path('p').resolve()} (files: 2). "
        "Left out as ignored by git: .env, build. Left out as the task file: t.json.\n"
    )
    with Host().open(task.layout) as workspace:
        assert workspace.run("find . | LC_ALL=C sort").text.split() == [
            ".",
            "./.gitignore",
            "./app",
            "./app/a.py",
        ]
    task.layout.repo.pack(archive := io.BytesIO())
    with tarfile.open(fileobj=io.BytesIO(archive.getvalue())) as tar:
        assert tar.getnames() == [".", ".gitignore", "app/a.py"]
    write("p", {".env": "KEY=other"})
    assert task_file(expect="80").select(None)[0].layout.repo.content == task.layout.repo.content


def test_ignored_files_come_when_asked_for_but_the_task_file_never_does():
    write("p", PROJECT)
    Path("p/alias").symlink_to("t.json")
    (task,) = task_file(include_ignored=True).select(None)
    assert set(task.layout.repo.files) == set(PROJECT)


def test_a_folder_with_nothing_left_out_keeps_its_released_hash_and_its_empty_folders():
    write("p", {"a/b": "1", "a.txt": "2", "run.json": '{"mine": 1}'})
    Path("p/link").symlink_to("a.txt")
    Path("p/empty/too").mkdir(parents=True)
    git("p", "init")
    layout = Layout(repo=Folder.at(Path("p")))
    assert Task("t", (Step("?"),), layout).hash == "11cb4abe979d8d09f1e2"
    assert layout.repo.files["a/b"] == hashlib.sha256(b"1").hexdigest()
    with Host().open(layout) as workspace:
        assert (workspace.root / "empty/too").is_dir() and (workspace.root / "link").is_symlink()


def test_the_rules_of_the_enclosing_repository_apply_and_tracked_files_stay():
    write("p", {".gitignore": "*.log\n", "app/a.log": "", "app/kept.log": "", "app/mine": "", "app/a.py": ""})
    git("p", "init")
    git("p", "add", "-f", "app/kept.log")
    write("p", {".git/info/exclude": "mine\n"})
    assert files("p/app") == ["a.py", "kept.log"]


@pytest.mark.parametrize("rule", ["data/", "*", "/data/one"])
def test_a_folder_that_is_itself_ignored_goes_by_its_own_rules(rule):
    write("p", {".gitignore": rule})
    write("p/data/one", PROJECT)
    git("p", "init")
    assert files("p/data/one") == [".gitignore", "app/a.py"]


def test_a_repository_inside_the_folder_goes_by_its_own_rules():
    write("p/inner", PROJECT)
    git("p", "init")
    git("p/inner", "init")
    assert files("p") == ["inner/.gitignore", "inner/app/a.py"]


def test_a_repositorys_config_runs_nothing(tmp_path):
    write("p", PROJECT)
    git("p", "init")
    git("p", "add", "app")
    git("p", "config", "core.fsmonitor", f"touch {tmp_path}/ran; false")
    assert files("p") == [".gitignore", "app/a.py"] and files("p/app") == ["a.py"]
    assert not Path("ran").exists()
    git("p", "ls-files", "--others")
    assert Path("ran").exists()  # as plain git would have


def test_without_git_only_a_folder_with_rules_is_refused(monkeypatch):
    write("p", PROJECT)
    monkeypatch.setenv("PATH", "")
    assert files("p/app") == ["a.py"]
    with pytest.raises(BadInput, match=r"git is missing.*include_ignored: true"):
        files("p")


@pytest.mark.slow
def test_a_run_inside_the_repo_is_not_seen_and_resumes_with_no_call(cli, server):
    write("p", {"a.txt": "a"})
    task_file(tools=["bash"])
    server.script = [Say(None, [("c", "bash", {"command": "find ."})]), Say("4711")]
    words = *server.overrides(), "tasks=file", "tasks.path=p/t.json", "sandbox=host", "out=p/results/new/run"
    assert cli("run", *words)[0] == 0
    assert server.requests[1]["messages"][-1]["content"].split() == [".", "./a.txt"]
    compare("p/results/new/run").write("p/results/report")
    status, _, said = cli("run", *words)
    assert status == 0 and len(server.requests) == 2
    assert "Left out as our own output: results/new/run, results/report/" in said
    assert Folder.at(Path("p")).empty_folders == ()


def test_a_dry_run_names_a_folder_outside_the_task_files_own(cli, server):
    write("home/notes", {"diary": "private"})
    task_file("down/loads/t.json", repo="../../home/notes")
    status, _, said = cli(
        "run", *server.overrides(), "tasks=file", "tasks.path=down/loads/t.json", "dry_run=true"
    )
    assert status == 0 and not server.requests
    assert f"The agent can read {Path('home/notes').resolve()} (files: 1)." in said
