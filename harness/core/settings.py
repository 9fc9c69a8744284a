"""Frozen, validated settings classes, and the hash that says whether two settings are the same."""

import dataclasses
import hashlib
import inspect
import json
import reprlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path, PurePath
from typing import Annotated, Any, TypeVar, cast, dataclass_transform

import pydantic

T = TypeVar("T")

Share = Annotated[float, pydantic.Field(gt=0, le=1)]
# Field metadata for what changes no result, such as a key or a timeout.
INCIDENTAL = {"incidental": True}
# Field metadata for what only `ContentHasher` covers: it can make a result stale, but renames no record.
CONTENT_ONLY = {"content_only": True}


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(dataclasses.field,))
def settings(cls: type[T]) -> type[T]:
    """A frozen dataclass that checks its types and refuses unknown keys."""
    config = pydantic.ConfigDict(extra="forbid", arbitrary_types_allowed=True, coerce_numbers_to_str=True)
    return cast(type[T], pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=config))


def only_with(switch: str) -> dict[str, str]:
    """Field metadata for a setting that changes nothing while the setting `switch` is at its default.

    It is then left out of the hash, so that adding it makes no recorded episode stale.
    """
    return {"only_with": switch}


def explain(error: pydantic.ValidationError, prefix: str = "") -> str:
    """The first fault of a validation error, in one line."""
    first = error.errors()[0]
    where = ".".join(str(part) for part in (prefix, *first["loc"]) if part != "")
    if first["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
        return f"{where}: unknown key"
    if first["type"] in ("value_error", "missing"):
        return f"{where}: {first['msg'].removeprefix('Value error, ')}".removeprefix(": ")
    return f"{where}: {first['msg']}, not {reprlib.repr(first['input']):.80}"


def digest(*parts: str) -> str:
    """80 bits: short enough to store with every record, long enough never to collide in a study."""
    data = "".join(f"{len(part)}:{part}" for part in parts)
    return hashlib.sha256(data.encode(errors="surrogatepass")).hexdigest()[:20]


def kind_of(cls: type) -> str:
    """The name under which a class is hashed and recorded.

    A public class has its own name, which never changes. Any other class of ours that reaches a run folder
    declares `stored_as`, so that it can be renamed. A subclass does not inherit that.
    """
    return str(vars(cls).get("stored_as", cls.__qualname__))


def fingerprint(*values: object) -> str:
    """A hash of each value's kind, `version` and settings, and of the source of a user's own code.

    Fields that are None are left out, so that a new optional setting keeps old episodes current.
    """
    return digest(json.dumps(values, default=_describe, sort_keys=True))


def _describe(value: Any) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(fingerprint(item) for item in value)
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if inspect.isfunction(value):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__qualname__, _own_source(value), [item for item in captured if item is not value]]
    if isinstance(value, type):
        return [kind_of(value), _own_source(value)]
    if dataclasses.is_dataclass(value):
        known = dataclasses.fields(value)
        off = [field.name for field in known if _at_default(value, field)]
        fields = {
            field.metadata.get("alias", field.name): getattr(value, field.name)  # as it is stored
            for field in known
            if field.metadata not in (INCIDENTAL, CONTENT_ONLY) and field.metadata.get("only_with") not in off
        }
    elif isinstance(value, PurePath) or not hasattr(value, "__dict__"):
        return str(value)
    else:
        fields = {name: item for name, item in vars(value).items() if not name.startswith("_")}
    fields = {name: item for name, item in fields.items() if item is not None}
    sources = [source for cls in type(value).__mro__ if (source := _own_source(cls))]
    return [kind_of(type(value)), getattr(value, "version", None), sources, fields]


def _at_default(value: object, field: "dataclasses.Field[Any]") -> bool:
    return "only_with" in field.metadata and bool(getattr(value, field.name) == field.default)


@cache
def _own_source(code: Any) -> str:
    """The hash of the file that defines a user's code. Ours carries a `version` instead."""
    if code.__module__.split(".")[0] in ("context_trials", "builtins", "typing", "abc"):
        return ""
    try:
        return hashlib.sha256(Path(inspect.getfile(code)).read_bytes()).hexdigest()
    except (OSError, TypeError):  # typed at a prompt: there is no file
        return ""
