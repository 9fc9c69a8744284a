"""Which code made a run."""

import json
import platform
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.process import program_output
from context_trials.harness.store.schema import Launch

PACKAGES = (
    *("context-trials", "litellm", "xllamacpp", "hydra-core", "datasets", "pandas", "scipy"),
    *("swebench", "docker", "ray", "bm25s", "langchain", "langchain-core", "strands-agents"),
)


def this_launch(overrides: Sequence[str] = ()) -> Launch:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return Launch(now, _commit(), dict(_versions()), tuple(overrides))


@cache  # this and the commit, since a process keeps the code that it has imported
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


@cache
def _commit() -> str:
    """Of Context Trials itself, never of the folder that the user stands in. Empty for a wheel."""
    checkout = Path(__file__).resolve().parents[2]
    if (checkout / ".git").exists():
        command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        with suppress(BadInput):
            return program_output(command, cwd=checkout).decode().strip()
    origin = metadata.distribution("context-trials").read_text("direct_url.json")
    return str(json.loads(origin or "{}").get("vcs_info", {}).get("commit_id", ""))[:12]
