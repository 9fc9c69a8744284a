"""A row of a task file or of a dataset, checked and made into a task."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.files.folder import Folder
from context_trials.harness.core.files.text import column_name
from context_trials.harness.core.notices import first_few, notify
from context_trials.harness.core.settings import explain
from context_trials.harness.core.task import ALL_TOOLS, Step, Task
from context_trials.harness.core.workspace import Layout
from context_trials.tasks.git_history import History, Repository

STEP_KEYS = ("prompt", "expect", "reject", "check", "needs", "check_files", "solution", "new_conversation")


def from_json_cell(value: Any) -> Any:
    """A flat format holds a list or a mapping as JSON."""
    try:
        return json.loads(value, parse_float=str) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON ({error})") from None


def _phrases(value: Any) -> Any:
    if isinstance(value, str) and re.match(r'\[\s*["\]]', value):
        return from_json_cell(value)
    return value if isinstance(value, list | tuple) else [value]


def _tool_names(value: Any) -> Any:
    return re.findall(r"\w+", value.lower()) if isinstance(value, str) else value


def _mapping(value: Any) -> Any:
    """Parquet gives a map as pairs, and a struct with every row's keys."""
    value = from_json_cell(value)
    if isinstance(value, list) and all(isinstance(pair, tuple) for pair in value):
        value = dict(value)
    return (
        {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value
    )


def _check_paths(files: dict[str, str]) -> dict[str, str]:
    for name in files:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
            raise ValueError(f"{name!r} is not a path inside the workspace")
        if parent := next((folder for folder in path.parents if str(folder) in files), None):
            raise ValueError(f"{parent} is both a file and a folder")
    return files


Text = Annotated[str, Field(pattern=r"\S")]
Phrases = Annotated[tuple[Text, ...], BeforeValidator(_phrases)]
Texts = Annotated[dict[str, str], BeforeValidator(_mapping)]


class _Row(pydantic.BaseModel, extra="forbid", coerce_numbers_to_str=True):
    @pydantic.model_validator(mode="before")
    @classmethod
    def _clean(cls, row: Any) -> Any:
        return clean_row(row) if isinstance(row, Mapping) else row


class StepRow(_Row):
    prompt: Text
    expect: Phrases = ()
    reject: Phrases = ()
    check: Text | None = None
    needs: Phrases = ()
    files: Annotated[Texts, AfterValidator(_check_paths)] = {}
    check_files: Annotated[Texts, AfterValidator(_check_paths)] = {}
    solution: Text | None = None
    new_conversation: bool = False

    @pydantic.model_validator(mode="after")
    def _check_files_need_a_check(self) -> "StepRow":
        if self.check_files and not self.check:
            raise ValueError("check_files are for a check, and this step has none")
        return self

    def step(self) -> Step:
        return Step(**self.model_dump(exclude={"files"}), changes=self.files)


class TaskRow(_Row):
    id: Text
    steps: Annotated[tuple[StepRow, ...], BeforeValidator(from_json_cell), Field(min_length=1)]
    files: Annotated[Texts, AfterValidator(_check_paths)] = {}
    tools: Annotated[tuple[str, ...], BeforeValidator(_tool_names)] = ALL_TOOLS
    repo: Text | None = None
    commit: Text | None = None
    include_ignored: bool = False
    setup: Text | None = None
    rules: Phrases = ()
    documents: Texts = {}
    probes: Annotated[dict[Text, Text], BeforeValidator(_mapping)] = {}
    family: str | None = None
    comment: Any = None

    @pydantic.field_validator("tools")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := [name for name in names if name not in ALL_TOOLS]:
            raise ValueError(f"unknown tool {unknown[0]!r}. The tools are: {', '.join(ALL_TOOLS)}")
        return tuple(dict.fromkeys(names))


def clean_row(row: Mapping[Any, Any]) -> dict[str, Any]:
    """Keys in one spelling, and without the empty cells."""
    pairs = [(column_name(str(key)), value) for key, value in row.items() if value not in (None, "")]
    if key := repeated_key(pairs):
        raise ValueError(f"the key {key!r} is given twice")
    return dict(pairs)


@contextmanager
def naming_row(source: Path | str, place: str) -> Iterator[None]:
    """Report an invalid row as `BadInput` that says where the row is."""
    try:
        yield
    except ValueError as error:
        reason = explain(error) if isinstance(error, pydantic.ValidationError) else error
        raise BadInput(f"{source}, {place}: {reason}") from None


def tasks_from(rows: Iterable[tuple[str, Any]], source: Path | str) -> list[Task]:
    """Each row comes with its place, such as `line 3`, in the file or dataset `source`."""
    tasks: list[Task] = []
    places: dict[str, str] = {}
    folders: dict[tuple[str | None, str | None, bool], Folder] = {}
    weak: dict[str, list[str]] = {}  # places, by what is wrong with their checks
    for place, data in rows:
        with naming_row(source, place):
            row = _validate(data, f"task-{len(tasks) + 1}")
            if row.id in places:
                raise ValueError(f"duplicate task id {row.id!r}, first used on {places[row.id]}")
            if row.commit and not row.repo:
                raise ValueError("commit needs a repo")
            start = row.repo, row.commit, row.include_ignored
            if row.repo and start not in folders:
                folders[start] = _repo(row.repo, row.commit, Path(source), row.include_ignored)
        places[row.id] = place
        steps = tuple(step.step() for step in row.steps)
        if fault := _weak_check(data, steps):
            weak.setdefault(fault, []).append(place)
        layout = Layout(row.files, folders.get(start), row.setup)
        labels = {"family": row.family} if row.family else {}
        given = row.rules, row.documents
        tasks.append(Task(row.id, steps, layout, row.tools, (), *given, labels=labels, probes=row.probes))
    for description in dict.fromkeys(folder.describe() for folder in folders.values()):
        notify(description)
    for fault, where in weak.items():
        notify(f"Warning: {source}, {first_few(where)}: {fault}.")
    return tasks


def _repo(repo: str, commit: str | None, source: Path, include_ignored: bool) -> Folder:
    path = source.parent / Path(repo).expanduser()
    try:
        if commit:
            return _repo_at_commit(Repository.at(path).history(commit, repo, "commit: "), source.resolve())
        return Folder.at(path, source, include_ignored)
    except OSError as error:
        raise ValueError(f"repo: {error.filename}: {error.strerror}") from None


def _repo_at_commit(history: History, source: Path) -> Folder:
    root, path = history.folder(history.newest).path, history.repository.path
    # A committed copy of the task file would give away its answers too.
    committed = root / source.relative_to(path) if source.is_relative_to(path) else None
    return Folder.at(root, committed if committed and committed.is_file() else None, include_ignored=True)


def _weak_check(data: Mapping[Any, Any], steps: tuple[Step, ...]) -> str | None:
    """Why a wrong answer would pass. It is no error: a task may be there only to measure cost."""
    if not any(step.checked for step in steps):
        return "expect, reject and check are all missing or empty, so any answer passes"
    listed = from_json_cell(clean_row(data).get("steps"))
    for step, given in zip(steps, listed or [data], strict=True):
        # A table has both columns in every row, so one of the two may well be empty.
        empty = {column_name(str(key)) for key, value in given.items() if value in ("", [], "[]")}
        if empty & {"expect", "check"} and not (step.expect or step.check):
            return "a step's expect or check is empty, so a wrong answer may pass"
    return None


def _validate(data: Any, default_id: str) -> TaskRow:
    if not isinstance(data, Mapping):
        raise ValueError("a task is an object with keys such as id and prompt")
    row = clean_row(data)
    if step := {key: row.pop(key) for key in STEP_KEYS if key in row}:
        if "steps" in row:
            raise ValueError(f"{next(iter(step))} belongs inside `steps`, since this task has them")
        row["steps"] = [StepRow.model_validate(step)]
    elif "steps" not in row:
        raise ValueError("a task needs a prompt, or steps")
    return TaskRow.model_validate({"id": default_id, **row})


def repeated_key(pairs: Iterable[tuple[str, object]]) -> str | None:
    """A key with two values, of which a parser would keep only the last."""
    seen: dict[str, object] = {}
    for key, value in pairs:
        first = seen.setdefault(key, value)
        if first is not value and first != value and key not in ("comment", "<<"):
            return key
    return None
