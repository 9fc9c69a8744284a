"""SWE-bench's rows, from the hub, a local folder or a file."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.settings import settings
from context_trials.tasks.file import read_rows
from context_trials.tasks.hub import commit_of, load_dataset
from context_trials.tasks.rows import Text, clean_row, from_json_cell, naming_row

FILE = r"(?i).*\.(jsonl?|ndjson|ya?ml|[ct]sv|parquet)"


Tests = Annotated[tuple[str, ...], BeforeValidator(from_json_cell)]


class Unusable(Exception):
    """Why an instance cannot be graded here. It is left out, and the others go on."""


@settings
class Instance:
    """The columns that we use. The hints are never even loaded."""

    stored_as = "Instance"
    instance_id: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    repo: Text
    version: str = ""
    problem_statement: Text
    patch: Text
    test_patch: str = ""
    fail_to_pass: Tests
    pass_to_pass: Tests = ()
    # Rows for swebench 5 have these, and classic rows do not.
    image: str | None = None
    eval_script: str | None = None
    log_parser: str | None = None
    eval_type: str | None = None
    image_assets: Any = None


def load_instances(path: str, split: str, revision: str | None) -> tuple[list[Instance], str | None]:
    """The instances, and the commit that they come from if that is the hub."""
    local = Path(path).expanduser()
    if local.is_file() or re.fullmatch(FILE, path):
        return _validate(rows_with_patches(local), path), None
    commit = None if local.exists() else commit_of(path, revision)
    rows = enumerate(load_dataset(path, None, split, commit), 1)
    return _validate(((f"row {number}", row) for number, row in rows), path), commit


def rows_with_patches(path: Path) -> Iterable[tuple[str, Any]]:
    if path.suffix.lower() not in (".jsonl", ".ndjson", ".json", ".parquet"):
        raise BadInput(f"{path}: use .jsonl, .json or .parquet, which keep a patch's white space")
    return read_rows(path)


def _validate(rows: Iterable[tuple[str, Any]], source: str) -> list[Instance]:
    columns = {column.name for column in fields(Instance)}
    instances: dict[str, Instance] = {}
    for place, row in rows:
        with naming_row(source, place):
            if not isinstance(row, Mapping):
                raise ValueError("an instance is an object with keys such as instance_id")
            instance = Instance(**{key: value for key, value in clean_row(row).items() if key in columns})
            if instance.instance_id in instances:
                raise ValueError(f"duplicate instance_id {instance.instance_id!r}")
        instances[instance.instance_id] = instance
    return list(instances.values())
