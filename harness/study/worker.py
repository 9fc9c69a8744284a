"""A Ray actor that runs units. Before it uses a record or pays for a call, it waits for the driver."""

import io
import queue
import tarfile
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from context_trials.harness.core.errors import BadInput, Halt
from context_trials.harness.core.files.cache import cached
from context_trials.harness.core.model import Model, ModelInfo
from context_trials.harness.core.process import stopping
from context_trials.harness.core.strategy import Strategy
from context_trials.harness.core.workspace import Sandbox
from context_trials.harness.store.journal import Journal, Records
from context_trials.harness.store.schema import Launch
from context_trials.harness.study.provenance import this_launch
from context_trials.harness.study.unit import Unit, run_unit

Event = tuple[str, Any]  # record, reserve, settle, episode or end, and what goes with it


class _Channel:
    """Between one unit's thread and the driver. It is the unit's `Account`: the driver has the budget."""

    def __init__(self) -> None:
        self.events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self.may_continue: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._dropped = False

    def send(self, kind: str, value: object = None) -> None:
        if not self._dropped:
            self.events.put((kind, value))
            self._dropped = not self.may_continue.get()
        if self._dropped:
            raise Halt("dropped by the driver")

    def reserve(self, name: str, most_usd: float, window_usd: float) -> None:
        self.send("reserve", (name, most_usd, window_usd))

    def settle(self, name: str, paid_usd: float | None) -> None:
        self.send("settle", (name, paid_usd))


class Worker:
    def __init__(self) -> None:
        self.channels: dict[str, _Channel] = {}
        self.models: dict[str, Model] = {}  # one for all units, with its throttle or its weights

    def check(
        self,
        driver: Launch,
        models: Sequence[Model],
        sandboxes: Sequence[Sandbox],
        strategies: Sequence[tuple[Strategy, ModelInfo]] = (),
    ) -> str:
        """Why this machine cannot do the work, if it cannot."""
        here = this_launch()
        theirs, ours = ((one.versions.get("context-trials"), one.commit) for one in (driver, here))
        if theirs[0] != ours[0] or (theirs[1] and ours[1] and theirs != ours):
            return f"context-trials is {ours} there and {theirs} here"
        for strategy, info in strategies:
            if reason := strategy.why_unavailable(info):
                return f"{type(strategy).__name__} cannot run: {reason}"
        try:
            for sandbox in sandboxes:
                sandbox.prepare()
            for model in models:
                self.models.setdefault(model.prepare().hash, model)
        except BadInput as error:
            return str(error)
        return ""

    def start(self, name: str, unit: Unit, records: Records, archive: list[Any]) -> Event:
        channel = self.channels[name] = _Channel()
        threading.Thread(target=self._work, args=(channel, unit, records, archive), daemon=True).start()
        return channel.events.get()

    def proceed(self, name: str) -> Event:
        channel = self.channels[name]
        channel.may_continue.put(True)
        return channel.events.get()

    def drop(self, name: str) -> None:
        if channel := self.channels.pop(name, None):
            channel.may_continue.put(False)

    def stop(self) -> None:
        stopping.set()
        time.sleep(0.5)  # for running commands to be killed

    def _work(self, channel: _Channel, unit: Unit, records: Records, archive: list[Any]) -> None:
        try:
            journal = Journal(records, lambda *record: channel.send("record", record))
            for episode in run_unit(self._with_local_copies(unit, archive), journal, channel):
                channel.send("episode", episode)
            channel.events.put(("end", None))
        except Exception as error:
            channel.events.put(("end", error))

    def _with_local_copies(self, unit: Unit, archive: list[Any]) -> Unit:
        """The unit with this machine's models, and its own copy of the task's folder."""
        import ray

        def unpack(path: Path) -> None:
            with tarfile.open(fileobj=io.BytesIO(ray.get(archive[0]))) as tar:
                tar.extractall(path, filter="tar")

        infos = {name: info for _, known in unit.arms for name, info in known.items()}
        models = {name: self.models.setdefault(info.hash, unit.models[name]) for name, info in infos.items()}
        task = unit.world.task
        if repo := task.layout.repo:
            repo = replace(repo, path=cached(f"folders/{repo.cache_key}", unpack))
            task = replace(task, layout=replace(task.layout, repo=repo))
        return replace(unit, models=models, world=replace(unit.world, task=task))
