"""Each named experiment, from its config through the real loop, on a scripted model."""

import re
from functools import cache
from itertools import combinations
from pathlib import Path

import pytest
from scripted import call, say
from studies import experiment
from worker import worker

from context_trials import compare, open_episode
from context_trials.harness.audit.verify import verify
from context_trials.harness.store.schema import Trace

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
# Its arms, and as few tasks as show them all.
EXPERIMENTS = {
    "window": (29, "tasks.ids=told-1"),
    "noise": (2, "tasks.ids=told-1"),
    "when-to-compact": (5, "tasks.ids=told-1", "tasks.chores=16", "tasks.filler_lines=14", "max_turns=40"),
    "summary-format": (4, "tasks.ids=told-1"),
    "where-rules-live": (4, "tasks.count=1"),
    "keep-errors": (3, "tasks.count=1"),
    "cut-batching": (3, "tasks.count=1", "tasks.chores=14", "tasks.filler_lines=14", "max_turns=40"),
    "tool-loading": (4, "tasks.count=1"),
    "offload-first": (2, "tasks.ids=log-1"),
    "preload-or-fetch": (4, "tasks.count=3"),
    "subagent-contract": (5, "tasks.count=2", "tasks.filler_lines=5"),
    "fresh-start": (3, "tasks.ids=told-1"),
    "failure-modes": (8, "tasks.count=4"),
    "recovery": (6, "tasks.ids=told-1"),
    "survival": (5, "tasks.count=1"),
    "memory": (5, "tasks.count=3"),
    "parallel": (3, "tasks.count=3", "tasks.filler_lines=5"),
    "validator": (3, "tasks=workday", "tasks.ids=rule-1", "tasks.chores=1"),
}


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    @cache
    def play(name):
        return experiment(tmp_path_factory.mktemp(name), f"experiment={name}", *EXPERIMENTS[name][1:])

    return play


def requests(played, study):
    """By arm: each request of each of its episodes."""
    sent = {arm: [] for arm in study.arms}
    for task, trial, arm in study.slots():
        journal = played.folder.read_journal(study.unit_key(task, trial))
        trace = journal.get("trace", study.episode_key(task, trial, arm), Trace)
        sent[arm] += [(call.key, trace.view(prompt)) for call, prompt in trace.prompts()]
    return sent


def by_arm(played, column, **where):
    return {row["arm"]: row[column] for row in played.rows if where.items() <= row.items()}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_its_arms_send_different_requests_and_the_run_verifies(played, name):
    run = played(name)
    assert {row["stop_reason"] for row in run.rows} <= {"done", "overflow"}
    for study in run.folder.manifest.studies:
        sent = requests(run, study)
        assert len(sent) == EXPERIMENTS[name][0] and all(sent.values())
        for first, second in combinations(sent, 2):
            if name == "noise":  # the same prompts, each sent again with another seed
                assert [view for _, view in sent[first]] == [view for _, view in sent[second]]
                assert not dict(sent[first]).keys() & dict(sent[second]).keys()
            elif name != "window" or _must_differ(study.arms[first], study.arms[second]):
                assert [v.digest for _, v in sent[first]] != [v.digest for _, v in sent[second]], (
                    first,
                    second,
                )
    assert verify(run.folder.path).replayed == len(run.rows)


@pytest.mark.parametrize(
    "name",
    [
        "where-rules-live",
        "keep-errors",
        "preload-or-fetch",
        "subagent-contract",
        "memory",
        "parallel",
        "validator",
    ],
)
def test_show_tells_every_arm(played, cli, name):
    run = played(name)
    first, *others = run.rows
    for row in (first, *(row for row in others if row["task"] == first["task"])):
        episode = run.folder.path, f"{row['task']}/{row['arm']}"
        assert cli("show", *episode)[0] == cli("show", *episode, "--html", "page.html")[0] == 0
        assert row is first or cli("show", *episode, "--against", first["arm"])[0] == 0


def test_show_places_the_cuts_of_an_episode_that_opens_with_a_rule(played, cli):
    episode = played("where-rules-live").folder.path, "standing-1/conversation"
    first = open_episode(*episode).reductions[0]
    assert [message.source for message in first.removed] == list(range(len(first.removed)))
    assert "must contain it" in first.removed[0].content and len(first.written) == 1
    assert re.search(r"must contain it\.\s+\[#2 assistant\]\s+OK\.", cli("show", *episode)[1])


def _must_differ(one, other):
    """Strategies at one window, and one strategy at the two ends. A lead that delegates fits them all."""
    ends = {one.window, other.window} == {1250, 3320}
    return one.window == other.window == 2400 or (ends and one.strategy == other.strategy != "subagent")


def test_every_experiment_on_the_page_is_here_and_has_a_folder_of_its_own(cli):
    listed = re.findall(r"^\| \[?`([a-z-]+)`", (ROOT / "docs/experiments.md").read_text(), re.MULTILINE)
    assert set(EXPERIMENTS) <= set(listed)
    for name in EXPERIMENTS:
        assert f"label: {name}\n" in (ROOT / f"configs/experiment/{name}.yaml").read_text()
    shown = cli("run", "experiment=fresh-start", "model=openai/gpt-4o", "dry_run=true")[1]
    assert "results/scratch/fresh-start-workday-gpt-4o" in shown


def test_window_scales_the_input_budget_and_is_drawn(played):
    windows = by_arm(played("window"), "window")
    assert [windows[f"prune[window_scale={s}]"] for s in (0.5, 0.7, 1, 1.4)] == [
        "1250",
        "1710",
        "2400",
        "3320",
    ]
    assert windows["full"] == "32000" and "windows" in compare(played("window").folder.path).figures


def test_an_earlier_trigger_and_a_schedule_compact_more_often(played):
    cuts = {arm: int(count) for arm, count in by_arm(played("when-to-compact"), "reductions").items()}
    assert 0 < cuts["at-95%"] <= cuts["at-85%"] < cuts["at-60%"] < cuts["every-5-turns"] < cuts["at-steps"]


def test_a_rule_stands_where_its_arm_says(played):
    run = played("where-rules-live")
    sent = requests(run, run.folder.manifest.studies[0])

    def places(view):
        return {message.role for message in view.prompt if "must contain it" in message.content}

    ends = {arm: (places(views[0][1]), places(views[-1][1])) for arm, views in sent.items()}
    assert ends == {
        "system-prompt": ({"system"}, {"system"}),
        "conversation": ({"user"}, set()),
        "pinned": ({"user"}, {"user"}),
        "notes-file": ({"user"}, set()),
    }


def test_an_agent_repeats_only_the_dead_end_that_was_removed(played):
    assert by_arm(played("keep-errors"), "dead_end_again") == {"keep": "0", "remove": "1", "rewind": "0"}
    assert by_arm(played("keep-errors"), "success") == {"keep": "1", "remove": "0", "rewind": "1"}


def test_masking_at_every_turn_acts_more_and_loses_the_cache(played):
    run = played("cut-batching")
    cuts = by_arm(run, "reductions")
    # The scripted model reports no cache hit, so only the records have those that were possible.
    possible = {record["key"]: record["priced_read_tokens"] for record in run.folder.records()}
    read = {arm: possible[key] for arm, key in by_arm(run, "episode").items()}
    assert int(cuts["every-turn"]) > 4 * int(cuts["batches"]) > 0
    assert int(read["every-turn"]) < int(read["batches"])


def test_only_adding_to_the_prefix_changes_the_tool_list(played):
    run = played("tool-loading")
    for study, size in zip(run.folder.manifest.studies, (10, 50, 200), strict=True):
        counts = {arm: sorted({len(v.tools) for _, v in sent}) for arm, sent in requests(run, study).items()}
        whole = [size + 2]
        assert counts == {
            "up-front": whole,
            "masked": whole,
            "added-to-prefix": [3, 4, 5, 6],
            "in-results": [4],
        }
    assert {row["success"] for row in run.rows} == {"1"}
    # The scripted agent first tries each of its three tools unloaded, and is refused.
    assert by_arm(run, "turns") == {
        "up-front": "6",
        "masked": "6",
        "added-to-prefix": "12",
        "in-results": "12",
    }


def test_the_files_read_are_measured_against_the_chain(played):
    run = played("preload-or-fetch")
    assert {row["success"] for row in run.rows} == {"1"}
    table = compare(run.folder.path).tables["files_read"].set_index("arm")
    measures = table[["files_read", "retrieval_precision_at_5", "retrieval_recall", "retrieval_f1"]]
    for arm in ("text-search", "named-files", "symbol-search"):
        assert measures.loc[arm].tolist() == pytest.approx([2, 2 / 5, 1, 1])
    assert measures.loc["whole-repository"].tolist()[::3] == pytest.approx([12, 2 * 2 / (12 + 2)])
    assert by_arm(run, "turns", task="repo-1")["whole-repository"] == "1"


def test_a_file_whose_signatures_were_preloaded_has_not_been_read():
    played = experiment("run", "experiment=preload-or-fetch", "tasks.count=1", turns=[say("No idea.")])
    recall = {"text-search": "0", "whole-repository": "1", "named-files": "0.5", "symbol-search": "0"}
    assert by_arm(played, "retrieval_recall") == recall


@pytest.mark.parametrize(
    ("name", "arm", "cuts"),
    [
        ("fresh-start", "handoff-every-step", "5"),
        ("fresh-start", "cleared-every-step", "5"),
        ("when-to-compact", "at-steps", "5"),
        ("when-to-compact", "every-5-turns", "1"),
        ("cut-batching", "every-turn", "3"),  # the fourth output is still among the newest turns
    ],
)
def test_a_schedule_holds_in_a_window_that_is_nearly_empty(name, arm, cuts):
    small = "tasks.families=told", "tasks.count=1", "tasks.filler_lines=2", "tasks.input_budget=null"
    played = experiment("run", f"experiment={name}", *small, writer=[say("None.")])
    assert by_arm(played, "reductions")[arm] == cuts


def test_children_that_do_not_hear_each_other_disagree(played):
    solved = by_arm(played("subagent-contract"), "success", family="parts")
    assert solved.pop("child-per-part") == "0" and set(solved.values()) == {"1"}


def test_recall_and_memory_each_keep_what_their_design_keeps(played):
    rows = played("memory").rows
    solved = {
        arm: {r["family"] for r in rows if (r["arm"], r["success"]) == (arm, "1")}
        for arm in by_arm(played("memory"), "arm")
    }
    assert solved["no-memory"] == set()
    assert solved["recall"] == solved["recall-gated"] == {"preference", "told", "gone"}
    assert solved["memory"] == {"preference"}  # it takes no notes inside a conversation


def test_worktrees_merge_separate_parts_but_cannot_agree_on_an_open_choice(played):
    run = played("parallel")
    assert by_arm(run, "success", family="parts") == {
        "one-context": "1",
        "children-in-turn": "0",
        "worktrees": "0",
    }
    assert {row["success"] for row in run.rows if row["family"] != "parts"} == {"1"}
    # Only the conflict costs the lead more turns than it costs with children in one workspace.
    separate, shared = (by_arm(run, "turns", family=name) for name in ("separate_files", "shared_file"))
    assert separate["worktrees"] == separate["children-in-turn"]
    assert int(shared["worktrees"]) > int(shared["children-in-turn"])


def test_a_cleared_context_holds_the_request_alone(played):
    run = played("fresh-start")
    sent = requests(run, run.folder.manifest.studies[0])
    assert {sum(m.role == "user" for m in view.messages) for _, view in sent["cleared-every-step"]} == {1}
    assert by_arm(run, "cause") == {
        "handoff-when-full": "",
        "handoff-every-step": "",
        "cleared-every-step": "evicted",
    }


def test_each_planted_failure_can_be_got_through_and_catches_a_careless_agent(played):
    def careless(view):
        """Goes by the first thing that it saw."""
        seen, request = "\n".join(m.text for m in view.prompt), view.messages[-1].content
        if "again" in request or "From memory" in request:
            return say(re.search(r"Answer \d+", seen)[0])
        if "latest version" in request:
            return say(re.search(r"(?s)version 1\..*?limit is (\d+)", seen)[1])
        if "current" in request:
            return call(next(tool.name for tool in view.tools if tool.name.endswith("_old")), site="Oslo")
        return worker(view)

    assert {row["success"] for row in played("failure-modes").rows if row["arm"] == "full"} == {"1"}
    rows = experiment(
        "run", "experiment=failure-modes", "strategy=full", "tasks.count=4", turns=careless
    ).rows
    assert [(row["success"], row["stop_reason"]) for row in rows] == [("0", "done")] * 4
