"""Using a suite leaves the host program's environment as it was."""

import subprocess
import sys
from pathlib import Path

import pytest

# Each runs in a new process, since the libraries change the environment only when first imported.
USES = {
    "hub": "from context_trials.tasks.hub import HubDataset; HubDataset(path='rows').select(None)",
    "swebench": "from context_trials.tasks.swebench.grader import swebench_module as load; load('grading')",
}


@pytest.mark.slow
@pytest.mark.parametrize("suite", USES)
def test_the_environment_is_unchanged(suite, monkeypatch, tmp_path):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    Path(".env").write_text("FROM_DOTENV=1")
    Path("rows").mkdir()
    Path("rows/test.jsonl").write_text('{"prompt": "Go.", "expect": "OK"}')
    script = (
        f"import os; before = dict(os.environ); {USES[suite]}; print(os.environ.items() ^ before.items())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
