from dataclasses import replace
from pathlib import Path

import pytest
import studies
from scripted import Listed, Scripted, filler, task
from studies import ALL, agent, errands, note_taker, study

from context_trials import Step, open_episode


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return study(tmp_path_factory.mktemp("show") / "run", ALL, errands(opening="Hello \x1b[2J [red]."))


@pytest.mark.parametrize("arm", ["prune", "compact", "subagent"])
def test_each_view_is_exactly_what_the_model_was_sent(arm):
    model = Scripted(agent, note_taker)
    episode = open_episode(study("run", [arm], errands(1, 500), model), f"t0/{arm}")
    assert [episode.view(call=n).parts for n in episode.calls["call"]] == [view.parts for view in model.views]
    turns = episode.calls.dropna(subset="turn")
    assert episode.view(turns["turn"].iloc[-1]) == episode.view(call=turns["call"].iloc[-1])


@pytest.mark.parametrize("arm", ["sliding", "prune", "compact", "handoff"])
def test_what_was_removed_and_written_accounts_for_every_token_of_a_cut(run, arm):
    episode, count = open_episode(run, f"t2/{arm}"), Scripted([]).count
    assert len(episode.reductions) == episode.row["reductions"] > 1
    for cut in episode.reductions:
        assert sum(map(count, cut.removed)) - sum(map(count, cut.written)) == cut.before - cut.after
        shown = episode.view(cut.turn).messages
        assert all(message in shown for message in cut.written)
        assert not any(message in shown for message in cut.removed)


def test_two_arms_diverge_where_one_first_acts(run):
    compact = open_episode(run, "t2/compact")
    found, cut = compact.divergence(compact.against("full")), compact.reductions[0]
    assert (found.turn, found.reason, found.mine, found.theirs) == (
        cut.turn,
        "view",
        cut.written,
        cut.removed,
    )
    none = compact.against("none")
    ended = none.divergence(none.against("full"))
    assert (ended.turn, ended.reason) == (none.row["turns"] + 1, "end")


def test_the_terminal_lists_outlines_and_shows_whole_views(cli, run):
    _, listed, _ = cli("show", run)
    key = next(line for line in listed.splitlines() if "t2" in line and "compact" in line).split()[0]
    _, outline, _ = cli("show", run, key)
    assert outline == cli("show", run, "t2/compact/0")[1]
    assert "Compact cut the view" in outline
    assert "[removed: #1 user]" in outline
    _, view, _ = cli("show", run, key, "--turn", 3)
    assert open_episode(run, key).view(3).messages[-1].content.replace("\n", "\n    ").strip() in view
    assert "[red]" in view
    assert "\x1b" not in view + outline
    assert "never diverged" in cli("show", run, "t0/none", "--against", "full")[1]
    assert "ended before these were sent" in cli("show", run, "t2/none")[1]


@pytest.mark.parametrize(
    ("arm", "where"),
    [
        ("sliding", "was lost before turn {turn}, in a cut by Sliding"),
        ("subagent", "was seen by subagent 1, and never reached the lead"),
        ("none", "was in view at turn"),
        ("lazy-load", "was in a tool result that LazyLoad shortened, and never came into view"),
    ],
)
def test_a_failed_step_says_where_its_fact_was_lost(cli, arm, where):
    files = {"secret": f"first line\n{filler(200)}The code is 7000.\n{filler(200)}", "other": filler(500)}
    reads = ["Read secret", "Read other"] if arm == "sliding" else ["Read secret"]
    last = Step("What is the code?", ("never said",), needs=("The code is 7000.", "unheard of"))
    study("run", [arm], Listed(items=(task(*reads, last, files=files),)))
    episode, shown = open_episode("run", f"t/{arm}"), cli("show", "run", f"t/{arm}")[1]
    holds = ["7000" in str(episode.view(turn).messages) for turn in range(1, episode.row["turns"] + 1)]
    lost = next((turn + 1 for turn in range(1, len(holds)) if holds[turn - 1] and not holds[turn]), None)
    shown = " ".join(shown.split())
    assert f"“The code is 7000.” {where.format(turn=lost)}" in shown
    assert "“unheard of” was in no view" in shown


def test_offloaded_text_is_kept_whole_and_is_found_for_a_record_that_lacks_it():
    suite = errands(1, 1000)
    episode = open_episode(study("run", [studies.arm("lazy-load", 6000)], suite), "t0/lazy-load")
    files = suite.items[0].layout.files
    texts = [original for _, original in episode.originals]
    assert [text.strip() for text in texts] == [text.strip() for text in files.values()][: len(texts)] != []
    older = replace(episode.trace, acts=[replace(act, original="") for act in episode.trace.acts])
    assert [original for _, original in replace(episode, trace=older).originals] == texts


def test_a_name_that_fits_several_conditions_asks_for_an_id(cli):
    for size in (10, 20):
        study("run", ["none"], errands(1, size), condition=f"size={size}")
    status, _, error = cli("show", "run", "t0/none")
    assert status == 2
    assert "(size=20)" in error


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("t9/none", "no episode 't9/none'"),
        ("t0/none --turn 0", "no turn 0"),
        ("t0/none --call 99", "no call 99"),
        ("t0/none --against x", "no arm 'x'"),
        ("--turn 1", "name an episode"),
        ("t0/none --html notes.txt", "must end in .html"),
    ],
)
def test_bad_input_is_one_line(cli, run, words, cause):
    status, out, error = cli("show", run, *words.split())
    assert (status, out, error.count("\n"), list(Path().iterdir())) == (2, "", 1, [])
    assert cause in error
