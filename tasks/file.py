"""Tasks from the user's own file: JSON Lines, JSON, YAML, CSV or Parquet."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.files.text import MAX_BYTES, read_csv, read_text
from context_trials.harness.core.notices import notify
from context_trials.harness.core.settings import settings
from context_trials.harness.core.task import Subject, Suite, Task
from context_trials.tasks.rows import repeated_key, tasks_from

Rows = Iterator[tuple[str, Any]]
MAX_VALUES = 1_000_000  # in one task of a YAML file
_GAP = re.compile(r"[\s,]*")
GRADING_KEYS = ("expect", "reject", "check")
_GLUED_COMMENT = re.compile(r"[ \t]+(#[^\s#]+)")  # people put a space after the # of a real comment


@settings
class TaskFile(Suite):
    name: str = "file"
    path: Path

    def tasks(self, subject: Subject) -> list[Task]:
        path = self.path.expanduser()
        return tasks_from(read_rows(path), path)


def read_rows(path: Path, headers: tuple[list[str], ...] = (["prompt"], ["steps"])) -> Rows:
    """Each row with its place in the file. A CSV's header is the row that has one of `headers`."""
    readers: dict[str, Callable[[Path], Rows]] = {
        **dict.fromkeys([".jsonl", ".ndjson", ".json"], _json),
        **dict.fromkeys([".yaml", ".yml"], _yaml),
        **dict.fromkeys([".csv", ".tsv"], lambda p: ((f"line {n}", row) for n, row in read_csv(p, *headers))),
        ".parquet": _parquet,
    }
    if not path.is_file():
        raise BadInput(f"tasks.path: there is no file {path}")
    if path.suffix.lower() not in readers:
        raise BadInput(f"{path}: the name of a task file ends in one of {', '.join(readers)}")
    try:
        yield from readers[path.suffix.lower()](path)
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply: the limit is a few hundred levels") from None


def _json(path: Path) -> Rows:
    """One object after another, bare or in a list, however they are spread over lines."""
    text = read_text(path).rstrip()
    decoder = json.JSONDecoder(parse_float=str, object_pairs_hook=_object)  # 1.10 must stay 1.10
    listed = text.lstrip().startswith("[") and text.endswith("]")
    position, end = (text.index("[") + 1, len(text) - 1) if listed else (0, len(text))
    line, counted = 1, 0
    while (position := _GAP.match(text, position).end()) < end:  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, position), position
        try:
            row, position = decoder.raw_decode(text, position)
        except ValueError as error:
            raise BadInput(f"{path}, line {line}: not valid JSON ({error})") from None
        if isinstance(row, dict) and list(row) == ["tasks"] and isinstance(row["tasks"], list):
            yield from ((f"task {number}", task) for number, task in enumerate(row["tasks"], 1))
        else:
            yield f"line {line}", row


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs) and (key := repeated_key(pairs)):
        raise ValueError(f"the key {key!r} is given twice")
    return found


class _TextLoader(yaml.SafeLoader):
    """Scalars stay as they were typed. Plain YAML would make `no` False, `007` 7 and `1.10` 1.1."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [entry for entry in resolvers if entry[0].endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def _yaml(path: Path) -> Rows:
    sizes: dict[yaml.Node, int] = {}
    text = read_text(path)
    try:
        loader = _TextLoader(text)
        while loader.check_node():
            node: Any = loader.get_node()
            check_node(node, text, path, set())
            if isinstance(node, yaml.MappingNode) and [key.value for key, _ in node.value] == ["tasks"]:
                node = node.value[0][1]
            for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
                if _expanded(item, sizes) > MAX_VALUES:
                    line = item.start_mark.line + 1
                    raise BadInput(
                        f"{path}, line {line}: aliases expand past the limit of {MAX_VALUES:,} values"
                    )
                if (row := loader.construct_document(item)) is not None:
                    yield f"line {item.start_mark.line + 1}", row
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadInput(f"{path}, line {line}: not valid YAML ({error.problem})") from None
    except yaml.YAMLError as error:
        raise BadInput(f"{path}: not valid YAML ({error})") from None


def _expanded(node: yaml.Node, sizes: dict[yaml.Node, int]) -> int:
    """How many values a node holds once its aliases are written out. A few lines can stand for billions."""
    if isinstance(node, yaml.ScalarNode):
        return 1
    if node not in sizes:
        inner = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        sizes[node] = 1 + sum([_expanded(item, sizes) for item in inner])
    return sizes[node]


def _parquet(path: Path) -> Rows:
    import pyarrow
    import pyarrow.parquet

    try:
        if path.stat().st_size > MAX_BYTES:
            raise BadInput(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
        rows = pyarrow.parquet.read_table(path).to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise BadInput(f"{path}: not a readable Parquet file ({error})") from None
    for number, row in enumerate(rows, 1):
        yield f"row {number}", {key: value for key, value in row.items() if key != "__index_level_0__"}


def check_node(node: yaml.Node, text: str, path: Path, seen: set[yaml.Node], key: str = "") -> None:
    """Find valid YAML that does not say what its author meant.

    Call it before the node is constructed, which merges other keys into it. `key` is the node's own.
    """
    if node in seen:
        return
    seen.add(node)
    place = f"{path}, line {node.start_mark.line + 1}"
    if isinstance(node, yaml.MappingNode):
        pairs = [(str(name.value), value) for name, value in node.value if isinstance(name, yaml.ScalarNode)]
        if repeated := repeated_key((name, value.value) for name, value in pairs):
            raise BadInput(f"{place}: the key {repeated!r} is given twice")
        for name, value in pairs:
            check_node(value, text, path, seen, name.lower())
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            check_node(item, text, path, seen, key)
    elif isinstance(node, yaml.ScalarNode) and not node.style:
        comment = _GLUED_COMMENT.match(text, node.end_mark.index)
        if comment:
            said = f"{place}: YAML takes {comment[1]} for a comment. If it belongs to {key}, quote the value"
            if key in GRADING_KEYS and not node.value:
                raise BadInput(said)
            notify(f"Warning: {said}.")
        elif key in GRADING_KEYS and node.tag.endswith(":null"):
            notify(f"Warning: {place}: {key} has no value, so it checks nothing.")
