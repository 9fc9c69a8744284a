"""The models that write summaries: the only way by which a log leaves the machine, or money is spent."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from context_trials.harness.core.budget import Budget, OverBudget, require_prices
from context_trials.harness.core.errors import LimitReached
from context_trials.harness.core.files import lines, private
from context_trials.harness.core.messages import View
from context_trials.harness.core.model import Model, Reply
from context_trials.harness.core.notices import notify
from context_trials.harness.core.secrets import Secrets
from context_trials.harness.store.journal import Records

DEFAULT_WRITER = "model="  # the name on the meter of the model that the user gave for summaries
JOURNAL = "summaries.jsonl"


class _Blanking:
    """A model whose replies hold no key. A summary must be used as it is kept, or the next is paid twice."""

    def __init__(self, model: Model, secrets: Secrets) -> None:
        self._model, self._secrets = model, secrets

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def complete(self, view: View, seed: int) -> Reply:
        return self._secrets.blank(self._model.complete(view, seed))


class Writers:
    """Each reply is kept in `out` before it is used, so no arm and no later replay pays for it again."""

    def __init__(
        self, models: Mapping[str | None, Model], budget_usd: float | None = None, out: Path | None = None
    ) -> None:
        named = {name or DEFAULT_WRITER: model for name, model in models.items()}
        self.secrets = Secrets.of_models(models.values())
        self.live = {name: cast(Model, _Blanking(model, self.secrets)) for name, model in named.items()}
        # A log's tokens are not the writer's, so they cannot show that it dropped part of a prompt.
        self.info = {name: replace(model.prepare(), min_prompt_share=0) for name, model in named.items()}
        callers = (
            ("model" if name == DEFAULT_WRITER else "helpers.NAME", model, self.info[name])
            for name, model in named.items()
        )
        require_prices(callers, budget_usd)
        self._journal = out / JOURNAL if out and models else None
        self.records = self._read()
        self.earlier_usd = sum(answer.get("usd") or 0 for answer in self.records.values())
        self.spent_usd = 0.0  # by this replay, as far as the models' prices are known
        # For all that the journal holds, as a run's is for its folder.
        self._budget = Budget(budget_usd, lambda: self.earlier_usd + self.spent_usd, out if models else None)

    def reserve(self, name: str, most_usd: float, window_usd: float) -> None:
        """With no room, only the arm ends: those that need no summary can still be replayed."""
        try:
            self._budget.reserve(name, most_usd, window_usd)
        except OverBudget as stop:
            raise LimitReached(str(stop)) from None

    def settle(self, name: str, paid_usd: float | None) -> None:
        self._budget.settle(name, paid_usd)

    def write(self, kind: str, key: str, answer: Any) -> None:
        self.spent_usd += answer.get("usd") or 0
        if self._journal:
            lines.append(self._journal, [{"kind": kind, "key": key, "value": answer}])

    def _read(self) -> Records:
        if not self._journal:
            return {}
        damage: list[str] = []
        with lines.writing(self._journal):  # fail now, and not after a call has been paid for
            private.make_folder(self._journal.parent)
            self._journal.touch(private.FILE_MODE)
            private.restrict(self._journal)
            found = list(lines.read(self._journal, damage))
        for line in damage:
            notify(f"Warning: {line}. That summary will be paid for again.")
        return {(record["kind"], record["key"]): record["value"] for record in found}
