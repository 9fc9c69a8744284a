"""What we record is the owner's alone, whatever the umask, and it holds no key."""

import gzip
import os
import shutil
import stat
from pathlib import Path

import pytest
import released
from fake_server import Say
from outside_agents import tiny_agent, write_session
from scripted import table
from studies import errands, study

from context_trials.harness.agents.session import StoredSession
from context_trials.harness.core.files.cache import cached
from context_trials.harness.core.workspace import Layout
from context_trials.harness.core.workspace_state import apply_diff
from context_trials.harness.sandboxes.host import Host
from context_trials.harness.store.folder import RunFolder
from context_trials.harness.store.schema import load

KEY = "sk-proj-4f1c9a7e20b3"


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    assert os.umask(before) == 0


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def readable_by_others(path):
    path = Path(path)
    if not mode(path) & 0o077:
        return []
    if path.is_file():
        return [path.name]
    return [name for entry in sorted(path.iterdir()) for name in readable_by_others(entry)]


def stored(folder):
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return b"".join(gzip.decompress(f.read_bytes()) if f.suffix == ".gz" else f.read_bytes() for f in files)


def test_a_run_and_all_that_is_made_of_it_are_private_and_the_users_folders_keep_their_modes(cli):
    study("results/scratch/run", ["none", "prune"], errands(1))
    assert [mode(name) for name in ("results", "results/scratch", "results/scratch/run")] == [
        0o777,
        0o777,
        0o700,
    ]
    Path("mine").mkdir()
    assert cli("report", "results/scratch/run", "--out", "mine")[0] == 0
    assert cli("show", "results/scratch/run", "t0/prune", "--html", "mine/page.html")[0] == 0
    assert cli("replay", "results/scratch/run", "strategy=prune", "window=8000", "out=mine")[0] == 0
    assert {"report.html", "page.html", "replay.html"} <= {file.name for file in Path("mine").iterdir()}
    assert mode("mine") == 0o777 and readable_by_others("mine") == []


@pytest.mark.parametrize("own_files", [[], [".profile"]])
def test_a_released_folder_is_closed_when_a_run_continues_it(own_files):
    shutil.copytree(Path(__file__).parents[1] / "formats/1", "old")
    for name in own_files:
        Path("old", name).touch()
    for path in (Path("old"), *Path("old").rglob("*")):
        path.chmod(0o755)
    released.format_1("old")
    assert readable_by_others("old") == own_files
    assert mode("old") == (0o755 if own_files else 0o700)


def test_a_cached_copy_is_out_of_reach_and_keeps_its_own_modes(monkeypatch):
    monkeypatch.setenv("CONTEXT_TRIALS_CACHE", "cache")
    Path("cache/commits").mkdir(parents=True)  # as an earlier release left it
    copy = cached("commits/abc", lambda path: path.write_text("code"))
    cached("models/weights", Path.touch, shared=True)
    assert (mode("cache"), mode(copy), readable_by_others("cache/commits")) == (0o777, 0o666, [])
    assert "weights" in readable_by_others("cache/models")


def test_a_workspace_is_out_of_reach_and_its_files_have_the_usual_modes():
    with Host().open(Layout({"a.py": ""})) as workspace:
        assert (mode(workspace.root.parent), mode(workspace.root / "a.py")) == (0o700, 0o666)


@pytest.mark.parametrize("agent", ["ours", pytest.param("outside", marks=pytest.mark.needs("bwrap"))])
def test_the_key_in_a_tool_result_or_a_check_is_not_stored_and_the_run_verifies(
    cli, server, monkeypatch, agent
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("SORT_KEY", "customer_id")
    step = {"prompt": "Look.", "check": "cat settings; false"}
    session = write_session(task={"files": {"settings": f"customer_id {KEY}\n"}, "steps": [step]})
    server.script = [Say(None, [("c", "bash", {"command": "cat settings | tee copy"})]), Say("Done")]
    words = [
        *server.overrides(),
        *session,
        "out=out",
        *(tiny_agent() if agent == "outside" else ["sandbox=host"]),
    ]
    assert cli("run", *words)[0] == cli("report", "out")[0] == 0
    assert "customer_id [hidden]" in table("out/steps.csv")[0]["check_output"]
    assert "customer_id [hidden]" in cli("show", "out", "session/none")[1]
    assert KEY.encode() not in stored("out")
    if agent == "outside":
        folder = RunFolder("out")
        records = folder.read_journal(*folder.journal_units()).records
        (recorded,) = (load(StoredSession, data) for (kind, _), data in records.items() if kind == "session")
        with Host().open(Layout()) as workspace:
            apply_diff(recorded.steps[0].diff, workspace)
            assert (workspace.root / "copy").read_text() == "customer_id [hidden]\n"
    assert cli("run", *words)[0] == 0 and len(server.requests) == 2
    monkeypatch.delenv("OPENAI_API_KEY")
    assert "Replayed: 1 episode" in cli("verify", "out")[1]


def test_the_key_in_a_strategys_error_is_neither_stored_nor_printed(cli, server, monkeypatch):
    monkeypatch.setenv("SEARCH_API_KEY", KEY)
    Path("failing_with_key.py").write_text(
        "import os\nfrom context_trials import Strategy\n\nclass Failing(Strategy):\n"
        "    def open(self, setup, ctx):\n"
        "        raise OSError('refused ' + os.environ['SEARCH_API_KEY'])\n"
    )
    words = [*server.overrides(), *write_session(1), "sandbox=host", "strategy=failing_with_key.Failing"]
    printed = "".join(cli("run", *words, "out=out")[1:])
    assert b"refused [hidden]" in stored("out")
    assert KEY.encode() not in stored("out") + printed.encode()
