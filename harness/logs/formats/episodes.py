"""Our own episodes as logs: one for each task and trial of a run folder."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

from context_trials.harness.core.errors import BadInput
from context_trials.harness.logs.builder import LogBuilder
from context_trials.harness.logs.log import Entry, Log, LoggedCall
from context_trials.harness.proxy.recording import SUITE as SERVED
from context_trials.harness.store.folder import RunFolder
from context_trials.harness.store.schema import StudyRecord, Trace


def read_run(path: Path) -> Iterator[Log]:
    folder, found = RunFolder(path), False
    missed = {
        record["key"]
        for record in folder.records()
        if record["cost_usd"] and record["cache_read_tokens"] < record["priced_read_tokens"]
    }
    for study in folder.manifest.studies:
        for task, trial in product(study.tasks, range(study.trials)):
            journal = folder.read_journal(study.unit_key(task, trial))
            traces = {a: journal.get("trace", study.episode_key(task, trial, a), Trace) for a in study.arms}
            if usable := {arm: trace for arm, trace in traces.items() if trace and _is_whole(trace)}:
                arm = max(usable, key=lambda arm: _preference(usable[arm]))
                names = filter(None, (*study.names, task, str(trial), arm))
                # A study's arms warm each other's cache, so its counts are used only where they show misses.
                shows_cache = study.suite == SERVED or study.episode_key(task, trial, arm) in missed
                yield _log(f"{path}#{'/'.join(names)}", study, usable[arm], shows_cache)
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


def _log(name: str, study: StudyRecord, trace: Trace, shows_cache: bool) -> Log:
    builder = LogBuilder()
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
    for message in messages:
        call = None
        if message.role == "assistant":
            call = LoggedCall(usages.get(message.source), model=study.info.name, shows_cache=shows_cache)
        builder.entries.append(Entry(replace(message, source=None), call))
    head = trace.view(next(trace.prompts())[1])
    return builder.finish(name, head.system, estimate=True, tools=head.tools, prices=study.info.prices)
