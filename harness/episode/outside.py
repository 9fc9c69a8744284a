"""An outside agent's side of an episode. It takes the place of our loop.

When the agent has finished, its calls and its changes to the workspace are journalled as one session. From
then on the episode is played from that record, with no agent and no model: to regrade it, or to verify it.
"""

from collections import Counter as Tally
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from context_trials.harness.agents.gateway import Gateway, TooLong
from context_trials.harness.agents.live import LiveAgent
from context_trials.harness.agents.process import AgentProcess, agent_process
from context_trials.harness.agents.session import RequestPacker, Session, StoredStep
from context_trials.harness.agents.workspace_diff import Diff, apply_diff, diff_since, snapshot
from context_trials.harness.context.meter import Meter
from context_trials.harness.core.episode_settings import EpisodeSettings
from context_trials.harness.core.errors import LimitReached, NotRecorded, ProviderError, SandboxError, Stop
from context_trials.harness.core.messages import Message, View
from context_trials.harness.core.model import Reply
from context_trials.harness.core.settings import fingerprint
from context_trials.harness.core.strategy import Strategy
from context_trials.harness.core.task import Label
from context_trials.harness.core.workspace import Workspace
from context_trials.harness.episode.environment import Environment
from context_trials.harness.store.schema import ArmRecord
from context_trials.harness.wire.content import Json
from context_trials.harness.wire.protocols import CODECS

READ_TRANSCRIPT = "the agent read its own transcript, which holds what was cut from its context"
NO_DIFF = "the agent's changes were too large or unreadable to store, so this episode cannot be regraded"


class OutsideLoop:
    def __init__(
        self,
        meter: Meter,
        environment: Environment,
        stack: Sequence[Strategy],
        arm: ArmRecord,
        settings: EpisodeSettings,
    ) -> None:
        self.meter, self._environment = meter, environment
        self._gateway = Gateway(meter, stack, arm.window, settings.pin_first)
        self.contexts = self._gateway.participants
        self._key = _session_key(meter, environment, arm, settings)
        self._recorded = self._find_session()
        self._packer = RequestPacker()
        self._running: tuple[LiveAgent, AgentProcess] | None = None
        self._steps: list[StoredStep] = []

    @property
    def tool_calls(self) -> Tally[tuple[str, str]]:
        messages = (message for participant in self.contexts for message in participant.transcript)
        return Tally((call.name, call.arguments) for message in messages for call in message.calls)

    @property
    def columns(self) -> dict[str, Label]:
        return {
            "read_transcript": int(any(step.read_transcript for step in self._steps)),
            "compaction_overshoot": self._gateway.compaction_overshoot,
        }

    def take_step(self, prompt: str, new_conversation: bool = False) -> Reply:
        self._gateway.begin_step()
        if new_conversation:
            self._gateway.forget_conversations()
        if self._recorded:
            step, stop = self._play(self._recorded)
        else:
            step, stop = self._run(prompt, continues=bool(self._steps) and not new_conversation)
        self._steps.append(step)
        if stop is None:
            stop = LimitReached(step.killed) if step.killed else self._gateway.unresolved_overflow
        if stop or len(self._steps) == len(self._environment.outline.steps):
            self._end_session()
        self._environment.changed_outside(
            fingerprint(step.diff if step.diff is not None else (self._key, self._answers)),
            redo=partial(_apply, step.diff) if self._recorded else None,
        )
        self._environment.seconds += step.seconds
        self._warn(step)
        if stop:
            raise stop
        reply = self._gateway.last_reply or Reply(Message("assistant"))
        return reply if step.stdout is None else replace(reply, message=Message("assistant", step.stdout))

    def _run(self, prompt: str, continues: bool) -> tuple[StoredStep, Stop | None]:
        world = self._environment.world
        if world is None or world.agent is None:
            raise NotRecorded("the agent's session is not in the journal")
        workspace, cleanup = self._environment.workspace, self._environment.cleanup
        secrets = self._environment.secrets
        if self._running is None:
            process = cleanup.enter_context(agent_process(world.agent, workspace))
            self._running = LiveAgent(world.agent.recipe, process, self._gateway, secrets), process
            cleanup.enter_context(closing(self._running[0].listener))
        agent, process = self._running
        before, killed, stop = snapshot(workspace.root), "", None
        try:
            killed = agent.take_step(prompt, continues)
        except Stop as error:
            if error.reason == "error":
                raise
            stop = error
        stdout = process.stdout.strip() if world.agent.recipe.reply == "stdout" else None
        if stop or killed or not process.is_waiting:
            process.stop()  # or it could change the workspace while that is graded
        step = StoredStep(
            tuple(agent.requests),
            diff_since(before, workspace.root, secrets),
            secrets.blank(stdout),
            killed,
            tuple(dict.fromkeys(secrets.blank(agent.warnings))),
            agent.read_transcript,
            round(agent.seconds, 4),
        )
        return step, stop

    def _play(self, session: Session) -> tuple[StoredStep, Stop | None]:
        if len(self._steps) == len(session.steps):
            raise _left_the_record()
        step = session.steps[len(self._steps)]
        try:
            for call in map(self._packer.unpack, step.requests):
                with suppress(TooLong):
                    self._gateway.answer(call, CODECS[call.protocol].read_request(call.body), _never_send)
        except Stop as error:
            if error.reason == "error":
                raise
            return step, error
        return step, None

    def _find_session(self) -> Session | None:
        """One with a lost reply cannot be played, so the agent runs again."""
        journal = self.meter.journal
        session = journal.get("session", self._key, Session)
        if session and all(("answer", key) in journal.records for key in session.answers):
            return session
        return None

    def _end_session(self) -> None:
        if self._recorded is None:
            self.meter.journal.put("session", self._key, Session(tuple(self._steps), self._answers))
        elif self._recorded.answers != self._answers:
            raise _left_the_record()

    @property
    def _answers(self) -> tuple[str, ...]:
        return tuple(call.key for call in self.meter.trace.calls)

    def _warn(self, step: StoredStep) -> None:
        for warning in step.warnings:
            self.meter.warn(warning)
        if step.read_transcript:
            self.meter.warn(READ_TRANSCRIPT)
        if step.diff is None:
            self.meter.warn(NO_DIFF)


def _session_key(meter: Meter, environment: Environment, arm: ArmRecord, settings: EpisodeSettings) -> str:
    """All that can change what the agent does. Grading is no part of it."""
    requests = [replace(step, checked=False, needs=(), grading=None) for step in environment.outline.steps]
    prices = meter.lead.prices if settings.episode_budget_usd else None
    return fingerprint(environment.path, meter.lead.hash, arm.hash, settings, requests, prices)


def _apply(diff: Diff | None, workspace: Workspace) -> None:
    if diff is None:
        raise SandboxError(f"{NO_DIFF}: run it into a new folder")
    apply_diff(diff, workspace)


def _never_send(body: Json, view: View) -> Reply:
    raise _left_the_record()


def _left_the_record() -> ProviderError:
    """No agent is there to read a new reply, so none is paid for."""
    return ProviderError("on playing the agent's session again, the strategy did not do what it had done")
