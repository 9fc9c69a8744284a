"""The steps of coding sessions: was the work done, was what was said kept to, and after how many cuts?"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from context_trials.harness.analysis.groups import GROUP, Group
from context_trials.harness.store.schema import Trace

COLUMNS = [*GROUP, "arm", "task", "step", "measure", "passed", "cuts"]


def session_steps(groups: Iterable[Group]) -> pd.DataFrame:
    """A row for each step's `work`, and for `kept` where the step depends on something said.

    A step that was never reached has failed, and has no `cuts`. Nor has any step of an imported CSV.
    """
    rows: list[tuple[object, ...]] = []
    for group in groups:
        if "session_steps" in group.scored:
            for episode in group.scored.dropna(subset="session_steps").to_dict("records"):
                stored = group.find_trace(episode)
                rows += _steps(episode, _cuts_by_step(stored.trace) if stored else None)
    return pd.DataFrame(rows, columns=COLUMNS).astype({"cuts": "Int64"})


def _steps(episode: Mapping[Any, Any], cuts: Counter[int] | None) -> Iterator[tuple[object, ...]]:
    names = [episode[name] for name in (*GROUP, "arm", "task")]
    for step in range(1, int(episode["session_steps"]) + 1):
        counted_after = {"work": 0}
        if pd.notna(episode.get(f"said_{step}")):
            # A request stays in view for the whole of its own step, so only later cuts can remove it.
            counted_after["kept"] = int(episode[f"said_{step}"])
        for measure, first in counted_after.items():
            passed: Any = episode.get(f"{measure}_{step}")
            if pd.isna(passed):
                yield *names, step, measure, 0, None
            else:
                count = None if cuts is None else sum(cuts[one] for one in range(first + 1, step + 1))
                yield *names, step, measure, int(passed), count


def _cuts_by_step(trace: Trace) -> Counter[int]:
    """Steps count from 1. A cut belongs to the call that follows it, and with none it changed nothing."""
    cuts = (act for act in trace.acts if act.kind == "reduce" and act.call < len(trace.calls))
    return Counter(trace.calls[act.call].step + 1 for act in cuts)
