"""Recovery probes: after a strategy has acted, can the agent still give a fact that was removed?

They run once the episode is over. Each plays it again from the journal, which is free, up to the end of one
step, and there asks its question. So a probe has its own context, meter and workspace, and changes nothing.
"""

import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from context_trials.harness.agents.loop import Loop
from context_trials.harness.context.meter import TURNS, Models
from context_trials.harness.core.errors import Stop
from context_trials.harness.core.matching import mentions, numbers_among
from context_trials.harness.core.messages import Message
from context_trials.harness.episode.environment import PreparedTask
from context_trials.harness.episode.grading import searchable_text
from context_trials.harness.episode.run import EpisodeSpec, start_episode, take_steps
from context_trials.harness.store.journal import Journal
from context_trials.harness.store.schema import Episode, Probed

PROBE_TURNS, PROBE_CALLS = 6, 12  # what one probe may use, whatever the episode had left
REPLY_CHARS = 200  # that the table keeps


def due_probes(job: EpisodeSpec, episode: Episode, models: Models, journal: Journal) -> Iterator[Probed]:
    """The probes to ask. A fact is removed when no original message in the lead's view has it.

    With `probe_all`, every fact that has been through a cut is asked, removed or not. An episode with no cut
    is the control, and is asked after its last step.
    """
    facts, probe_all = dict(job.outline.probes or {}), job.settings.probe_all
    if not facts or not (episode.reductions or probe_all) or episode.success is None:
        return
    steps = sum(step.reached for step in episode.steps)
    if episode.stop_reason != "done":
        steps = max(0, steps - 1)  # the last one that it reached was not finished
    outline = job.outline
    met: dict[str, int] = {}  # by question: how often the strategy had acted when the fact first came up
    with start_episode(job, models, None, journal) as (loop, environment):
        assert isinstance(loop, Loop)  # a plan refuses probes under an outside agent
        acts = loop.meter.trace.acts

        def watch(text: str) -> None:
            # A delegation is counted before its child reads anything, yet it is what keeps that out.
            earlier = max(0, len(acts) - 1) if loop.in_child else len(acts)
            met.update({q: earlier for q in facts if q not in met and mentions(text, facts[q])})

        said = "\n".join([*outline.rules, *(step.prompt for step in outline.steps)])
        watch("\n".join([*outline.rules, *outline.documents.values()]))
        environment.watch, taken = watch, take_steps(job, loop, environment)
        for number, step in enumerate(outline.steps[:steps], 1):
            watch(step.prompt)
            before = len(acts)
            next(taken)
            control = not episode.reductions and number == steps
            if len(acts) == before and not control:
                continue
            original = searchable_text(m for m in loop.contexts[0].view.prompt if not _by_strategy(m))
            # One order for every arm, so that arms which removed the same facts are asked the same.
            rng = random.Random(f"{outline.seed or outline.hash} {job.trial} {number}")
            order = rng.sample(list(facts), len(facts))
            due = [
                question for question in order if question in met and (control or met[question] < len(acts))
            ]
            if not probe_all:
                due = [question for question in due if not mentions(original, facts[question])]
            for question in due[: outline.probes_per_step]:
                probe = Probed(number, question, len(acts) - met[question], False, "")
                if probe_all:
                    probe = replace(probe, origin="said" if mentions(said, facts[question]) else "read")
                yield probe


def ask_probe(
    probe: Probed, job: EpisodeSpec, models: Models, prepared: PreparedTask | None, journal: Journal
) -> Probed:
    answer = (job.outline.probes or {})[probe.question]
    with start_episode(job, models, prepared, journal) as (loop, environment):
        assert isinstance(loop, Loop)
        for _ in islice(take_steps(job, loop, environment), probe.step):
            pass
        meter = loop.meter
        meter.limits = replace(
            job.settings,
            max_turns=sum(meter.purposes[name] for name in TURNS) + PROBE_TURNS,
            max_model_calls=meter.purposes.total() + PROBE_CALLS,
            episode_budget_usd=None,
        )
        calls, billed = loop.tool_calls.total(), meter.bill.billed_usd
        trace = meter.trace
        made, acted = len(trace.calls), len(trace.acts)
        try:
            reply = loop.answer(loop.contexts[0], probe.question).message.content
            right = "fetched" if loop.tool_calls.total() > calls else "answered"
            others = set((job.outline.probes or {}).values()) - {answer}
            outcome = right if mentions(reply, answer) and not numbers_among(reply, others) else "lost"
        except Stop as stop:
            reply, outcome = f"[{stop.reason}]", "error" if stop.reason == "error" else "lost"
    # The question may itself set off a cut, as any request may. What counts is the view that it was sent in.
    for place, (call, prompt) in enumerate(trace.prompts()):
        if place >= made and call.purpose == "turn":
            more = sum(act.call <= place for act in trace.acts[acted:])
            in_view = mentions(searchable_text(trace.view(prompt).prompt), answer)
            probe = replace(probe, reductions=probe.reductions + more, in_view=in_view)
            break
    total = meter.bill.billed_usd
    usd = None if total is None or billed is None else total - billed
    return replace(probe, outcome=outcome, reply=reply[:REPLY_CHARS], billed_usd=usd)


def _by_strategy(message: Message) -> bool:
    return message.source is None and message.role != "system"
