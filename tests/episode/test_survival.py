"""`probe_all` and the `survival` experiment: the share of facts left after each cut."""

import re

import pytest
from scripted import Scripted, filler, play, reader, say, table, task

from context_trials import Compact, Prune, Sliding, compare
from context_trials.harness.core.episode_settings import EpisodeSettings
from context_trials.tasks.workday import Workday

DAY = task(
    *("Remember: door 4242.", "Read g", *(f"Read f {number}" for number in range(16))),
    files={"g": f"top\ngate 7777\n{filler(600)}", "f": f"top\n{filler(500)}"},
    probes={"What is the door?": "4242", "What is the gate?": "7777"},
)


def agent(view):
    """It can give the door's number while that is in view, and never the gate's."""
    if not view.messages[-1].content.startswith("What is"):
        return reader(view)
    door = re.search(r"door \d+", "\n".join(m.content for m in view.messages))
    return say(door[0] if door and "door" in view.messages[-1].content else "I do not know.")


def test_every_fact_is_asked_after_each_cut_and_an_uncut_episode_at_its_end():
    summaries = [say("door 4242, gate 7777"), say("door 4242"), *[say("Files were read.")] * 9]
    arms = {"full": (), "sliding": Sliding(), "prune": Prune(), "compact": Compact()}
    play(Scripted(agent, summaries), DAY, arms, 3600, probes=2, probe_all=True)
    report = compare("run")
    shares = report.tables["survival"].set_index(["arm", "origin", "cuts"]).sort_index()

    def left(arm, origin, share):
        return shares.loc[arm, origin][share].head(3).to_dict()

    assert left("full", "read", "in_view") == {0: 1} and left("full", "read", "recalled") == {0: 0}
    assert left("compact", "said", "recalled") == {1: 1, 2: 1, 3: 0}
    assert left("compact", "read", "in_view") == {1: 1, 2: 0, 3: 0}
    assert left("prune", "said", "recalled") == {1: 1, 2: 1, 3: 1}
    assert left("prune", "read", "in_view") == left("sliding", "said", "in_view") == {1: 0, 2: 0, 3: 0}
    assert "recovery" not in report.tables
    assert "episodes stopped early" not in str(report)


def test_the_report_says_how_many_episodes_stopped_before_their_facts_were_asked():
    arms = {"sliding": Sliding()}
    short = task("Remember: door 4242.", "Read g", files={"g": "top"}, probes=DAY.probes, id="short")
    huge = task("Read g", files={"g": filler(5000)}, probes=DAY.probes, id="huge")
    play(Scripted(agent), [DAY, short, huge], arms, 3600, probes=2, probe_all=True, max_turns=24)
    assert [row["stop_reason"] for row in table("run/episodes.csv")] == ["limit", "done", "overflow"]
    said = str(compare("run"))
    assert "2 of 3 episodes stopped early." in said and "Never asked: 1." in said


def test_probe_all_added_to_a_probed_run_asks_again():
    play(Scripted(agent), DAY, {"prune": Prune()}, 3600, probes=2)
    assert {probe["question"] for probe in table("run/probes.csv")} == {"What is the gate?"}
    play(Scripted(agent), DAY, {"prune": Prune()}, 3600, probes=2, probe_all=True)
    assert {probe["origin"] for probe in table("run/probes.csv")} == {"said", "read"}


def test_probe_all_without_probes_is_refused():
    with pytest.raises(ValueError, match="probe_all needs probes=N"):
        EpisodeSettings(probe_all=True)


def test_a_survival_task_removes_the_file_of_its_facts_and_never_asks_for_one():
    (day,) = Workday(families=("survival",), count=1, facts=3).tasks(None)
    (path,) = day.steps[1].changes
    said = [value for value in day.probes.values() if any(value in step.prompt for step in day.steps)]
    read = [value for value in day.probes.values() if value in day.layout.files[path]]
    assert (len(said), len(read), len({*said, *read})) == (3, 3, 6)
    assert not {value for step in day.steps for value in step.expect} & {*said, *read}
