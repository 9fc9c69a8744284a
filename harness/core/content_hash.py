"""A hash of settings together with the user's code behind them. Our own code has a `version` instead.

`fingerprint` names things in a run folder and may never change. This goes further, to decide whether a
recorded result still holds: it covers default arguments, partials, closures, code that was typed into a
notebook, and every module of the user's that the code imports. It cannot see data that code reads as it runs.
"""

import ast
import dataclasses
import functools
import hashlib
import importlib.util
import json
import re
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from context_trials.harness.core.settings import INCIDENTAL, digest, kind_of

PLAIN = (str, int, float, bool, type(None))
# Of the members of a class that start with two underscores, these are written by people.
SPECIAL_METHODS = ("__init__", "__post_init__", "__call__")


def package_of(code: object) -> list[str]:
    """The package that defines a function or an object's class, unless it is ours or Python's."""
    package = str(getattr(code, "__module__", "builtins")).partition(".")[0]
    return [] if package == "context_trials" or package in sys.stdlib_module_names else [package]


class ContentHasher:
    """Call it with any values. It remembers the files that it has read, so make one for each launch."""

    def __init__(self) -> None:
        self.seen: dict[int, object] = {}  # holds each object, so that its id is not used again
        self._packages: tuple[str, ...] = ()
        self._known: dict[tuple[str, tuple[str, ...]], list[str]] = {}

    def __call__(self, *values: object, packages: Iterable[str] = ()) -> str:
        """The code of `packages` is covered like the user's own, even where it is installed."""
        self._packages = tuple(sorted({f"{package}." for package in packages}))
        return digest(json.dumps(self.describe(values)))

    def describe(self, value: Any) -> object:
        """As JSON data."""
        if isinstance(value, PLAIN):
            return value
        if isinstance(value, tuple | list):
            return [item if isinstance(item, PLAIN) else self.describe(item) for item in value]
        if id(value) in self.seen:
            return "itself"
        self.seen[id(value)] = value
        try:
            return self._describe_object(value)
        finally:
            del self.seen[id(value)]

    def _describe_object(self, value: Any) -> object:
        if isinstance(value, Mapping):
            return self.describe(list(value.items()))
        if isinstance(value, set | frozenset):
            return sorted(json.dumps(self.describe(item)) for item in value)
        if isinstance(value, re.Pattern):
            return [str(value.pattern), value.flags]
        if isinstance(value, functools.partial):
            return self.describe([value.func, value.args, value.keywords])
        if isinstance(value, types.MethodType):
            return self.describe([value.__func__, value.__self__])
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, types.CodeType):
            return self.describe([value.co_code, value.co_names, value.co_consts])
        if isinstance(value, types.ModuleType):
            return self._sources(value.__name__) if self._is_users(value.__name__) else value.__name__
        if isinstance(value, type):
            return [
                self._class(kind) for kind in value.__mro__ if self._is_users(kind.__module__)
            ] or kind_of(value)
        if isinstance(value, property):
            return self.describe(value.fget)
        if isinstance(value, functools.cached_property):
            return self.describe(value.func)
        if hasattr(value, "__wrapped__"):  # a static method, or a function under a decorator such as `cache`
            return self.describe(value.__wrapped__)
        with suppress(TypeError, ValueError):  # bytes and arrays
            return hashlib.sha256(bytes(memoryview(value))).hexdigest()
        return [self.describe(type(value)), getattr(value, "version", None), self._state(value)]

    def _state(self, value: Any) -> object:
        if dataclasses.is_dataclass(value):
            # A field at its default is left out, so that adding one makes nothing stale.
            fields = [field for field in dataclasses.fields(value) if field.metadata != INCIDENTAL]
            state = {f.name: getattr(value, f.name) for f in fields if not _at_default(value, f)}
        elif self._is_users(type(value).__module__):
            slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
            state = {name: getattr(value, name, None) for name in (*getattr(value, "__dict__", ()), *slots)}
        elif isinstance(value, PurePath) or not hasattr(value, "__dict__"):
            return re.sub(r" at 0x\w+", "", repr(value))
        else:
            state = {name: item for name, item in vars(value).items() if not name.startswith("_")}
        return self.describe(state)

    def _function(self, function: types.FunctionType) -> object:
        module = function.__globals__.get("__name__", "")
        captured = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the cell is empty
                captured.append(cell.cell_contents)
        parts = [function.__qualname__, captured, function.__defaults__, function.__kwdefaults__]
        if not self._is_users(module):
            return self.describe(parts)
        names = sorted(set(_global_names(function.__code__)) & function.__globals__.keys())
        used = {name: function.__globals__[name] for name in names if not name.startswith("__")}
        if _read_module(module)[0]:
            # The file says the rest. Its lists and objects may be state that changes as the code runs.
            used = {name: item for name, item in used.items() if isinstance(item, PLAIN)}
            if function.__name__ != "<lambda>":
                return self.describe([*parts, used, self._sources(module)])
        imported = [self._sources(name) for name in _global_names(function.__code__) if name not in used]
        code = [function.__code__, self._sources(module), list(filter(None, imported))]
        return self.describe([*parts, used, code])

    def _class(self, kind: type) -> object:
        members = {
            name: member
            for name, member in vars(kind).items()
            if name in SPECIAL_METHODS or not name.startswith(("__", "_abc_"))
        }
        return [kind.__qualname__, self._sources(kind.__module__), self.describe(members)]

    def _sources(self, module: str) -> list[str]:
        """The hash of a module's file, and of each module of the user's that it imports, however far down."""
        if (module, self._packages) not in self._known:
            found: dict[str, str] = {}
            waiting = [module]
            while waiting:
                name = waiting.pop()
                if name not in found and self._is_users(name):
                    found[name], imports = _read_module(name)
                    waiting += imports
            self._known[module, self._packages] = [found[name] for name in sorted(found) if found[name]]
        return self._known[module, self._packages]

    def _is_users(self, module: str) -> bool:
        package = module.partition(".")[0]
        if f"{module}.".startswith(self._packages):
            return True
        if package == "context_trials" or package in sys.stdlib_module_names:
            return False
        path = _find_module(package)
        return path is None or not {"site-packages", "dist-packages"} & set(path.parts)


def _at_default(value: object, field: "dataclasses.Field[Any]") -> bool:
    held = getattr(value, field.name)
    return isinstance(held, (*PLAIN, tuple)) and type(held) is type(field.default) and held == field.default


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


def _find_module(name: str) -> Path | None:
    """Its file, or a package's folder, without importing anything."""
    if file := getattr(sys.modules.get(name), "__file__", None):
        return Path(file).parent if Path(file).name == "__init__.py" else Path(file)
    parent, _, last = name.rpartition(".")
    if parent:
        folder = _find_module(parent)
        places = [folder / last, folder / f"{last}.py"] if folder else []
        return next((place for place in places if place.exists()), None)
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    places = (
        [Path(place) for place in (spec.submodule_search_locations or [spec.origin or ""])] if spec else []
    )
    return places[0] if places else None


_loaded: dict[str, tuple[object, tuple[str, list[str]]]] = {}


def _read_module(name: str) -> tuple[str, list[str]]:
    """The hash of its file, and all that it may import.

    A loaded module is read once: if its file is edited afterwards, it is still the old code that runs.
    """
    module = sys.modules.get(name)
    load = getattr(module, "__spec__", None) or module  # a reload makes a new spec
    if load is not None and name in _loaded and _loaded[name][0] is load:
        return _loaded[name][1]
    path, package = _find_module(name), name.rpartition(".")[0]
    if path and path.is_dir():
        path, package = path / "__init__.py", name
    source = path.read_bytes() if path and path.is_file() else b""
    found = hashlib.sha256(source).hexdigest() if source else "", [package, *_imports(source, package)]
    _loaded[name] = load, (found[0], list(filter(None, found[1])))
    return _loaded[name][1]


def _imports(source: bytes, package: str) -> Iterator[str]:
    """Those inside functions too. In `from a import b`, `b` may be a module."""
    with suppress(SyntaxError, ValueError):  # such as a compiled module
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield base
                yield from (f"{base}.{alias.name}" for alias in node.names)
