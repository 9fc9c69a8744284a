"""What a plan may cost, before anything is called: an estimate, a better one from a pilot, and a bound."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import fmean

from context_trials.harness.core.model import Counter, ModelInfo
from context_trials.harness.core.pricing import Usage
from context_trials.harness.episode.probes import PROBE_CALLS
from context_trials.harness.episode.run import bare_size
from context_trials.harness.store.folder import RunFolder
from context_trials.harness.store.schema import Answer, Cell, Trace
from context_trials.harness.study.backlog import PendingWork, backlog
from context_trials.harness.study.estimate import Estimate, estimate
from context_trials.harness.study.plan import Plan

MAX_PILOT_UNITS = 200  # whose journals are read


@dataclass(frozen=True)
class Forecast:
    cell: Cell
    due: dict[str, int]  # episodes still to run, by arm
    max_usd: dict[str, float | None]  # for those, by arm. None: a price is unknown
    estimate: Estimate  # from the tasks alone
    pilot_units: int = 0
    expected_usd: float | None = None
    pilot_episodes: frozenset[str] = frozenset()  # their keys


def forecast(plans: Sequence[Plan], folder: RunFolder) -> list[Forecast]:
    parts = [part for unit in backlog(folder, plans).values() for part in unit]
    return [_forecast(plan, [part for part in parts if part.plan is plan], folder) for plan in plans]


def _forecast(plan: Plan, parts: Sequence[PendingWork], folder: RunFolder) -> Forecast:
    cell, count = plan.cell, Counter(plan.models[None])
    # A lone prompt is one call of a known size. Anything else may use every call at a full window.
    prompts = {
        task: bare_size(world.outline(cell.terms), count)
        for task, world in plan.worlds.items()
        if world.task.single_prompt
    }
    due = {arm: [part.task for part in parts if arm in part.arms] for arm in cell.arms}
    bounds: dict[str, float | None] = dict.fromkeys(cell.arms)
    for arm, tasks in due.items():
        if all(info.prices for info in cell.models(arm).values()):
            each = {task: _episode_bound(plan, arm, task, prompts.get(task)) for task in set(tasks)}
            bounds[arm] = sum(each[task] for task in tasks)
    counts = {arm: len(tasks) for arm, tasks in due.items()}
    assumed = estimate(plan, parts, count)
    if (pilot := _pilot(cell, folder)) is None:
        return Forecast(cell, counts, bounds, assumed)
    spends = _unit_spends(pilot, cell, folder)
    known = [spend for spend in spends if spend is not None]
    expected = fmean(known) * sum(counts.values()) / len(counts) if spends and known == spends else None
    keys = (pilot.episode_key(*slot) for slot in pilot.slots() if slot[2] in _same_arms(pilot, cell))
    return Forecast(cell, counts, bounds, assumed, len(spends), expected, frozenset(keys))


def _episode_bound(plan: Plan, arm: str, task: str, prompt: int | None) -> float:
    cell = plan.cell
    record = cell.arms[arm]
    budget = record.window - cell.info.max_output_tokens
    if prompt is None:
        callers = (cell.info, *record.helpers.values())
        own = plan.worlds[task].task
        probes = min(cell.terms.probes, len(own.probes)) * len(own.steps)
        agent = (cell.terms.call_limit + probes * PROBE_CALLS) * max(
            _call_bound(info, budget) for info in callers
        )
    else:
        agent = _call_bound(cell.info, prompt) if prompt <= budget else 0.0
    judged = sum(step.grader is not None for step in plan.worlds[task].task.steps)
    return agent + judged * sum(
        _call_bound(judge, min(budget, judge.context_limit)) for judge in cell.judges.values()
    )


def _call_bound(info: ModelInfo, tokens: int) -> float:
    """One call with no cache hit and the longest reply. Writing to the cache may cost more than not."""
    assert info.prices
    return max(info.prices.cost(Usage(tokens, 0, written, info.max_output_tokens)) for written in (0, tokens))


def _pilot(cell: Cell, folder: RunFolder) -> Cell | None:
    """The folder's earlier run of the same model, suite and limits, if it has every planned arm."""
    earlier = (c for c in folder.cells if cell.terms.probes in (0, c.terms.probes))
    alike = (c for c in earlier if (c.hash, c.suite, c.condition) == (cell.hash, cell.suite, cell.condition))
    return next((c for c in alike if len(_same_arms(c, cell)) >= len(cell.arms)), None)


def _same_arms(pilot: Cell, cell: Cell) -> list[str]:
    planned = {arm.hash for arm in cell.arms.values()}
    return [name for name, arm in pilot.arms.items() if arm.hash in planned]


def _unit_spends(pilot: Cell, cell: Cell, folder: RunFolder) -> list[float | None]:
    """What each finished unit of the pilot cost under the planned arms. A shared reply counts once."""
    finished, probed = {}, {}
    for record in folder.records():
        finished[record["key"]] = record["stop_reason"] != "error"
        probed[record["key"]] = [probe["billed_usd"] for probe in record.get("probes", ()) if cell.probed]
    units = (
        (
            pilot.unit_key(task, trial),
            [pilot.episode_key(task, trial, arm) for arm in _same_arms(pilot, cell)],
        )
        for trial in range(pilot.trials)
        for task in pilot.tasks
    )
    spends: list[float | None] = []
    for unit, keys in islice((u for u in units if all(map(finished.get, u[1]))), MAX_PILOT_UNITS):
        journal = folder.read_journal(unit)
        traces = [trace for key in keys if (trace := journal.get("trace", key, Trace))]
        calls = {call.key for trace in traces for call in trace.calls if call.reply is not None}
        paid = [answer.usd if (answer := journal.get("answer", key, Answer)) else None for key in calls]
        paid += [usd for key in keys for usd in probed[key]]
        spends.append(None if None in paid else sum(filter(None, paid)))
    return spends
