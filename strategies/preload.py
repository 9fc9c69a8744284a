"""Put source files into the prompt before the first turn. The bet: fetching costs more than reading."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import PurePosixPath
from typing import Literal

from context_trials.harness.core.settings import settings
from context_trials.harness.core.strategy import Context, Setup, Strategy
from context_trials.harness.core.tool import UNSHOWN

Read = Callable[[str], str | None]  # a file's text or a folder's entries. None: there is none
_PATH = re.compile(r"[\w./-]*\w\.\w+")
_IMPORT = re.compile(r"^[ \t]*(?:from (\.*)([\w.]*) import (\([^)]*\)|.+)|import ([\w., ]+))", re.MULTILINE)
_SIGNATURE = re.compile(r"^[ \t]*(?:(?:async )?def \w+\((?s:.*?)\)(?: -> [^\n]+?)?|class \w[^\n]*?):", re.M)


@settings
class Preload(Strategy):
    """The files become documents. They are read by the task's own `read_file`, under its cap on a result.

    all: every text file that is not hidden.
    named: those that the first request names, and the signatures in the Python modules that they import.
    """

    stored_as = "Preload"
    files: Literal["all", "named"] = "all"

    def open(self, setup: Setup, ctx: Context) -> Setup:
        if (tool := setup.callable.get("read_file")) is None:
            return setup

        def read(caller: object, path: str) -> str | None:
            result = tool.call(caller, json.dumps({"path": path}))
            return None if result.error or "\0" in result.text else result.text

        shown, unshown = cache(partial(read, ctx)), cache(partial(read, UNSHOWN))
        found = (
            _all_files("", shown)
            if self.files == "all"
            else _named_files(setup.first_request, shown, unshown)
        )
        documents, size = {}, 0
        for name, text in found:
            documents[name] = text
            size += ctx.count(text)
            if size > ctx.budget:
                break  # the first turn will overflow, however much more there is
        if documents:
            ctx.acted("preload")
        return replace(setup, documents={**setup.documents, **documents})


def _all_files(folder: str, read: Read) -> Iterator[tuple[str, str]]:
    for name in (read(folder or ".") or "").splitlines():
        if name.startswith("."):
            continue
        if name.endswith("/"):
            yield from _all_files(folder + name, read)
        elif text := read(folder + name):
            yield folder + name, text


def _named_files(request: str, read: Read, skim: Read) -> Iterator[tuple[str, str]]:
    named = {path: text for path in _PATH.findall(request) if (text := read(path))}
    yield from named.items()
    imported = (module for path, text in named.items() for module in _imports(PurePosixPath(path), text))
    for module in dict.fromkeys(imported):
        paths = (f"{root}{module}{end}" for root in ("", "src/") for end in (".py", "/__init__.py"))
        path = next((path for path in paths if skim(path) is not None), None)
        if path and path not in named and (signatures := _SIGNATURE.findall(skim(path) or "")):
            yield f"{path} (signatures only)", "\n".join(f"{signature} ..." for signature in signatures)


def _imports(path: PurePosixPath, text: str) -> Iterator[PurePosixPath]:
    """What may be a module. In `from a import b`, both may."""

    def names(listed: str) -> list[str]:
        return re.findall(r"(?:^|[(,])\s*([\w.]+)", listed)

    for dots, module, members, plain in _IMPORT.findall(text) if path.suffix == ".py" else ():
        base = PurePosixPath(*path.parts[: -len(dots)] if dots else (), *module.split("."))
        if base.parts:
            yield base
        yield from (base.joinpath(*name.split(".")) for name in names(members or plain))
