"""Recovery probes: after a strategy has acted, can the agent still give a fact that was removed?

They run once the episode is over. Each plays it again from the journal, which is free, up to the end of one
step, and there asks its question. So a probe has its own thread, ledger and workspace, and changes nothing.
"""

import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from context_trials.harness.agent.environment import World
from context_trials.harness.agent.episode import Assignment, staged, take_steps
from context_trials.harness.agent.ledger import TURNS, Models
from context_trials.harness.errors import Stop
from context_trials.harness.messages import Message
from context_trials.harness.store.journal import Journal
from context_trials.harness.store.schema import Episode, Probed
from context_trials.harness.task import mentions

PROBE_TURNS, PROBE_CALLS = 6, 12  # what one probe may use, whatever the episode had left
REPLY_CHARS = 200  # that the table keeps


def due_probes(job: Assignment, episode: Episode, models: Models, journal: Journal) -> Iterator[Probed]:
    """With no outcome yet. A fact is removed when no request or tool result in the lead's view has it."""
    if not (facts := dict(job.outline.probes or {})) or not episode.reductions or episode.success is None:
        return
    # The last step that an episode reached is finished only if the episode is done.
    steps = max(0, sum(step.reached for step in episode.steps) - (episode.stop_reason != "done"))
    met: dict[str, int] = {}  # by question: how often the strategy had acted when the fact first came up
    with staged(job, models, None, journal) as (loop, environment):
        acts = loop.ledger.trace.acts

        def watch(text: str) -> None:
            met.update({q: len(acts) for q in facts if q not in met and mentions(text, facts[q])})

        environment.watch, taken = watch, take_steps(job, loop, environment)
        for number, step in enumerate(job.outline.steps[:steps], 1):
            watch(step.prompt)
            before = len(acts)
            next(taken)
            if len(acts) == before:
                continue
            shown = loop.threads[0].view.prompt
            carriers = _text(m for m in shown if m.source is not None and m.role != "assistant")
            # One order for every arm, so that arms which removed the same facts are asked the same.
            order = random.Random(f"{job.outline.hash} {job.trial} {number}").sample(list(facts), len(facts))
            removed = [
                q for q in order if met.get(q, len(acts)) < len(acts) and not mentions(carriers, facts[q])
            ]
            for question in removed[: job.terms.probes]:
                in_view = mentions(_text(shown), facts[question])
                yield Probed(number, question, len(acts) - met[question], in_view, "")


def ask_probe(
    probe: Probed, job: Assignment, models: Models, world: World | None, journal: Journal
) -> Probed:
    answer = (job.outline.probes or {})[probe.question]
    with staged(job, models, world, journal) as (loop, environment):
        for _ in islice(take_steps(job, loop, environment), probe.step):
            pass
        ledger = loop.ledger
        ledger.terms = replace(
            job.terms,
            max_turns=sum(ledger.purposes[name] for name in TURNS) + PROBE_TURNS,
            max_model_calls=ledger.purposes.total() + PROBE_CALLS,
            episode_budget_usd=None,
        )
        calls, billed = loop.tool_calls.total(), ledger.meter.billed_usd
        try:
            reply = loop.answer(loop.threads[0], probe.question)
            right = "fetched" if loop.tool_calls.total() > calls else "answered"
            outcome = right if mentions(reply, answer) else "lost"
        except Stop as stop:
            reply, outcome = f"[{stop.reason}]", "error" if stop.reason == "error" else "lost"
    total = ledger.meter.billed_usd
    usd = None if total is None or billed is None else total - billed
    return replace(probe, outcome=outcome, reply=reply[:REPLY_CHARS], billed_usd=usd)


def _text(messages: Iterable[Message]) -> str:
    return "\n".join(message.text for message in messages).replace("\\n", "\n")
