"""docs/extending.md, followed from an empty folder."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from command_study import COMMAND
from scripted import table

DOCS = Path(__file__).resolve().parents[2] / "docs"


def write_files(page):
    """A code block is the file that the paragraph before it names."""
    pattern = r"`([\w/-]+\.(?:py|yaml))`(?:(?!\n\n).)*\n\n```(?:python|yaml)\n(.*?)```"
    files = re.findall(pattern, (DOCS / page).read_text(), re.DOTALL)
    for name, text in files:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    return len(files)


def output(*words):
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def joined(text):
    """Join each shell command that is continued over several lines."""
    return text.replace("\\\n", "")


def arms(run):
    return [(row["arm"], row["tasks"]) for row in table(f"{run}/leaderboard.csv")]


@pytest.mark.slow
def test_the_page_on_extending_works_as_written(server, monkeypatch):
    assert write_files("extending.md") == 7
    page = (DOCS / "extending.md").read_text()
    command = re.search(r"^\$ context-trials (.*)", joined(page), re.MULTILINE)[1]
    plan = output(*COMMAND, *command.split())
    for arm in ("prune", "ends.Ends[keep=1]", "ends.Ends[keep=4]"):
        assert f"\n{arm} " in plan and f"\n{arm} " in page
    assert "4 passed" in output(sys.executable, "-m", "pytest", "test_ends.py")

    own = ["--config-dir", "configs", "experiment=mine", "sandbox=host", "out=mine"]
    output(*COMMAND, "run", *own, *server.overrides())
    assert arms("mine") == [("full", "4"), ("short", "4"), ("long", "4")]

    monkeypatch.setenv("OPENAI_BASE_URL", server.base("openai"))
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    output(sys.executable, "study.py")
    assert arms("study") == [("prune", "4"), ("ends.Ends", "4")]

    assert int(re.search(r"81 messages were sent as (\d+)", output(sys.executable, "agent.py"))[1]) <= 1800


def test_the_stack_on_the_page_about_strategies_runs(cli, server):
    write_files("strategies.md")
    words = ["--config-dir", "my_configs", "strategy=lazy-prune", "tasks.ids=catalogue-1", "out=run"]
    assert cli("run", *words, *server.overrides())[0] == 0
    assert table("run/leaderboard.csv")[0]["acted_rate"] == "1"
