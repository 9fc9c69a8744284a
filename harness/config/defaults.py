"""A setting's default lives in its class. This copies it into a config, to be shown and recorded."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, get_args

import pydantic
from omegaconf import MISSING

from context_trials.harness.config.build import find_class
from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.secrets import without_secrets


def with_defaults(node: Any) -> Any:
    """A section of a config, with the defaults of the class that it names, or of each class in its stack."""
    if isinstance(node, list):
        return [with_defaults(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "_target_" not in node:
        return {key: with_defaults(value) for key, value in node.items()}
    try:
        target = find_class(node, "")
    except BadInput:  # reported when the section is built, since not every command builds them all
        return node
    defaults = {"_target_": node["_target_"], **class_defaults(target)}
    return _merged(defaults, node)


def _merged(defaults: Any, given: Any) -> Any:
    """So that `model.calls.examples.bash=…` adds one example to the others."""
    if not (isinstance(defaults, dict) and isinstance(given, dict)):
        return given
    return defaults | {key: _merged(defaults.get(key), value) for key, value in given.items()}


def as_config(value: Any) -> dict[str, Any]:
    """Its class and plain settings, for run.json. It is empty for a class that cannot be imported again."""
    kind = type(value)
    if kind.__module__ == "__main__" or "<locals>" in kind.__qualname__ or not dataclasses.is_dataclass(kind):
        return {}
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind) if field.init}
    plain = {name: item for name, item in fields.items() if _is_plain(item)}
    return dict(without_secrets({"_target_": f"{kind.__module__}.{kind.__qualname__}", **plain}))


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, dict):
        return all(isinstance(name, str) and _is_plain(item) for name, item in value.items())
    return isinstance(value, str | int | float | None)


def has_setting(node: Mapping[str, Any], name: str, where: str) -> bool:
    """Whether the config, or the class that it names, has this setting."""
    if name in node:
        return True
    if "_target_" not in node:
        return False
    target = find_class(node, where)
    return callable(target) and name in _setting_names(target)


def class_defaults(target: Any) -> dict[str, Any]:
    """Those that YAML can hold. A required setting is `???`, as in Hydra."""
    # A subclass that is not decorated itself may take other arguments than the fields that it inherits.
    if not isinstance(target, type) or "__dataclass_fields__" not in vars(target):
        return {}
    built_in, names = target.__module__.startswith("context_trials."), _setting_names(target)
    defaults: dict[str, Any] = {}
    for field in dataclasses.fields(target):
        default, factory = field.default, field.default_factory
        if default is factory is dataclasses.MISSING:
            defaults[field.name] = MISSING
        elif built_in and factory is dict:
            defaults[field.name] = {}
        elif built_in and isinstance(factory, type) and dataclasses.is_dataclass(factory):
            defaults[field.name] = pydantic.TypeAdapter(factory).dump_python(
                factory(), mode="json", exclude_none=True
            )
        elif built_in and type(default) is tuple:
            defaults[field.name] = list(default)
        elif default is None or (type(default) in (bool, int, float, str) and (built_in or _is_exact(field))):
            defaults[field.name] = default
    return {name: default for name, default in defaults.items() if name in names}


def _setting_names(target: Any) -> set[str]:
    """A class lists in `unused_settings` the fields that it inherits and ignores."""
    return set(inspect.signature(target).parameters) - set(getattr(target, "unused_settings", ()))


def _is_exact(field: "dataclasses.Field[Any]") -> bool:
    """Whether passing a user's default explicitly builds the same object, and so keeps its fingerprint.

    It does not for `share: float = 1`, which validation turns into 1.0. Nor does it for a text that Hydra
    would interpolate, or that run.json would hide as a secret.
    """
    value, allowed = field.default, (field.type, *get_args(field.type))
    if "${" in str(value) or value == MISSING or without_secrets({field.name: value}) != {field.name: value}:
        return False
    return type(value) in allowed or value in allowed
