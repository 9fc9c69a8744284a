"""The threads that take units from the backlog, and every reason for them to stop early."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace

from context_trials.harness.core.budget import Budget, OverBudget
from context_trials.harness.core.errors import Halt
from context_trials.harness.core.process import awaited, stopping
from context_trials.harness.store.folder import RunFolder
from context_trials.harness.store.schema import Episode, StudyRecord
from context_trials.harness.study.plan import Plan
from context_trials.harness.study.unit import PendingWork, RunUnit, Slot, Unit, backlog, failed_in_sandbox

GRACE_SECONDS = 3  # after Ctrl-C, for replies that are on their way: they are paid for either way
MAX_FAILING = 3  # units in a row that the provider fails with no answer in between
# It gives a study for each plan. The rule behind it is in analysis/stopping.py.
Replan = Callable[[], Sequence[StudyRecord]]


class Observer:
    """Told what happens as it happens, from any thread."""

    def started(self, episodes: int, recorded: int) -> None: ...

    def replanned(self, before: StudyRecord, after: StudyRecord) -> None:
        """After a look of `stop_early`."""

    def calling(self) -> None:
        """A model call is about to be made."""

    def ended(self) -> None: ...

    def finished(
        self, study: StudyRecord, task: str, arm: str, episode: Episode, spent_usd: float, share: float
    ) -> None:
        """`share` is how much of this launch's work is now done."""


class _UnitAccount:
    """One unit's use of the budget. It remembers a stop, since a user's strategy or tool may catch it."""

    def __init__(self, budget: Budget, observer: Observer, halt_run: Callable[[Halt], None]) -> None:
        self._budget, self._observer, self._halt_run = budget, observer, halt_run
        self.stop: Halt | None = None

    def reserve(self, name: str, most_usd: float, window_usd: float) -> None:
        try:
            self._budget.reserve(name, most_usd, window_usd)
        except Halt as halt:
            self.stop = halt
            self._halt_run(halt)
            raise
        self._observer.calling()

    def settle(self, name: str, paid_usd: float | None) -> None:
        self._budget.settle(name, paid_usd)


class WorkerPool:
    def __init__(
        self, folder: RunFolder, run_unit: RunUnit, budget_usd: float | None, observer: Observer, commit: str
    ) -> None:
        self.folder, self.run_unit = folder, run_unit
        _ = folder.spent_usd  # read from disk now, before threads add to it
        self.budget = Budget(budget_usd, lambda: folder.spent_usd, folder.path, self._check_running)
        self.suggested_budget_usd = 0  # if the budget stopped the run
        self.observer, self.commit = observer, commit
        self.halted, self.interrupted, self.errors = "", False, 0
        self._crash: BaseException | None = None
        self._units: deque[tuple[str, list[PendingWork]]] = deque()
        self._failing: dict[str, int] = {}  # by unit: how many answers the folder had when it failed
        self._tried: set[Slot] = set()  # an error is tried again by the next launch, not the next round
        self._threads_done: list[Future[None]] = []
        self._lock = threading.Lock()
        self._by_length, self._work_due, self._work_done = False, 0.0, 0.0

    def work(self, plans: Sequence[Plan], threads: int, replan: Replan) -> None:
        """Work in rounds. Before each, `replan` says how much of the plans is due, given all that has run.

        Without `stop_early` that is everything, so there is one round.
        """
        due = [part for parts in backlog(self.folder, plans).values() for part in parts]
        total = sum(plan.study.planned for plan in plans)
        self._by_length = all(part.length for part in due)
        self._work_due = sum(self._weight(part) * len(part.arms) for part in due)
        self.observer.started(total, total - sum(len(part.arms) for part in due))
        try:
            earlier = None
            while not self.halted and (studies := replan()) != earlier:
                earlier = studies
                current = [replace(plan, study=study) for plan, study in zip(plans, studies, strict=True)]
                self._units.extend(backlog(self.folder, current, self._tried).items())
                self._work_round(threads)
        except KeyboardInterrupt:
            self.halted, self.interrupted = "interrupted", True
            stopping.set()
            with suppress(KeyboardInterrupt):
                wait(self._threads_done, GRACE_SECONDS)
        except Halt as halt:  # the disk is full
            self.halted = str(halt)
        finally:
            self.observer.ended()
        if self._crash:
            raise self._crash

    def _work_round(self, threads: int) -> None:
        if threads == 1:  # an in-process model must not be left running while Python exits
            self._take_units()
            return
        self._threads_done = [Future[None]() for _ in range(min(threads, len(self._units)))]
        for future in self._threads_done:  # daemons, so that Ctrl-C does not wait for a slow provider
            threading.Thread(target=self._work_in_thread, args=(future,), daemon=True).start()
        for future in self._threads_done:
            awaited(future)

    def _weight(self, part: PendingWork) -> float:
        """A length sweep runs its short prompts first, so a count of episodes would promise an early end."""
        return part.length if self._by_length else 1

    def _work_in_thread(self, done: Future[None]) -> None:
        try:
            self._take_units()
        except BaseException as error:
            self._crash, self.halted = error, "crashed"
        finally:
            done.set_result(None)

    def _take_units(self) -> None:
        while not self.halted:
            try:
                key, parts = self._units.popleft()
            except IndexError:
                return
            try:
                self._run(key, parts)
            except Halt as halt:
                self._halt(halt)

    def _run(self, key: str, parts: list[PendingWork]) -> None:
        account = _UnitAccount(self.budget, self.observer, self._halt)
        with self.folder.open_journal(key) as journal:
            for part in parts:
                unit = Unit.of(part, self.commit)
                episodes: list[Episode] = []
                for episode in self.run_unit(unit, journal, account):
                    if account.stop:  # it went on without a call that it wanted, so it must not be scored
                        raise account.stop
                    arm, spent = part.arms[len(episodes)], self.folder.spent_usd
                    episodes.append(episode)
                    with self._lock:
                        self._tried.add((part.plan.study.names, part.task, part.trial, arm))
                        if not part.plan.study.settings.probes:
                            self._work_done += self._weight(part)
                        elif len(episodes) == 1:  # with probes, all arms are over when the first arrives
                            self._work_done += self._weight(part) * len(part.arms)
                        share = self._work_done / self._work_due
                        self.observer.finished(part.plan.study, part.task, arm, episode, spent, share)
                        if episode.stop_reason == "error":
                            self._failed(key, episode)
                        self.errors += any(probe.outcome == "error" for probe in episode.probes)
                # All arms or none, so that what a stopped run has finished is paired.
                self.folder.add(episodes)

    def _failed(self, key: str, episode: Episode) -> None:
        self.errors += 1
        if not failed_in_sandbox(episode):
            answers = self.folder.answers
            self._failing = {unit: n for unit, n in self._failing.items() if n == answers} | {key: answers}
            if len(self._failing) >= MAX_FAILING and not self.halted:
                self.halted = f"{MAX_FAILING} tasks in a row got no answer: {episode.detail}"

    def _halt(self, halt: Halt) -> None:
        """The first reason stands."""
        with self._lock:
            if not self.halted:
                self.halted = str(halt)
                self.suggested_budget_usd = halt.suggested_usd if isinstance(halt, OverBudget) else 0

    def _check_running(self) -> None:
        if self.halted:
            raise Halt(self.halted)
