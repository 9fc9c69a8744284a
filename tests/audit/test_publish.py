"""What gets onto the leaderboard, and what never does."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from fake_server import Fail
from scripted import table
from studies import study

from context_trials.harness.audit import publish
from context_trials.harness.report import group_sections

TESTS = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def one_figure_only(monkeypatch):
    """Drawing is most of the time that publishing takes."""
    charts = group_sections.outcome_charts
    monkeypatch.setattr(group_sections, "outcome_charts", lambda group: list(charts(group))[:1])
    monkeypatch.setattr(group_sections, "context_charts", lambda group: [])


@pytest.fixture
def run(cli, server):
    def run(out, *more):
        return cli("run", *server.overrides(), "tasks=repo", "tasks.count=2", f"out={out}", *more)[0]

    return run


def modes(folder):
    return {path.stat().st_mode for path in (Path(folder), *Path(folder).rglob("*"))}


def board():
    return [(row["study"], row["arm"], row["tasks"]) for row in table("results/leaderboard.csv")]


@pytest.mark.slow
def test_a_study_is_copied_listed_extended_and_checked(cli, run):
    run("mine")
    assert cli("publish", "mine")[0] == 0
    assert Path("results/mine/report/figures/success.png").exists()
    assert not Path("results/mine/.lock").exists()
    Path("usual").mkdir()
    Path("usual/file").touch()
    assert modes("results") == modes("usual") and Path("mine").stat().st_mode & 0o777 == 0o700
    run("results/other", "strategy=symbols")
    assert cli("publish", "results/other")[0] == 0
    run("mine", "tasks.count=3")
    assert cli("publish", "mine")[0] == 0
    assert board() == [("mine", "none", "3"), ("other", "symbols", "2")]
    assert cli("publish")[0] == 0

    status, said, _ = cli("publish", "mine", "--name", "again")
    assert status == 1 and "already published, in mine" in said
    status, _, said = cli("publish", "results/other", "--name", "mine")
    assert status == 2 and "--name: this would overwrite" in said
    file = Path("results/leaderboard.csv")
    file.write_text(file.read_text().replace(",3,3,0,0,", ",3,3,0,1,"))
    status, said, _ = cli("publish")
    assert status == 1 and "success is '1'" in said


def test_a_later_state_leaves_nothing_stale_and_keeps_the_authors_files(cli, run):
    def files(folder):
        return {str(file.relative_to(folder)) for file in Path(folder).rglob("*") if file.name != ".lock"}

    run("mine", "strategy=none,symbols")
    unsealed = Path("mine/journals", "0" * 20 + ".jsonl")  # as when a launch is stopped inside a task
    unsealed.touch()
    assert cli("publish", "mine")[0] == 0
    Path("results/mine/report/notes.csv").write_text("mine")
    unsealed.unlink()
    assert cli("publish", "mine")[0] == 0
    assert files("results/mine") == files("mine") | {"report/notes.csv"}


def test_the_git_command_that_it_prints_adds_the_whole_study_but_its_lock(cli, run):
    def git(*words):
        return subprocess.check_output(["git", *words], text=True).splitlines()

    git("init", "--quiet")
    shutil.copy(TESTS.parent / ".gitignore", ".")
    run("results/mine")
    git(*shlex.split(cli("publish", "results/mine")[1].partition("Then: git ")[2]))
    files = {str(file) for file in Path("results").rglob("*") if file.is_file() and file.name != ".lock"}
    assert set(git("ls-files")) == files and "results/leaderboard.csv" in files


def test_a_study_keeps_its_rows_and_its_report_and_may_not_shrink(cli, run):
    run("results/a", "strategy=none,symbols")
    cli("report", "results/a", "--margin", "3")
    assert cli("publish", "results/a")[0] == 0
    assert '"margin": 3' in Path("results/a/report/report.json").read_text()
    run("results/a", "strategy=none,symbols", "tasks.ids=repo-2")
    status, said, _ = cli("publish", "results/a")
    assert status == 1 and "published with 2 episodes, and now has 1" in said
    for name, other in (("b", "preload"), ("c", "sliding")):  # a baseline in common is no duplicate
        run(name, f"strategy=none,{other}")
        assert cli("publish", name)[0] == 0
    assert [(name, tasks) for name, _, tasks in board()] == [(name, "2") for name in "aabbcc"]


def test_a_leaderboard_saved_by_a_spreadsheet_keeps_its_rows_and_an_added_column_is_not_lost(cli, run):
    run("a")
    run("b", "strategy=symbols")
    cli("publish", "a")
    file = Path("results/leaderboard.csv")
    header, row = file.read_text().splitlines()
    file.write_text(noted := f"{header},Remarks\n{row},checked\n")
    status, _, said = cli("publish", "b")
    assert status == 2 and "'remarks' would be lost" in said and file.read_text() == noted
    file.write_text(f"Our results\n{header.upper()}\n\n{row}\n".replace(",", ";"))
    assert cli("publish", "b")[0] == 0 and cli("publish")[0] == 0
    assert board() == [("a", "none", "2"), ("b", "symbols", "2")]


def refused(cli, message):
    status, said, _ = cli("publish", "mine")
    return status == 1 and message in said and not Path("results").exists()


def test_a_scripted_model_is_refused(cli):
    study("mine", ["none"])
    assert refused(cli, "may be scripted")


def test_a_seed_that_was_tuned_on_is_refused(cli, run):
    run("mine", "tasks.seed=102")
    assert refused(cli, "tuned with tasks.seed=102")


def test_a_run_that_holds_any_benchmarks_canary_is_refused(cli, server):
    Path("tasks.jsonl").write_text(
        '{"id": "a", "prompt": "made-up-canary GUID 00000000-0000", "expect": "b"}'
    )
    assert (
        cli("run", *server.overrides(), "tasks=file", "tasks.path=tasks.jsonl", "sandbox=host", "out=mine")[0]
        == 0
    )
    assert refused(cli, "holds a benchmark's canary")


def test_an_unfinished_run_is_refused(cli, run, server):
    server.script = [Fail(400), *server.script]
    assert run("mine") == 1 and refused(cli, "1 of 2 episodes are unfinished")


def test_a_changed_table_and_a_large_run_are_refused(cli, run, monkeypatch):
    run("mine")
    file = Path("mine/leaderboard.csv")
    file.write_text(file.read_text().replace(",2,2,0,0,", ",2,2,0,1,"))
    assert refused(cli, "success is '1'")
    monkeypatch.setattr(publish, "MAX_BYTES", 1000)
    assert refused(cli, "a study may take")


@pytest.mark.parametrize("name", ["../out", "scratch", ".hidden", "a/b"])
def test_a_name_stays_inside_the_results(cli, run, name):
    run("mine")
    assert cli("publish", "mine", "--name", name)[0] == 2 and not Path("results").exists()
