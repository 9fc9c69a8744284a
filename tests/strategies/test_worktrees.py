"""`worktrees`: children from one start, the merge, and the time that they would take side by side."""

import json
import shutil

import pytest
from scripted import Scripted, call, play, say, task

from context_trials import Step, Subagent, compare
from context_trials.harness.core.model import Reply
from context_trials.harness.sandboxes.bubblewrap import Bubblewrap
from context_trials.strategies.worktrees import Worktrees

LINES = {"a.txt": "".join(f"line {n}\n" for n in range(9))}


def team(view):
    """The lead's request is a list of commands, and each child runs one. A child's turns take 10 s each."""
    request, last = view.messages[0].content, view.messages[-1]
    splitter = view.tools[-1].name
    if splitter in ("work_in_parallel", "delegate_parts"):
        if last.role == "tool":
            return Reply(say(last.content), seconds=1)
        return Reply(call(splitter, tasks=json.loads(last.content)), seconds=1)
    return Reply(say(last.content) if last.role == "tool" else call("bash", command=request), seconds=10)


def job(*commands, check, files=LINES):
    return task(Step(json.dumps(commands), check=check), files=files, tools=("bash",))


def test_it_wins_on_independent_parts_which_merge_and_take_the_time_of_one():
    commands = "sed -i s/line.1/one/ a.txt", "sed -i s/line.7/seven/ a.txt", "echo new > 'b ü.txt'"
    errand = job(*commands, check="grep -q one a.txt && grep -q seven a.txt && test -f 'b ü.txt'")
    played = play(Scripted(team), errand, {"in-turn": Subagent(split=True), "worktrees": Worktrees()})
    assert [row["success"] for row in played.rows] == ["1", "1"]
    in_turn, worktrees = compare(played.folder.path).tables["parallel_time"].to_dict("records")
    # The commands' own time comes on top, and is far less than one turn.
    assert in_turn["seconds"] == in_turn["side_by_side_seconds"] and in_turn["seconds"] // 10 == 6
    assert (worktrees["seconds"] // 10, worktrees["side_by_side_seconds"] // 10) == (6, 2)


def test_it_loses_when_one_part_needs_another_because_no_child_sees_anothers_work():
    errand = job("echo 1 > first", "cp first second", check="test -f second")
    played = play(Scripted(team), errand, {"in-turn": Subagent(split=True), "worktrees": Worktrees()})
    assert [row["success"] for row in played.rows] == ["1", "0"]


def test_a_conflict_goes_back_to_the_lead_and_the_other_work_is_still_merged():
    model = Scripted(team)
    commands = "sed -i s/line.4/mine/ a.txt", "sed -i s/line.4/yours/ a.txt; touch b", "touch c"
    errand = job(*commands, check="grep -qx '>>>>>>> helper-2' a.txt && grep -qx mine a.txt && ls b c")
    assert play(model, errand, Worktrees()).row["success"] == "1"
    report = model.views[-1].messages[-1].content
    assert report.count("in conflict") == 1
    assert report.index("Helper 2") < report.index("helper's in: a.txt.") < report.index("Helper 3")


@pytest.mark.needs("bwrap")
def test_every_kind_of_change_is_merged_but_no_ignored_file_home_or_commit_is_shared():
    files = {".gitignore": "built\n", "built": "0", "old": "x", "run": "", "crlf": "a\r\n"}
    first = "rm old; chmod +x run; ln -s run link; printf '\\377\\0' > bin; echo 1 > built"
    first += "; touch ~/mine; git init"
    second = (
        "test $(cat built) = 0 -a ! -e ~/mine -a ! -e .git -a -f old && pwd > where; printf 'b\\r\\n' >> crlf"
    )
    check = (
        "test ! -e old -a -x run -a -L link -a -s bin -a $(cat built) = 0 -a ! -e .git "
        "-a $(cat where) = /workspace -a $(wc -c < crlf) = 6"
    )
    played = play(
        Scripted(team), job(first, second, check=check, files=files), Worktrees(), sandbox=Bubblewrap()
    )
    assert (played.row["success"], played.row["warnings"]) == ("1", "")


def test_a_workspace_that_is_rebuilt_from_the_journal_has_the_same_merge():
    commands = "echo 1 >> a.txt", "echo 2 > b"
    model = Scripted(team)
    assert play(model, job(*commands, check="false"), Worktrees()).row["success"] == "0"
    paid = len(model.views)
    errand = job(*commands, check="test $(grep -cx 1 a.txt) = 1 -a -f b")
    assert play(model, errand, Worktrees()).row["success"] == "1" and len(model.views) == paid


def test_a_run_that_is_cut_short_in_a_child_goes_on_in_that_childs_worktree():
    errand = job("touch a", "test ! -e a && touch b", check="ls a b")
    model = Scripted(team)
    assert play(model, errand, Worktrees(), max_turns=3).row["stop_reason"] == "limit"
    assert play(model, errand, Worktrees()).row["success"] == "1" and len(model.views) == 6


def test_without_git_the_run_stops_and_scores_nothing(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    played = play(Scripted(team), job("true", check="true"), Worktrees())
    assert "needs git" in played.outcome.halted and played.rows == []
