"""A cache for what is learnt by running commands. It keeps nothing that was a fault of the machine."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock

from context_trials.harness.core.files import lines, private
from context_trials.harness.core.files.cache import cache_root
from context_trials.harness.core.machine import examining_failures, machine_faults
from context_trials.harness.core.settings import digest
from context_trials.harness.core.workspace import Sandbox


@machine_faults()
def cached_finding(
    name: str, find: Callable[[], Any], sandbox: Sandbox, keep: Callable[[Any], bool] = lambda _: True
) -> Any:
    """The JSON data that `find` learns by running commands, from the cache after the first time.

    What the machine may have swayed is found once more, and is not kept if it is still in doubt. What a
    missing program may have swayed, as it may any finding with a `reason` to reject, is kept only until the
    sandbox's programs change.
    """
    path = cache_root() / name
    private.make_folder(path.parent)
    private.restrict(path.parent)
    with filelock.FileLock(path.with_name(f"{path.name}.lock")):
        with suppress(FileNotFoundError, ValueError, KeyError):  # a crash may leave an empty file
            record = json.loads(path.read_bytes())
            if record["programs"] is None or record["programs"] == _programs(sandbox):
                return record["found"]
        for _ in range(2):
            with examining_failures() as doubts:
                found = json.loads(json.dumps(find()))
            if not doubts.short_of_resources:
                break
        if keep(found) and not doubts.short_of_resources:
            rejected = isinstance(found, dict) and "reason" in found
            programs = _programs(sandbox) if doubts.missing_program or rejected else None
            lines.replace(path, json.dumps({"found": found, "programs": programs}).encode())
        return found


def _programs(sandbox: Sandbox) -> str:
    folders = sandbox.env.get("PATH", sandbox.search_path).split(os.pathsep)
    readable = [Path(folder) for folder in folders if os.access(folder, os.R_OK)]
    return digest(*sorted(program.name for folder in readable for program in folder.glob("*")))
