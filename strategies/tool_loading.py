"""Where the schemas of a large tool catalogue go. The bet: most tools are in the way."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from pydantic import PositiveInt

from context_trials.harness.core.settings import settings
from context_trials.harness.core.strategy import Context, Setup, Strategy
from context_trials.harness.core.tool import Result, Tool, ToolError, schema
from context_trials.strategies.prompts import fill, prompt_field

INDEX_CHARS = 60  # of a document's first line or a tool's description


@settings
class ToolLoading(Strategy):
    """It touches nothing but the catalogue.

    masked: every schema is sent, and only the tools whose words best match the request can be called.
    prefix: an index is sent, and a tool that is asked for joins the tool list.
    results: an index is sent, and a schema arrives as a tool result, as under `lazy-load`.
    """

    stored_as = "ToolLoading"
    schemas: Literal["masked", "prefix", "results"] = "results"
    at_a_time: PositiveInt = 5  # how many a mask leaves callable
    mask_note: str = prompt_field("tools", "mask_note")
    prefix_index: str = prompt_field("tools", "prefix_index")
    results_index: str = prompt_field("lazy-load", "tool_index")

    def open(self, setup: Setup, ctx: Context) -> Setup:
        if not (catalogue := setup.catalogue):
            return setup
        if self.schemas == "masked":
            ctx.acted("mask")
            masked = tuple(self._masked(tool, catalogue) for tool in catalogue)
            return replace(setup, catalogue=masked, notes=(*setup.notes, self.mask_note))
        ctx.acted("index")
        prefix = self.schemas == "prefix"
        template = self.prefix_index if prefix else self.results_index
        loader, *others = [_adding_tool(catalogue)] if prefix else loading_tools(catalogue)

        def load(ctx: Context, name: str) -> str | Result:
            loaded = loader.run(ctx, name=name)
            ctx.store[f"loaded {name}"] = ""
            return loaded

        return replace(
            setup,
            tools=(*setup.tools, replace(loader, run=load), *others),
            catalogue=tuple(_once_loaded(tool, loader.name) for tool in catalogue),
            notes=(*setup.notes, index(template, {tool.name: tool.description for tool in catalogue})),
        )

    def _masked(self, tool: Tool, catalogue: Sequence[Tool]) -> Tool:
        """The call is refused, since most providers cannot keep a model from making it."""

        def run(ctx: Context, /, **arguments: Any) -> str | Result:
            if tool.name not in (allowed := _ranked(ctx.request.content, catalogue)[: self.at_a_time]):
                raise ToolError(f"{tool.name} cannot be called now. These can: {', '.join(allowed)}")
            return tool.run(ctx, **arguments)

        return replace(tool, run=run)


def index(template: str, entries: Mapping[str, str]) -> str:
    """Each name, with the opening of its text."""

    def opening(text: str) -> str:
        line = text.strip().partition("\n")[0].partition(". ")[0]
        return line if len(line) <= INDEX_CHARS else f"{line[:INDEX_CHARS]}…"

    return fill(template, index="\n".join(f"{name}: {opening(text)}" for name, text in entries.items()))


def loading_tools(catalogue: Sequence[Tool]) -> list[Tool]:
    def load_tool(ctx: Context, name: str) -> str:
        return json.dumps(_find(name, catalogue).spec.schema)

    def call_tool(ctx: Context, name: str, arguments: Mapping[str, Any] | None = None) -> Result:
        return ctx.call(_find(name, catalogue).name, json.dumps(arguments or {}))

    return [
        Tool("load_tool", "Show the schema of a tool in the index.", load_tool, schema(name="string")),
        Tool("call_tool", "Call a tool in the index.", call_tool, schema(name="string", arguments="object?")),
    ]


def _once_loaded(tool: Tool, loader: str) -> Tool:
    """A model that guessed a tool's arguments from the index would never meet what is being compared."""

    def run(ctx: Context, /, **arguments: Any) -> str | Result:
        if f"loaded {tool.name}" not in ctx.store:
            raise ToolError(f"{tool.name} is not loaded. First call {loader} with its name")
        return tool.run(ctx, **arguments)

    return replace(tool, run=run, listed=False)


def _adding_tool(catalogue: Sequence[Tool]) -> Tool:
    def add_tool(ctx: Context, name: str) -> str:
        ctx.offer(_find(name, catalogue).name)
        return f"{name} is now among your tools. Call it."

    return Tool("add_tool", "Add a tool in the index to your tools.", add_tool, schema(name="string"))


def _find(name: str, catalogue: Sequence[Tool]) -> Tool:
    for tool in catalogue:
        if tool.name == name:
            return tool
    raise ToolError(f"there is no tool {name[:100]!r} in the index")


def _ranked(request: str, catalogue: Sequence[Tool]) -> list[str]:
    """By the words shared with the request, rare ones first. In a tie, the tool with fewer words wins."""

    def words(text: str) -> set[str]:
        return set(re.findall(r"[^\W_]+", text.casefold()))

    own = {tool.name: words(f"{tool.name} {tool.description}") for tool in catalogue}
    uses, asked = Counter(word for some in own.values() for word in some), words(request)
    return sorted(
        own, key=lambda name: (-sum(1 / uses[w] for w in sorted(own[name] & asked)), len(own[name]))
    )
