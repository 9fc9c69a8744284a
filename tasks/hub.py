"""Tasks from a Hugging Face dataset, with a mapping from its columns to a task's keys."""

import re
from collections.abc import Mapping
from dataclasses import field
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.extras import hub_library
from context_trials.harness.core.pins import current_pins, pin_name
from context_trials.harness.core.settings import settings
from context_trials.harness.core.task import Subject, Suite, Task
from context_trials.tasks.rows import STEP_KEYS, TaskRow, tasks_from

COMMIT = "[0-9a-f]{40}"
# A downloaded row may not name a folder on this machine.
KEYS = [key for key in (*STEP_KEYS, *TaskRow.model_fields) if key not in ("repo", "include_ignored")]


@settings
class HubDataset(Suite):
    extra: ClassVar[str] = "hub"

    name: str = "hub"
    path: str  # a dataset's id, or a local folder
    subset: str | None = None
    split: str = "test"
    revision: str | None = None
    # A task's key, and the column that holds it. A column that has a key's name needs no entry.
    columns: Mapping[str, str] = field(default_factory=dict)
    tools: tuple[str, ...] | None = None  # for rows that list none. None: all five

    def tasks(self, subject: Subject) -> list[Task]:
        if unknown := [key for key in self.columns if key not in KEYS]:
            raise BadInput(f"tasks.columns.{unknown[0]}: a task's keys are {', '.join(KEYS)}")
        dataset = load_dataset(self.path, self.subset, self.split, self.revision)
        present = dataset.column_names
        columns = {key: key for key in KEYS if key in present and key not in self.columns.values()}
        columns.update(self.columns)
        missing = [column for column in columns.values() if column.partition(".")[0] not in present]
        if missing or not {"prompt", "steps"} & columns.keys():
            fault = f"has no column {missing[0]!r}" if missing else "needs tasks.columns.prompt=COLUMN"
            raise BadInput(f"{self.path} {fault}. Its columns are: {', '.join(present)}")
        rows = []
        for number, row in enumerate(islice(dataset, None if self.ids else self.limit), 1):
            cells = {key: self._cell(row, name) for key, name in columns.items()}
            rows.append((f"row {number}", {"tools": self.tools} | cells))
        return tasks_from(rows, self.path)

    def _cell(self, row: Any, column: str) -> Any:
        """`answers.text` reaches into a column."""
        try:
            for part in column.split("."):
                row = row[part]
        except (KeyError, TypeError):
            raise BadInput(f"{self.path} has no column {column!r}") from None
        return row


def _pinned_revision(path: str, revision: str | None) -> str | None:
    """`commit_of`, where there is a hub to ask: not for a local folder, nor with HF_HUB_OFFLINE."""
    if Path(path).expanduser().exists():
        return revision
    with hub_library("huggingface_hub", f"the dataset {path} could not be loaded") as hub:
        offline = hub.constants.HF_HUB_OFFLINE
    return recorded_commit(path, revision) or (revision if offline else commit_of(path, revision))


def recorded_commit(path: str, revision: str | None) -> str | None:
    """The commit of a hub dataset that the run folder began with."""
    if revision and re.fullmatch(COMMIT, revision):
        return revision
    pins, name = current_pins(), pin_name("hub", path, revision)
    if commit := pins.recorded.get(name):
        notice = f"This run folder stays on commit {commit[:12]} of {path}. For a later one, use a new out=."
        pins.use(name, commit, notice)
    return commit


def commit_of(path: str, revision: str | None) -> str:
    """The commit that a branch or a tag of a hub dataset stands at now, or stood at when the run began."""
    if commit := recorded_commit(path, revision):
        return commit
    with hub_library(
        "huggingface_hub", f"{path} is not a local file or folder, and the hub did not give it"
    ) as hub:
        commit = str(hub.HfApi().dataset_info(path, revision=revision).sha)
    return current_pins().use(pin_name("hub", path, revision), commit)


def load_dataset(path: str, subset: str | None, split: str, revision: str | None) -> Any:
    revision = _pinned_revision(path, revision)
    with hub_library("datasets", f"the dataset {path} could not be loaded") as datasets:
        # Otherwise it reports a download over the network, even for a local folder.
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
        datasets.disable_progress_bars()
        return datasets.load_dataset(str(Path(path).expanduser()), subset, split=split, revision=revision)
