"""SWE-bench's own formats: instances, from the hub, a local folder or a file, and predictions for them."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.files import lines
from context_trials.harness.core.files.text import column_name
from context_trials.harness.core.settings import digest, settings
from context_trials.harness.store.folder import RunFolder
from context_trials.harness.store.schema import StudyRecord, Trace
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


@settings
class Prediction:
    instance_id: Text
    model_name_or_path: str | None = None
    model_patch: str | None  # it must be there: a file without it would otherwise score 0


def read_predictions(path: Path) -> list[Prediction]:
    if not path.is_file():
        raise BadInput(f"there is no predictions file {path}")
    keys = {key.name for key in fields(Prediction)}
    found: dict[tuple[str | None, str], Prediction] = {}
    for place, row in _rows(path):
        with naming_row(path, place):
            one = Prediction(**{column_name(key): row[key] for key in row if column_name(key) in keys})
            if found.setdefault((one.model_name_or_path or None, one.instance_id), one) is not one:
                raise ValueError(f"a second prediction for {one.instance_id} by the same model")
    if not found:
        raise BadInput(f"{path} has no predictions")
    return list(found.values())


def _rows(path: Path) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for place, row in rows_with_patches(path):
        if not isinstance(row, Mapping):
            raise BadInput(f"{path}, {place}: a prediction is an object with instance_id and model_patch")
        if all(isinstance(value, Mapping) for value in row.values()):  # by instance, as SWE-agent writes them
            yield from ((str(name), {"instance_id": name, **value}) for name, value in row.items())
        else:
            yield place, row


def write_predictions(folder: RunFolder, study: StudyRecord) -> None:
    """A file for each arm and trial. An episode that ended in `error` has no line."""
    scored = {record["key"]: record["success"] is not None for record in folder.records()}
    base = folder.path / "predictions" / _slug(study.suite, study.model, study.condition)
    for earlier in list(base.glob("*/trial-*/predictions.jsonl")):
        with suppress(OSError):  # a folder stays if the user has put something in it
            earlier.unlink()
            earlier.parent.rmdir()
            earlier.parent.parent.rmdir()
    for trial in range(study.trials):
        patches: dict[str, dict[str, str]] = {arm: {} for arm in study.arms}
        for task in study.tasks:
            journal = folder.read_journal(study.unit_key(task, trial))
            for arm in study.arms:
                key = study.episode_key(task, trial, arm)
                if scored.get(key) and (trace := journal.get("trace", key, Trace)):
                    patches[arm][task] = trace.artifacts.get("patch", "")
        for arm, of_arm in patches.items():
            # swebench keeps a verdict under this name and the run id, whatever the patch was.
            name = _slug(study.model, arm, f"trial-{trial}", digest(json.dumps(of_arm))[:10])
            rows = (
                Prediction(instance_id=i, model_name_or_path=name, model_patch=p) for i, p in of_arm.items()
            )
            file = base / _slug(arm) / f"trial-{trial}" / "predictions.jsonl"
            lines.replace(file, "".join(json.dumps(asdict(row)) + "\n" for row in rows).encode())


def _slug(*parts: str) -> str:
    """Fit for a folder's name and for a container's. Two names never get the same one."""

    def safe(part: str) -> str:
        plain = re.sub(r"[^A-Za-z0-9_.-]+", "-", part)[:60].strip("-.")
        return part if plain == part else f"{plain}-{digest(part)[:4]}"

    return ".".join(safe(part) for part in parts if part)
