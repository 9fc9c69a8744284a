"""The same command pays for nothing again, whatever has moved by itself between two launches."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from coding import SOURCE, TESTS, commit, git, make_shop, sandbox_with_pytest
from fake_server import Say
from outside_agents import tiny_agent
from scripted import Scripted, play, say, table

import context_trials as ct
from context_trials.harness.core.files.folder import Folder
from context_trials.harness.models import provider
from context_trials.harness.study import identity
from context_trials.tasks.coding import bugs
from context_trials.tasks.coding.bugs import Bugs

pytestmark = pytest.mark.usefixtures("module_cache")
SHOP = Path("shop")
COMMITS = "tasks=commits", "tasks.repo=shop", "tasks.test=bash {tests}", "tasks.steps=2"
FILE = "tasks=file", "tasks.path=t.json"


@pytest.fixture
def run(cli, server):
    """Gives the calls that a launch made, and the rows that the tables then have."""
    server.script = lambda _: Say("Done")

    def run(*words, status=0):
        before = len(server.requests)
        got, out, err = cli("run", *server.overrides(), "sandbox=host", "out=run", *words)
        assert got == status, err
        rows = table("run/episodes.csv")
        return SimpleNamespace(calls=len(server.requests) - before, said=out + err, rows=rows)

    return run


def add_feature(name="three"):
    files = {f"{name}.sh": f"echo {name}\n", f"tests/test_{name}.sh": f"bash {name}.sh\n"}
    return commit(SHOP, f"Add {name}", files)


def write_task(**keys):
    Path("t.json").write_text(json.dumps({"prompt": "Go.", "expect": "Done", **keys}))


def as_released():
    """Release 0.2.0 recorded only `selection`, and HEAD for no commit."""
    manifest = json.loads(Path("run/run.json").read_text())
    for config in (study["config"] for study in manifest["cells"]):
        config.pop("pins", None)
        del config["first_modes"]
        if "selection" in config:
            del config["selection"]["settings"]
            config["tasks"]["commit"] = config["tasks"]["commit"] or "HEAD"
    Path("run/run.json").write_text(json.dumps(manifest | {"format": 3}))


@pytest.mark.parametrize("released", [False, True])
def test_a_folder_stays_on_its_commit_until_another_is_named(run, released):
    make_shop()
    began, first = git(SHOP, "rev-parse", "HEAD"), run(*COMMITS)
    assert first.calls == 2 and "stays on" not in first.said
    if released:
        as_released()
    newest = add_feature()
    dry = run(*COMMITS, "dry_run=true")
    assert "0 episodes to run" in dry.said and f"stays on commit {began[:12]} of shop" in dry.said
    again = run(*COMMITS)
    assert (again.calls, again.rows) == (0, first.rows)
    assert again.said.count(f"set tasks.commit={newest[:12]}") == 1

    moved = run(*COMMITS, "tasks.commit=HEAD")
    assert moved.calls == 2 and moved.rows[0]["task"] != first.rows[0]["task"]
    add_feature("four")
    assert run(*COMMITS, "tasks.commit=HEAD").calls == 0
    back = run(*COMMITS)
    assert (back.calls, back.rows) == (0, first.rows)


def test_a_branch_name_a_switch_and_an_edit_change_nothing(run):
    make_shop()
    git(SHOP, "checkout", "-b", "work")
    first = run(*COMMITS, "tasks.commit=work")
    add_feature()
    git(SHOP, "checkout", "HEAD~3")
    git(SHOP, "branch", "-D", "work")
    Path("shop/README.md").write_text("Edited")
    again = run(*COMMITS, "tasks.commit=work")
    assert (again.calls, again.rows) == (0, first.rows)


def test_a_commit_that_is_gone_is_refused_and_nothing_is_lost(run):
    make_shop()
    began, first = git(SHOP, "rev-parse", "HEAD"), run(*COMMITS)
    shutil.rmtree("shop/.git")
    add_feature()
    refused = run(*COMMITS, status=2)
    assert f"began with commit {began}" in refused.said and (refused.calls, refused.rows) == (0, first.rows)


@pytest.mark.parametrize("released", [False, True])
def test_a_file_that_has_become_private_is_neither_sent_nor_paid_for(run, released):
    make_shop(**{"prod.key": "SECRET"})
    first = run(*COMMITS)
    if released:
        as_released()
    commit(SHOP, "Forget", {"prod.key": None, ".gitignore": "*.key"})
    refused = run(*COMMITS, status=2)
    assert "now give other tasks" in refused.said and (refused.calls, refused.rows) == (0, first.rows)


def test_python_stays_on_the_commit_too():
    make_shop()
    model = Scripted(lambda _: say())
    options = {"tasks.repo": "shop", "tasks.test": "bash {tests}", "tasks.steps": 2, "sandbox": "host"}
    for name in ("three", "four"):
        ct.run("full", "commits", model, out="run", progress=False, **options)
        add_feature(name)
    assert len(model.views) == 2


def test_a_task_files_branch_stays_and_an_older_folder_that_cannot_know_it_is_refused(run):
    make_shop()
    write_task(repo="shop", commit="HEAD", check="test ! -e three.sh")
    first = run(*FILE)
    add_feature()
    again = run(*FILE)
    assert (again.calls, again.rows) == (0, first.rows) and "stays on commit" in again.said
    as_released()
    assert "name the commit it began with" in run(*FILE, status=2).said


@pytest.mark.slow
@pytest.mark.needs("bwrap")
def test_bugs_stay_on_the_files_of_a_folder_outside_git(capsys):
    Path("calc").mkdir()
    Path("calc/test_calc.py").write_text(TESTS)
    model, rows = Scripted(lambda _: say()), []
    for source in (SOURCE, f"# An edit\n{SOURCE}"):
        Path("calc/calc.py").write_text(source)
        rows += play(model, Bugs(repo=Path("calc"), steps=1, count=1), sandbox=sandbox_with_pytest()).rows
    assert len(model.views) == 1 and rows[0] == rows[1] and "stays on the files" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.needs("bwrap")
def test_a_package_that_now_gives_other_bugs_is_refused(monkeypatch):
    def launch(source):
        commit(Path("calc"), "Release", {"calc.py": source, "test_calc.py": TESTS})
        package = bugs.Package("calc", Folder.at(Path("calc")), ())
        monkeypatch.setattr(bugs, "fetch_package", lambda _: package)
        play(model, Bugs(package="calc==1", steps=1, count=1), sandbox=sandbox_with_pytest())

    model = Scripted(lambda _: say())
    launch(SOURCE)
    with pytest.raises(ct.BadInput, match="now give other tasks"):
        launch(f"# Another upload\n{SOURCE}")
    assert len(model.views) == 1


def test_a_hub_dataset_stays_on_its_commit(run, monkeypatch):
    datasets, hub = pytest.importorskip("datasets"), pytest.importorskip("huggingface_hub")
    latest = SimpleNamespace(sha="a" * 40)

    def load(*_, split, revision):
        return datasets.Dataset.from_list([{"prompt": f"Say {revision or latest.sha}", "expect": "Done"}])

    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(hub.HfApi, "dataset_info", lambda *_, revision: latest)
    monkeypatch.setattr(datasets, "load_dataset", load)
    words = "tasks=hub", "tasks.path=some/set"
    assert run(*words).calls == 1
    latest.sha = "b" * 40
    again = run(*words)
    assert again.calls == 0 and "stays on commit aaaaaaaaaaaa of some/set" in again.said
    assert run(*words, "tasks.revision=main").calls == 1


@pytest.fixture
def entry(monkeypatch):
    """What litellm's table lists for every model."""
    entry = {"max_input_tokens": 9000, "input_cost_per_token": 1e-6, "output_cost_per_token": 1e-6}
    monkeypatch.setattr(provider, "table_entry", lambda _: entry)
    return entry


@pytest.mark.parametrize("more", [(), ("episode_budget_usd=1",), ("strategy.model=openai/small",)])
def test_a_new_price_table_costs_nothing(run, entry, more):
    write_task()
    strategy = "strategy=compact" if "strategy.model" in str(more) else "strategy=full"
    words = *FILE, strategy, *more, "model.context_limit=null", "share_prefix=false"
    (before,) = run(*words).rows
    entry.update(max_input_tokens=20_000, input_cost_per_token=2e-6, output_cost_per_token=2e-6)
    again = run(*words)
    assert again.calls == 0 and "keeps the context limit of 9,000" in again.said
    factor = 1 if "episode_budget_usd=1" in more else 2
    assert float(again.rows[0]["cost_usd"]) == pytest.approx(factor * float(before["cost_usd"]))


@pytest.mark.slow
@pytest.mark.needs("bwrap")
def test_an_agent_that_updated_itself_is_refused(run, tmp_path):
    write_task()
    Path("about").mkdir()
    version = f"agent.version_command=cat {tmp_path}/about/version", f"agent.readable=[{tmp_path}/about]"
    words = *FILE, *tiny_agent(*version), "sandbox=bubblewrap"
    launches = []
    for number, status in (("1.0", 0), ("1.1", 2), ("1.0", 0)):
        Path("about/version").write_text(number)
        launches.append(run(*words, status=status))
    assert [one.calls for one in launches] == [1, 0, 0] and "began with '1.0'" in launches[1].said


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("script", ["./check.sh", "./run.sh", "{}/outside/check.sh"])
def test_a_script_that_is_made_executable_is_graded_again(run, tmp_path, monkeypatch, script, released):
    script = script.format(tmp_path)
    for folder in ("repo", "outside"):
        Path(folder).mkdir()
    (file := Path("repo", script)).write_text("#!/bin/sh\n")
    write_task(repo="repo", check=script)
    assert run(*FILE).rows[0]["success"] == "0"
    if released:
        as_released()
        monkeypatch.setattr(identity, "GRADING_VERSION", 0)  # format 3 had other keys for its grades
    for mode, success in ((0o755, "1"), (0o755, "1"), (0o644, "0")):
        file.chmod(mode)
        again = run(*FILE)
        assert (again.calls, again.rows[0]["success"]) == (0, success)


@pytest.mark.parametrize("check", ["test -d logs", "test -L a", "test $(readlink b) = two"])
def test_an_empty_folder_or_a_link_is_a_change(run, check):
    Path("repo").mkdir()
    Path("repo/a").write_text("one")
    Path("repo/b").symlink_to("one")
    write_task(repo="repo", check=check)
    assert run(*FILE).rows[0]["success"] == "0"
    if "logs" in check:
        Path("repo/logs").mkdir()
    else:
        name, target = ("a", "one") if "-L" in check else ("b", "two")
        Path("repo", name).unlink()
        Path("repo", name).symlink_to(target)
    again = run(*FILE)
    assert (again.calls, again.rows[0]["success"]) == (0, "1") and "played again: 1 episodes" in again.said


def test_an_unchanged_task_of_an_older_folder_stays_current(run):
    Path("repo/empty").mkdir(parents=True)
    Path("repo/check.sh").write_text("#!/bin/sh\n")
    Path("repo/check.sh").chmod(0o755)
    write_task(repo="repo", check="./check.sh")
    run(*FILE)
    as_released()
    assert "0 episodes to run" in run(*FILE, "dry_run=true").said


def test_check_does_not_trust_its_cache_after_a_chmod(cli):
    Path("repo").mkdir()
    Path("repo/check.sh").write_text("#!/bin/sh\ntest -e done")
    write_task(repo="repo", check="./check.sh", solution="touch done")
    for mode, status in ((0o755, 0), (0o644, 1)):
        Path("repo/check.sh").chmod(mode)
        assert cli("check", *FILE, "sandbox=host")[0] == status
