"""Folders that released versions wrote: they open, verify, and pay for nothing that they hold."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import released
from scripted import Scripted, table
from studies import PRICES, agent, edit_records, note_taker

from context_trials import Prune, open_episode
from context_trials.harness.logs.formats.episodes import read_run

FORMATS = Path(__file__).parents[1] / "formats"


def copy(name):
    shutil.copytree(FORMATS / str(name), "old")
    assert json.loads(Path("old/run.json").read_text())["format"] == (name if name in (1, 2) else 3)


def records():
    return {file: file.read_bytes() for file in [Path("old/run.json"), *Path("old").rglob("*.jsonl*")]}


def successes():
    return [(row["task"], row["success"]) for row in table("old/episodes.csv") if row["arm"] == "none"]


def test_format_1_opens_and_replays_as_it_is(cli):
    copy(1)
    status, said, _ = cli("verify", "old")
    assert status == 0 and "Replayed: 8 episodes" in said
    assert open_episode("old", "t0/prune").transcript
    assert cli("report", "old")[0] == cli("show", "old", "t0/prune")[0] == cli("verify", "old")[0] == 0


def test_format_2_opens_with_the_grades_that_it_was_given(cli):
    copy(2)
    status, said, _ = cli("verify", "old")
    assert status == 0 and "report/leaderboard.csv" in said
    assert "Not replayed: prune: it was built in Python" in said
    assert cli("report", "old")[0] == cli("show", "old", "clock/none")[0] == 0
    assert successes() == [("clock", "1"), ("negative", "1")]


def test_format_1_resumes_with_no_model_call(cli):
    copy(1)
    before = [row["input_tokens"] for row in table("old/episodes.csv")]
    model = Scripted(agent, note_taker, limit=32_000, prices=PRICES)
    released.format_1("old", model)
    assert model.views == [] and [row["input_tokens"] for row in table("old/episodes.csv")] == before
    assert cli("verify", "old")[1].endswith("\nVerified.\n")


def test_format_2_is_regraded_with_no_model_call_and_keeps_its_seeds_through_an_edit():
    copy(2)
    model = Scripted(released.clock_agent)
    released.format_2("old", model)
    assert successes() == [("clock", "1"), ("negative", "0")]
    released.format_2("old", model, expect="-4711")
    assert successes() == [("clock", "1"), ("negative", "1")] and model.views == []


def test_an_edit_that_comes_with_the_upgrade_and_a_task_left_for_later_cost_nothing():
    copy(2)
    model = Scripted(released.clock_agent)
    released.format_2("old", model, expect="-4711", clock=False)
    released.format_2("old", model, expect="-4711")
    assert successes() == [("clock", "1"), ("negative", "1")] and model.views == []


def test_an_unpriced_old_folder_is_counted_once_it_has_prices():
    copy(2)
    played = released.format_2("old", Scripted(released.clock_agent, prices=PRICES))
    billed = sum(float(row["billed_usd"]) for row in played.rows)
    assert billed > 0 and played.outcome.spent_usd == pytest.approx(billed)


def test_an_old_episode_that_this_version_plays_otherwise_is_named_and_is_no_damage(cli, monkeypatch):
    copy(1)
    monkeypatch.setattr(Prune, "due", lambda *_: True)
    monkeypatch.setattr(Prune, "reduce", lambda self, view, ctx: view.with_blocks(view.blocks[-2:]))
    status, said, _ = cli("verify", "old")
    assert status == 0 and "Not replayed: prune: an earlier version ran it" in said
    assert "Verified in part: 1 episodes" in said


def test_a_changed_number_in_an_old_folder_still_fails(cli):
    copy(1)
    edit_records(Path("old/episodes.jsonl"), lambda record: record.update(input_tokens=1), rehash=True)
    assert cli("verify", "old")[0] == 1


def test_an_old_folder_says_that_it_cannot_know_its_server(capsys):
    copy(2)
    model = Scripted(released.clock_agent)
    model.info = replace(model.info, server="from the environment")
    released.format_2("old", model)
    assert model.views == [] and "does not say which server answered" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "episode"), [("3", "t0/prune"), ("3-stopped", "t0/prune"), ("3-agent", "t/prune")]
)
def test_format_3_opens_whole_and_is_not_changed_by_reading(cli, name, episode):
    copy(name)
    before = records()
    status, said, _ = cli("verify", "old")
    assert status == 0 and said.endswith("\nVerified.\n")
    assert cli("show", "old", episode)[0] == cli("replay", "old", "strategy=prune", "window=1100")[0] == 0
    assert cli("report", "old")[0] == cli("verify", "old")[0] == 0
    assert records() == before


def test_a_folder_from_serve_opens_whole(cli):
    copy("serve")
    before = records()
    assert sorted(len(log.calls) for log in read_run(Path("old"))) == [3, 10]
    assert cli("show", "old")[0] == cli("replay", "old", "strategy=prune", "window=3000")[0] == 0
    assert records() == before


@pytest.mark.parametrize(("name", "calls_left"), [("3", 0), ("3-stopped", 10)])
def test_format_3_resumes_with_no_call_paid_twice(cli, name, calls_left):
    copy(name)
    model = released.format_3_model()
    report = released.format_3("old", model)
    assert len(model.views) == calls_left and list(report.episodes["success"]) == [1] * 8


@pytest.mark.needs("bwrap")
def test_an_outside_agents_sessions_of_format_3_are_not_run_again():
    copy("3-agent")
    model = released.format_3_model()
    assert list(released.format_3_agent("old", model).episodes["success"]) == [1, 1] and model.views == []
