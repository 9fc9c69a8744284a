"""Search by symbol in place of text. The bet: an exact answer keeps the wrong files out."""

import json
import re
from dataclasses import replace

from context_trials.harness.core.settings import settings
from context_trials.harness.core.strategy import Context, Setup, Strategy
from context_trials.harness.core.tool import Result, Tool, ToolError, schema

# From the start of a line, over code and whole strings, but into no comment and no string.
_CODE = r"""^(?:[^#'"\n]|'[^'\n]*'|"[^"\n]*")*?"""
_DEFINITION = r"^[ \t]*(?:async[ \t]+)?(?:def|class)[ \t]+NAME\b|^NAME[ \t]*(?::[^=\n]*)?=(?!=)"
_REFERENCE = rf"^(?!{_DEFINITION}){_CODE}\bNAME\b"


@settings
class Symbols(Strategy):
    """Two tools replace `search`, and run through it. They know Python line by line, as a tags file does.

    So they do not tell apart two symbols of one name, and take a line inside a long string for code.
    """

    stored_as = "Symbols"

    def open(self, setup: Setup, ctx: Context) -> Setup:
        if (search := setup.callable.get("search")) is None:
            return setup

        def tool(name: str, description: str, pattern: str) -> Tool:
            def find(ctx: Context, symbol: str) -> Result:
                if not (bare := symbol.removesuffix("()").rpartition(".")[2]).isidentifier():
                    raise ToolError("give the name of one function, class or variable")
                ctx.acted("symbol")
                found = search.call(ctx, json.dumps({"pattern": f"(?-i:{pattern.replace('NAME', bare)})"}))
                lines = (line for line in found.text.splitlines() if re.match(r"[^:]*\.pyi?:\d|\[", line))
                return found if found.error else Result("\n".join(lines) or "No match.")

            return Tool(name, description, find, schema(symbol="string"))

        return replace(
            setup,
            tools=(
                *(own for own in setup.tools if own is not search),
                tool("find_definition", "Find the file and line that define a symbol.", _DEFINITION),
                tool("find_references", "Find the lines of code that use a symbol.", _REFERENCE),
            ),
        )
