"""Our own episodes as logs: one for each task and trial of a run folder."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

from context_trials.harness.core.errors import BadInput
from context_trials.harness.logs.builder import Builder
from context_trials.harness.logs.log import Entry, Log, Recorded
from context_trials.harness.proxy.recording import SUITE as SERVED
from context_trials.harness.store.folder import RunFolder
from context_trials.harness.store.schema import Cell, Trace


def read_run(path: Path) -> Iterator[Log]:
    folder, found = RunFolder(path), False
    for cell in folder.manifest.cells:
        for task, trial in product(cell.tasks, range(cell.trials)):
            journal = folder.read_journal(cell.unit_key(task, trial))
            traces = {a: journal.get("trace", cell.episode_key(task, trial, a), Trace) for a in cell.arms}
            if usable := {arm: trace for arm, trace in traces.items() if trace and _is_whole(trace)}:
                arm = max(usable, key=lambda arm: _preference(usable[arm]))
                names = filter(None, (*cell.names, task, str(trial), arm))
                yield _log(f"{path}#{'/'.join(names)}", cell, usable[arm])
                found = True
    if not found:
        raise BadInput(f"{path} holds no episode whose history is whole: run strategy=full")


def _is_whole(trace: Trace) -> bool:
    """A reduction leaves the transcript as it was. Offloading and delegating change what gets into it."""
    answered = any(call.purpose == "turn" and call.reply is not None for call in trace.calls)
    return answered and all(act.kind == "reduce" for act in trace.acts)


def _preference(trace: Trace) -> tuple[bool, bool, int]:
    """The arms of a task repeat each other, so take one: finished, if possible with no strategy at work."""
    last = trace.view(trace.transcripts[0]).messages[-1]
    return last.role == "assistant", not trace.acts, len(trace.transcripts[0])


def _log(name: str, cell: Cell, trace: Trace) -> Log:
    builder = Builder()
    # Once a strategy has cut, the provider's counts are no longer those of the whole history.
    cut = min((act.call for act in trace.acts), default=len(trace.calls))
    messages = trace.view(trace.transcripts[0]).messages
    places = [message.source for message in messages if message.role == "assistant"]
    turns = [
        (n, call) for n, call in enumerate(trace.calls) if call.purpose == "turn" and call.reply is not None
    ]
    # Behind the proxy a request may be repeated, or a session joined midway, so a reply names its own place.
    named = [getattr(trace.parts[call.reply or 0], "source", None) for _, call in turns]
    by_place = zip(places if None in named else named, turns, strict=False)
    usages = {place: call.usage if number < cut else None for place, (number, call) in by_place}
    # A study's arms share replies and warm each other's cache, so only a served session shows its own hits.
    served = cell.suite == SERVED
    for message in messages:
        call = None
        if message.role == "assistant":
            call = Recorded(usages.get(message.source), model=cell.info.name, shows_cache=served)
        builder.entries.append(Entry(replace(message, source=None), call))
    head = trace.view(next(trace.prompts())[1])
    return builder.finish(name, head.system, estimate=True, tools=head.tools, prices=cell.info.prices)
