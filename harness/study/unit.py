"""The unit of work: one task in one trial, with its arms in sequence, so they can share replies."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from context_trials.harness.context.meter import Models
from context_trials.harness.core.budget import Account
from context_trials.harness.core.model import Model, ModelInfo
from context_trials.harness.core.settings import settings
from context_trials.harness.episode.environment import World
from context_trials.harness.episode.probes import ask_probe, due_probes
from context_trials.harness.episode.run import EpisodeSpec, run_episode
from context_trials.harness.store.journal import Journal
from context_trials.harness.store.schema import Episode
from context_trials.harness.study.plan import Plan

SANDBOX_ATTEMPTS = 3  # the model's own layer has already retried a provider's fault


@dataclass(frozen=True)
class Unit:
    """All that it takes to run, on this machine or another."""

    world: World
    models: Mapping[str | None, Model]
    arms: Sequence[tuple[EpisodeSpec, Mapping[str | None, ModelInfo]]]

    @classmethod
    def of(cls, plan: Plan, task: str, trial: int, arms: Sequence[str], commit: str) -> "Unit":
        cell, world = plan.cell, plan.worlds[task]
        outline = world.outline(cell.terms)

        def assignment(arm: str) -> EpisodeSpec:
            key = cell.episode_key(task, trial, arm)
            return EpisodeSpec(key, outline, trial, cell.terms, cell.arms[arm], plan.stacks[arm], commit)

        return cls(world, plan.models, [(assignment(arm), cell.models(arm)) for arm in arms])


RunUnit = Callable[[Unit, Journal, Account], Iterator[Episode]]


def run_unit(unit: Unit, journal: Journal, account: Account) -> Iterator[Episode]:
    """One episode for each of the unit's arms, in order."""
    episodes = _episodes(unit, journal, account)
    if not unit.arms[0][0].terms.probes:
        yield from episodes
        return
    # After every arm, so that no episode finds a cache that a probe has warmed or emptied.
    probed = []
    for (job, info), episode in zip(unit.arms, list(episodes), strict=True):
        models = Models(unit.models, info, account)
        due = due_probes(job, episode, models, journal)
        probes = tuple(ask_probe(probe, job, models, unit.world, journal) for probe in due)
        journal.save_counts()
        probed.append(replace(episode, probes=probes))
    yield from probed


def _episodes(unit: Unit, journal: Journal, account: Account) -> Iterator[Episode]:
    for job, info in unit.arms:
        for _ in range(SANDBOX_ATTEMPTS):
            episode, trace = run_episode(job, Models(unit.models, info, account), unit.world, journal)
            if not failed_in_sandbox(episode):
                break
        if ("outline", trace.outline) not in journal.records:
            journal.put("outline", trace.outline, job.outline)
        journal.save_counts()
        journal.put("trace", job.key, trace)
        yield episode


def failed_in_sandbox(episode: Episode) -> bool:
    return episode.detail.startswith("sandbox: ")


@settings
class Executor:
    """Where units run. This one uses threads of this process."""

    @contextmanager
    def started(self, plans: Sequence[Plan], concurrency: int) -> Iterator[tuple[RunUnit, int]]:
        """What runs a unit, and how many threads may call it at once."""
        yield run_unit, 1 if one_at_a_time(plans) else concurrency


def one_at_a_time(plans: Sequence[Plan]) -> bool:
    return any(model.one_at_a_time for plan in plans for model in plan.models.values())
