"""rot.csv: what counts as a curve, a drop and a cliff."""

import numpy as np
import pandas as pd
import pytest
from scripted import table

import context_trials
from context_trials.harness.analysis.rot import find_drop
from context_trials.harness.report.rot import rot_section

FOUND = ["effective_length", "cliff_from", "cliff_to"]


def sweep(right, tasks=16, **columns):
    """`right` says how many of the tasks pass at each length."""
    names = {"model": "m", "suite": "s", "arm": "none", "strategy": "none", "stop_reason": "done"}
    rows = [
        names | {"condition": f"length={n}", "task": f"t{task}", "length": n, "success": int(task < count)}
        for n, count in right.items()
        for task in range(tasks)
    ]
    return pd.DataFrame(rows).assign(**columns)


def rows(*parts):
    return rot_section(pd.concat(parts, ignore_index=True)).tables["rot"].to_dict("records")


def found(row):
    return [None if pd.isna(row[name]) else row[name] for name in FOUND]


def test_chromas_published_needle_results(public_data, cli):
    assert cli("report", public_data / "published/chroma_needle_episodes.csv", "--out", "out")[0] == 0
    (row,) = table("out/rot.csv")
    assert [row[name] for name in FOUND] == ["5000", "5000", "10000"]
    assert [int(point["correct"]) for point in table("out/rot_lengths.csv")] == [11, 11, 11, 2, 1, 4, 4, 5]


def drops(rates):
    return [
        find_drop((np.random.default_rng(seed).random((16, 8)) < rates).astype(float)) for seed in range(200)
    ]


@pytest.mark.slow
def test_a_flat_model_is_given_no_cliff_and_no_drop():
    assert np.mean([drop.cliff is None and drop.fallen is None for drop in drops(0.8)]) >= 0.95


@pytest.mark.slow
def test_a_fall_from_95_to_30_is_found_at_its_place():
    results = drops(np.array([0.95] * 5 + [0.3] * 3))
    assert np.mean([drop.cliff == 4 for drop in results]) >= 0.8
    assert np.mean([drop.fallen == 5 for drop in results]) >= 0.8


def test_no_drop_is_said_in_words_and_leaves_the_lengths_empty():
    (row,) = rows(sweep({500: 16, 1000: 15, 2000: 16}))
    assert (found(row), row["drop_found"]) == ([None] * 3, 0)
    assert row["finding"].startswith("No drop found up to 2,000 tokens")


def test_a_dip_that_too_few_tasks_cannot_prove_is_still_mentioned():
    (row,) = rows(sweep({500: 4, 1000: 2}, tasks=4))
    assert found(row) == [None] * 3
    assert "50% at 1,000, under the 85% line, but 4 tasks cannot tell" in row["finding"]


def test_a_cliff_that_may_end_above_the_line_is_not_called_no_drop():
    (row,) = rows(sweep({250: 16, 500: 16, 1000: 16, 2000: 16, 4000: 16, 8000: 11}))
    assert found(row) == [None, 4000, 8000] and "No drop" not in row["finding"]
    assert "no length is shown to be under the 85% line" in row["finding"]


def test_a_slide_has_a_drop_and_no_cliff():
    (row,) = rows(sweep({500 * 2**n: 16 - 2 * n for n in range(8)}))
    assert found(row)[1:] == [None, None] and row["drop_found"] and "No cliff" in row["finding"]


def test_a_sure_drop_that_stays_above_the_line_keeps_its_effective_length():
    (row,) = rows(sweep({500: 400, 1000: 360, 2000: 356}, tasks=400))
    assert found(row) == [None, 500, 1000]


def test_the_line_is_85_percent_of_the_shortest_and_not_of_a_perfect_score():
    assert found(*rows(sweep({500: 200, 1000: 190, 2000: 100}, tasks=400)))[0] == 1000


def test_a_model_that_gets_better_or_never_scores_has_no_drop():
    for right in ({500: 2, 1000: 16, 2000: 16}, {500: 0, 1000: 0}):
        assert found(*rows(sweep(right))) == [None] * 3


def test_trials_and_depths_of_one_task_do_not_count_as_more_tasks():
    copies = [sweep({500: 2, 1000: 0}, tasks=2, depth=depth / 20) for depth in range(21)]
    (row,) = rows(
        *(copy.assign(condition=copy["condition"] + f",depth={n}") for n, copy in enumerate(copies))
    )
    assert (found(row), row["tasks"], row["condition"]) == ([None] * 3, 2, "")


def test_skips_and_errors_are_not_a_cliff():
    unscored = sweep({4000: 0, 8000: 0}, success=np.nan, stop_reason=["error"] * 16 + ["skipped"] * 16)
    (row,) = rows(sweep({500: 16, 1000: 16}), unscored)
    assert (found(row), row["longest"], row["skipped_from"]) == ([None] * 3, 1000, 8000)
    assert "No curve" in rows(unscored)[0]["finding"]


def test_losing_the_easy_tasks_to_errors_is_not_a_cliff():
    episodes = sweep({500: 20, 1000: 20}, tasks=40)
    episodes["success"] = episodes["success"].mask((episodes["length"] == 1000) & (episodes["success"] == 1))
    assert found(*rows(episodes)) == [None] * 3


def test_lengths_with_tasks_of_their_own_are_compared_too():
    episodes = sweep({500: 16, 1000: 15, 2000: 2}, condition="")
    assert found(*rows(episodes.assign(task=range(48)))) == [1000, 1000, 2000]


def test_the_order_of_rows_changes_nothing():
    episodes = sweep({500: 16, 1000: 13, 2000: 5})
    assert rows(episodes) == rows(episodes.sample(frac=1, random_state=0))


def test_each_condition_and_strategy_has_its_own_row_and_overflow_is_named():
    none = sweep({500: 16, 1000: 0, 2000: 0}, stop_reason=["done"] * 16 + ["overflow"] * 32)
    prune = sweep({500: 16, 1000: 16, 2000: 1}, arm="prune", strategy="prune")
    other = prune.assign(condition="hops=2," + prune["condition"] + ",digits=5")
    seen = [
        (r["condition"], r["arm"], r["effective_length"], r["overflow_from"])
        for r in rows(none, prune, other)
    ]
    assert seen == [
        ("", "none", 500, 1000),
        ("", "prune", 1000, None),
        ("hops=2,digits=5", "prune", 1000, None),
    ]


@pytest.mark.parametrize("column", ["difficulty", "limits_hash"])
def test_merged_runs_with_other_settings_are_not_joined_into_a_false_cliff(column):
    easy, hard = sweep({500: 16, 1000: 16}, **{column: "a"}), sweep({2000: 3, 4000: 3}, **{column: "b"})
    assert [(row["condition"], found(row)) for row in rows(easy, hard)] == [
        (f"settings={number}", [None] * 3) for number in (1, 2)
    ]


def test_partial_credit_is_the_score_and_success_is_given_beside_it():
    (row,) = rows(sweep({500: 16, 1000: 0}, score=[1] * 16 + [0.9] * 16))
    assert (row["drop_found"], row["score_longest"]) == (0, pytest.approx(0.9))
    assert "success is 100% at 500 and 0% at 1,000" in row["finding"]


def test_a_sweep_of_workdays_filler_lines_is_a_curve_in_lines():
    episodes = sweep({10: 16, 80: 1}).drop(columns="length")
    (row,) = rows(episodes.assign(condition=episodes["condition"].str.replace("length", "filler_lines")))
    assert (found(row), row["unit"]) == ([10, 10, 80], "filler lines")


def test_without_a_sweep_there_is_no_section():
    one = sweep({500: 8}, condition="")
    for episodes in (
        one,
        one.drop(columns="length"),
        one.assign(length=range(16)),
        one.assign(length="long"),
    ):
        assert rot_section(episodes) is None


def test_the_figures_show_the_scores():
    depths = [task % 2 for task in range(48)]
    sweep({500: 16, 1000: 8, 2000: 1}, depth=depths, outcome="refused").to_csv("episodes.csv", index=False)
    report = context_trials.compare("episodes.csv")
    assert list(report.figure("rot_curves").axes[0].lines[0].get_ydata()) == [1, 0.5, 1 / 16]
    assert report.figure("rot_depths").axes[0].images[0].get_array().tolist() == [
        [1, 0.5, 1 / 8],
        [1, 0.5, 0],
    ]
    bars = report.figure("rot_endings").axes[0].containers
    assert [(bar.get_label(), list(bar.datavalues)) for bar in bars][-1] == ("refused", [0, 0.5, 15 / 16])
