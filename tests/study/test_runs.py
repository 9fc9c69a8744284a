"""Resuming, extending and sharing: what is paid for, and what the tables then show."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from fake_server import Fail, Say
from scripted import Scripted, call, filler, play, reader, say, table, task

from context_trials import Layout, Prune, Sliding
from context_trials.harness.core.pricing import Prices, Rates
from context_trials.harness.store.folder import RunFolder
from context_trials.harness.store.schema import Launch

READS = task(*(f"Read a {n}" for n in range(6)), files={"a": filler(200)})


@pytest.fixture
def run(cli, server):
    def run(*more, prompts=("one", "two")):
        rows = (
            {"id": f"t{n}", "prompt": text, "expect": "OK", "tools": []} for n, text in enumerate(prompts)
        )
        Path("tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
        server.requests.clear()
        settings = ["tasks=file", "tasks.path=tasks.jsonl", "out=run", "concurrency=1", "model.retries=0"]
        return cli("run", *server.overrides(), *settings, *more)

    return run


def asked(server):
    return [request["messages"][-1]["content"] for request in server.requests]


def column(name, file="episodes"):
    return [row[name] for row in table(f"run/{file}.csv")]


def test_only_the_504_and_the_torn_record_are_redone(run, server):
    prompts = ("right", "wrong", "gateway", "torn")
    server.script = [Say(), Say("No"), Fail(504), Say()]
    assert run(prompts=prompts)[0] == 1
    assert column("success") == ["1", "0", "", "1"]
    # A crash in the middle of the last episode: its record is half there, and its reply never was.
    records = Path("run/episodes.jsonl")
    records.write_bytes(records.read_bytes()[:-100])
    RunFolder("run").journal_file(RunFolder("run").manifest.studies[0].unit_key("t3", 0)).sealed.unlink()
    status, _, err = run(prompts=prompts)
    assert (status, asked(server), column("success")) == (0, ["torn", "gateway"], ["1", "0", "1", "1"])
    assert "torn record" in err


def test_a_torn_episode_whose_replies_were_journalled_costs_nothing(run, server):
    run()
    before = Path("run/episodes.csv").read_text()
    Path("run/episodes.jsonl").write_bytes(Path("run/episodes.jsonl").read_bytes()[:-100])
    assert (run()[0], server.requests, Path("run/episodes.csv").read_text()) == (0, [], before)


def test_a_larger_command_extends_the_run_and_pays_only_for_what_is_new(run, server):
    run()
    run("trials=2", prompts=("one", "two", "three"))
    assert sorted(asked(server)) == ["one", "three", "three", "two"]
    assert (len(column("task")), column("tasks", "leaderboard")) == (6, ["3"])


def test_a_changed_task_is_run_again_and_its_old_episode_leaves_the_tables(run, server):
    run()
    server.script = [Say("No")]
    run(prompts=("one", "two, reworded"))
    assert (asked(server), column("success")) == (["two, reworded"], ["1", "0"])


@pytest.mark.parametrize("change", ["system_prompt=Other.", "model.temperature=0.5", "seed=1"])
def test_a_changed_setting_makes_every_episode_stale(run, server, change):
    run()
    server.script = [Say("No")]
    run(change)
    assert column("success") == ["0", "0"]


def test_an_old_window_is_never_passed_off_as_the_new_one():
    assert play(Scripted(reader), READS, (), 4000).row["stop_reason"] == "done"
    model = Scripted(reader)
    row = play(model, READS, (), 800).row
    assert (row["window"], row["stop_reason"], model.views) == ("800", "overflow", [])


@pytest.mark.slow
def test_editing_a_users_strategy_makes_its_episodes_stale(tmp_path, server):
    source = """
from dataclasses import replace
from context_trials import Strategy
class Mine(Strategy):
    def open(self, setup, ctx):
        return replace(setup, notes=("{}",))
"""
    (tmp_path / "own/strategy").mkdir(parents=True)
    (tmp_path / "own/strategy/mine.yaml").write_text("_target_: mine.Mine")
    words = [*server.overrides(), "strategy=mine", "tasks.limit=1", "out=run", "--config-dir", "own"]
    for note in ("first note", "a second note"):
        (tmp_path / "own/mine.py").write_text(source.format(note))
        subprocess.run([sys.executable, "-m", "context_trials.harness.cli.main", "run", *words], check=True)
        assert note in server.requests[-1]["messages"][0]["content"]
    assert column("arm") == ["mine"]


def test_a_later_arm_joins_the_earlier_ones(run, server):
    run("strategy=none")
    run("strategy=prune")
    assert (column("arm", "leaderboard"), server.requests) == (["none", "prune"], [])


def test_arms_share_replies_until_one_acts_and_each_is_charged_in_full():
    def rows(share):
        model = Scripted(reader, prices=Prices(Rates(1, 1, 1, 1)))
        arms = {"full": (), "prune": Prune(), "sliding": Sliding()}
        played = play(model, READS, arms, 1200, out=f"run-{share}", share_prefix=share)
        costs = [(row["cost_usd"], row["billed_usd"], row["model_calls"]) for row in played.rows]
        return model.views, costs, played.outcome.spent_usd

    (shared, costs, spent), (apart, costs_apart, spent_apart) = rows(True), rows(False)
    assert len({view.digest for view in shared}) == len(shared) == len({view.digest for view in apart})
    assert len(apart) == 36 > len(shared) and costs == costs_apart
    assert spent < spent_apart == pytest.approx(sum(float(cost) for cost, *_ in costs))


def test_trials_never_share():
    model = Scripted(reader)
    play(model, READS, trials=3)
    assert len(model.views) == 36


def test_on_resume_tools_run_again_and_the_model_sees_what_was_recorded():
    class Crash(BaseException):
        pass

    def script(view):
        if len(view.messages) == 1:
            return call("bash", command="date +%N | tee -a log")
        if crashing:
            raise Crash
        return call("bash", command="wc -l < log") if len(view.messages) == 3 else say()

    job, first, second = task("Go.", tools=("bash",)), Scripted(script), Scripted(script)
    crashing = True
    with pytest.raises(Crash):
        play(first, job)
    crashing = False
    play(second, job)
    assert second.views[0].messages == first.views[1].messages
    assert second.views[1].messages[-1].content.strip() == "1"


def test_a_workspace_that_cannot_be_built_is_retried_and_then_an_error(tmp_path):
    job = replace(task("Read a"), layout=Layout(setup=f"echo try >> {tmp_path}/tries; false"))
    model = Scripted(reader)
    row = play(model, job).row
    assert (row["stop_reason"], row["success"], len(model.views)) == ("error", "", 1)
    assert Path("tries").read_text() == "try\n" * 3


def test_every_arm_is_checked_before_any_runs(run, server):
    status, _, err = run("strategy=none,prune", "strategy.target=0.5,0.99")
    assert (status, server.requests) == (2, []) and "target (0.99)" in err


def test_each_failure_is_reported_as_it_happens(run, server):
    server.script = [Fail(400, "first fault"), Fail(400, "second fault")]
    status, _, err = run()
    assert status == 1 and err.index("first fault") < err.index("second fault") < err.index("To continue")


@pytest.mark.parametrize("flag", [[], ["-m"]])
def test_a_comma_list_sweeps_with_or_without_multirun(run, flag):
    assert run(*flag, "strategy=full,prune", "window=2000,4000")[0] == 0
    assert column("arm", "leaderboard") == ["full", "prune[window=2000]", "prune[window=4000]"]


def test_a_second_launch_into_one_folder_is_refused(run, server):
    run()
    folder = RunFolder("run")
    with folder.launched(Launch("", "", {}), folder.manifest.studies):
        status, _, err = run("trials=2")
    assert (status, server.requests) == (2, []) and "another run is writing to run" in err


def test_relative_paths_resolve_from_where_the_user_stands(cli, server, tmp_path, monkeypatch):
    (tmp_path / "suite/project").mkdir(parents=True)
    (tmp_path / "suite/project/a").write_text("from the repo")
    row = {"prompt": "Go.", "repo": "project", "tools": ["read_file"]}
    (tmp_path / "suite/t.jsonl").write_text(json.dumps(row))
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    server.script = [Say(None, [("c", "read_file", {"path": "a"})]), Say()]
    assert cli("run", *server.overrides(), "tasks=file", "tasks.path=../suite/t.jsonl", "out=run")[0] == 0
    assert asked(server)[-1] == "from the repo" and (tmp_path / "here/run/episodes.csv").exists()


def test_the_tables_open_with_the_columns_that_users_script_against(run):
    run()
    episodes = """model suite condition task trial arm strategy window success score stop_reason cause turns
        tool_calls repeated_calls model_calls reductions input_tokens cache_read_tokens cache_write_tokens
        output_tokens peak_tokens cost_usd billed_usd seconds reduction_seconds"""
    board = "model suite condition arm strategy window tasks episodes errors success success_low success_high"
    for file, names in (("episodes", episodes.split()), ("leaderboard", board.split())):
        assert list(table(f"run/{file}.csv")[0])[: len(names)] == names


def test_the_folder_grows_linearly_with_the_transcript():
    def size(turns):
        files = {str(n): f"{n}\n" + filler(100, f"w{n}") for n in range(turns)}
        job = task(*(f"Read {n}" for n in range(turns)), files=files)
        folder = play(Scripted(reader), job, out=f"run{turns}", max_turns=1000).folder.path
        return sum(file.stat().st_size for file in (folder / "journals").iterdir())

    assert size(120) < 4.4 * size(30)


def test_the_package_names_the_pythons_that_it_was_tested_on():
    assert 'requires-python = ">=3.11,<3.14"' in (Path(__file__).parents[2] / "pyproject.toml").read_text()
