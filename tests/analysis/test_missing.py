"""An episode with no result never helps an arm."""

import numpy as np
import pandas as pd
import pytest
from scripted import Scripted, filler, play, say, task

from context_trials import Step, Unmanaged, compare
from context_trials.harness.core.errors import ProviderError

NUMBERS = np.arange(200)


def rows(solved, cost=1.0, errors=(), trial=0):
    """It solves the first `solved` of 200 tasks, but for those that end in error."""
    table = pd.DataFrame({"task": NUMBERS, "trial": trial, "success": 1.0 * (solved > NUMBERS)})
    table = table.assign(cost_usd=cost * np.linspace(0.5, 1.5, 200), stop_reason="done")
    table.loc[list(errors), ["success", "stop_reason"]] = np.nan, "error"
    return table


def report(**arms):
    pd.concat(table.assign(strategy=name) for name, table in arms.items()).to_csv("in.csv", index=False)
    return compare("in.csv")


def verdict(**arms):
    return report(**arms).decisions[0].verdict


@pytest.mark.parametrize("written", [True, False], ids=["as errors", "not in the file"])
def test_an_arm_that_fails_to_finish_what_the_baseline_solves_is_not_picked(written):
    prune = rows(170, 0.5, errors=range(80))
    result = report(full=rows(170), prune=prune if written else prune.dropna())
    (decision,) = result.decisions
    assert (decision.verdict, decision.command, decision.tasks_needed) == ("undecided", None, None)
    assert decision.low < (90 - 170) / 200 and decision.difference == 0
    assert decision.headline.startswith("Undecided: too many episodes are missing")
    assert "On 80 tasks, an episode of prune or full has no result" in str(decision)
    (compared,) = result.comparisons.query("measure == 'success'").to_dict("records")
    assert compared["low"] < -0.4 and compared["verdict"].startswith("cannot tell")


def test_a_few_missing_episodes_that_could_overturn_nothing_allow_a_switch():
    assert verdict(full=rows(170), prune=rows(170, 0.5, errors=[0, 199])) == "switch"


def test_a_task_that_neither_arm_finished_counts_as_never_run():
    outage = range(40, 70)
    assert verdict(full=rows(170, errors=outage), prune=rows(170, 0.5, errors=outage)) == "switch"


def test_the_baselines_errors_help_neither_side():
    assert verdict(full=rows(140, errors=range(140, 200)), prune=rows(140, 0.5)) == "undecided"
    assert verdict(full=rows(140), prune=rows(100, 0.5)) == "keep"
    ahead_where_unknown = rows(200, 0.5).assign(success=1.0 * (NUMBERS >= 40))
    assert verdict(full=rows(140, errors=range(140, 200)), prune=ahead_where_unknown) == "undecided"


@pytest.mark.parametrize("written", [True, False], ids=["as errors", "not in the file"])
def test_errors_in_one_trial_of_two_count_too(written):
    def trials(first, second):
        table = pd.concat([first, second.assign(trial=1)])
        return table if written else table.dropna()

    full = trials(rows(170), rows(170))
    assert verdict(full=full, prune=trials(rows(170, 0.5), rows(170, 0.5, errors=range(80)))) == "undecided"
    assert verdict(full=full, prune=rows(170, 0.5)) == "switch"  # it was given one trial throughout


def test_a_saving_must_outlast_missing_episodes_that_may_have_been_costly():
    hard = range(100, 200)  # the baseline fails these, so success cannot be overturned
    (decision,) = report(full=rows(100), prune=rows(100, 0.8, errors=hard)).decisions
    assert decision.low > -0.05 and decision.saving == pytest.approx(0.2)
    assert decision.saving_low < 0 and decision.verdict == "undecided"


def test_an_arm_is_not_better_on_the_strength_of_what_it_left_out():
    arm = rows(200, 2, errors=range(60)).assign(success=lambda t: t["success"] * (NUMBERS < 130))
    result = report(full=rows(100), prune=arm)
    assert result.decisions[0].verdict != "switch"
    assert result.comparisons["verdict"].iloc[0].startswith("cannot tell")


def test_in_run_folders_only_planned_episodes_can_be_missing():
    tasks = [task(Step(f"Say {n}. {filler(10 * n)}", ("OK",)), id=f"t{n}", tools=()) for n in range(8)]
    play(Scripted([say()]), tasks, {"none": Unmanaged()}, out="all")
    play(Scripted([say()]), tasks[:6], {"other": Unmanaged()}, out="some")
    assert "has no result" not in str(compare("all", "some").decisions[0])

    def down(view):
        return ProviderError("down") if view.messages[0].text.startswith(("Say 6.", "Say 7.")) else say()

    play(Scripted(down), tasks, {"other": Unmanaged()}, out="failed")
    assert "On 2 tasks, an episode of other or none has no result" in str(
        compare("all", "failed").decisions[0]
    )
