"""The generated suite: that it can be done, cannot be guessed, and explains its failures."""

import re
from dataclasses import replace

import pytest
from scripted import Scripted, play, say
from worker import note_taker, worker

from context_trials import ApiModel, Compact, LazyLoad, Prune, Sliding, Subagent
from context_trials.harness.config.build import build_request
from context_trials.harness.config.sweep import expand
from context_trials.tasks.workday import Workday
from context_trials.tasks.workday.families import FAMILIES

DAY = Workday(chores=6, filler_lines=30, log_lines=40, input_budget=None)


def configured(*overrides):
    return build_request(expand(overrides)).studies[0]


def outcomes(played):
    return {row["family"]: row["cause"] or row["success"] for row in played.rows}


def test_a_day_can_be_done_from_what_is_in_view_and_overflows_when_unmanaged():
    assert outcomes(play(Scripted(worker), DAY)) == dict.fromkeys(FAMILIES, "1")
    assert outcomes(play(Scripted(worker), DAY, (), 1800, out="small")) == dict.fromkeys(FAMILIES, "overflow")


@pytest.mark.parametrize(
    ("strategy", "lost"),
    [
        (Sliding(), {"told", "gone", "rule", "corrected"}),
        (Prune(), {"gone"}),
        (Compact(), {"gone"}),
    ],
    ids=["sliding", "prune", "compact"],
)
def test_a_fact_that_a_strategy_removed_is_evicted(strategy, lost):
    day = replace(DAY, chores=10, families=tuple(FAMILIES.keys() - {"catalogue"}), count=7)
    found = outcomes(play(Scripted(worker, note_taker), day, strategy, 2600))
    assert {family for family, cause in found.items() if cause != "1"} == lost
    assert {found[family] for family in lost} == {"evicted"}


@pytest.mark.parametrize("strategy", [LazyLoad(), Subagent()], ids=type)
def test_strategies_that_keep_things_out_can_do_the_catalogue_and_the_log(strategy):
    day = replace(DAY, chores=2, catalogue=10, log_lines=60, families=("catalogue", "log"), count=2)
    assert set(outcomes(play(Scripted(worker), day, strategy, 2600)).values()) == {"1"}


def test_a_model_that_only_guesses_passes_nothing_and_the_cause_says_what_it_had_seen():
    played = play(Scripted([say("It is 1234.")]), DAY)
    assert {row["score"] for row in played.rows} == {"0"}
    last = {step["task"]: step["cause"] for step in played.steps}
    assert (last["told-1"], last["reread-1"]) == ("unused", "unfetched")


@pytest.mark.parametrize("seed", range(5))
def test_no_answer_is_in_its_request_and_each_stands_once_in_the_task(seed):
    for task in Workday(seed=seed, count=16, hops=1, distractors=3).tasks(None):
        answers = [tool.run.text for tool in task.catalogue]
        texts = [*task.layout.files.values(), *task.documents.values(), *answers]
        everything = "\n".join([*texts, *(step.prompt for step in task.steps)])
        for step in task.steps:
            for need in step.needs:
                assert need not in step.prompt and len(re.findall(rf"\b{need}\b", everything)) == 1


def test_more_filler_changes_no_request_and_no_answer_and_another_seed_changes_them():
    def steps(**size):
        return [task.steps for task in Workday(**size).tasks(None)]

    assert steps(filler_lines=5, log_lines=10) == steps(filler_lines=500, log_lines=900, document_lines=40)
    assert steps() != steps(seed=1)


def test_the_hosted_size_passes_100k_tokens_and_its_code_edits_are_checked():
    study = configured("tasks=workday-large", "tasks.count=1")
    (task,) = study.suite.select(None)
    count = ApiModel(name="openai/gpt-4o").count
    assert (
        sum(count(text[: study.settings.max_result_chars]) for text in task.layout.files.values()) > 100_000
    )
    day = replace(study.suite, chores=2, filler_lines=3)
    assert play(Scripted(worker), day).row["success"] == "1"

    def idle(view):
        return say() if "Fix " in view.messages[-1].content else worker(view)

    assert sum(step["passed"] == "0" for step in play(Scripted(idle), day, out="idle").steps) == 4
