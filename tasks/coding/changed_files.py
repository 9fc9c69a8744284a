"""Tell the agent which files a move to another commit changed, so that all else it has read still counts."""

from collections import Counter
from collections.abc import Sequence

from context_trials.harness.core.workspace_state import Tree, changes_between

MAX_NAMES = 20  # in each of the three lists
NAME_CHARS = 120
MOVED = "I have moved the workspace to another commit, in place of your edits."
THE_REST = "The project's other files are as you left them."


def describe_move(left: Tree, now: Tree) -> str:
    """One paragraph. `left` is the workspace as the agent left it, with its own edits."""
    names = list(changes_between(left, now))
    if not names:
        return f"{MOVED} The project's files are as you left them."
    kinds = {
        "Changed": [name for name in names if name in left and name in now],
        "New": [name for name in names if name not in left],
        "Removed": [name for name in names if name not in now],
    }
    lists = [f"{kind}: {_listed(some)}" for kind, some in kinds.items() if some]
    return "\n".join([MOVED, *lists, THE_REST])


def _listed(names: Sequence[str]) -> str:
    """In a long list, folders stand for their deeper files."""
    for depth in range(max(name.count("/") for name in names), -1, -1):
        places = {name: _place(name, depth) for name in names}
        counts = Counter(places.values())
        if len(counts) <= MAX_NAMES:
            break
    entries = {
        place: _shown(name) if counts[place] == 1 else f"{counts[place]} files in {_shown(place)}"
        for name, place in places.items()
    }
    shown = list(entries)[:MAX_NAMES]
    others = len(names) - sum(counts[place] for place in shown)
    return ", ".join(entries[place] for place in shown) + (f", and {others} more" if others else "")


def _place(name: str, depth: int) -> str:
    """The file itself, or the folder that holds it if it lies under more than `depth` of them."""
    parts = name.split("/")
    return name if len(parts) <= depth + 1 else "/".join(parts[: depth + 1]) + "/"


def _shown(name: str) -> str:
    name = name if name.isprintable() else ascii(name)
    return name if len(name) <= NAME_CHARS else f"...{name[-NAME_CHARS:]}"
