"""Things that the user must hear of, though the work goes on."""

import sys
from collections.abc import Sequence


def notify(text: str) -> None:
    """One line on stderr. It may quote a stranger's file, so nothing in it can drive the terminal."""
    sys.stderr.write(one_line(text) + "\n")


def one_line(text: str) -> str:
    """With a space for each line break and control character."""
    return "".join(c if c.isprintable() else " " for c in text)


def printable(text: str) -> str:
    """With its lines and tabs, but no other control character, which a terminal would obey."""
    return "".join(c if c.isprintable() or c in "\n\t" else "\ufffd" for c in text)


def dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 1 else f"${usd:.4f}"


def first_few(names: Sequence[str], shown: int = 3) -> str:
    listed = ", ".join(names[:shown])
    return f"{listed} and {len(names) - shown:,} more" if len(names) > shown else listed
