"""What another launch does to a run folder: it merges the plans, and pays for calls that had no price."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from context_trials.harness.store.journal import Records
from context_trials.harness.store.migration import unpriced_answers
from context_trials.harness.store.schema import ArmRecord, Manifest, StudyRecord


def merge_plans(old: Sequence[StudyRecord], new: Sequence[StudyRecord]) -> tuple[StudyRecord, ...]:
    """Earlier arms and conditions stay for as long as they are comparable with the new ones.

    The new launch decides the tasks, the trials, and what each of its names means. What leaves the plan
    stays on disk, and costs nothing to ask for again.
    """
    kept = (study for study in old if _stays(study, new))
    return (*kept, *(_with_earlier_arms(study, old) for study in new))


def _stays(earlier: StudyRecord, new: Sequence[StudyRecord]) -> bool:
    same_model = (
        study for study in new if study.model == earlier.model or study.info.hash == earlier.info.hash
    )
    rivals = [study for study in same_model if study.suite == earlier.suite]
    if any(study.condition == earlier.condition for study in rivals):
        return False
    return not rivals or _sweep(earlier) in map(_sweep, rivals)


def _sweep(study: StudyRecord) -> object:
    """What the conditions of one sweep have in common."""
    swept = {setting.partition("=")[0] for setting in study.condition.split(",")}
    free = {key.split(".")[0] for key in swept} | {"ids", "limit"}
    fixed = {key: value for key, value in study.config.get("tasks", {}).items() if key not in free}
    return study.model, study.hash, swept, fixed


def _graded_tasks(study: StudyRecord) -> set[tuple[str, str | None]]:
    return {(task, study.contents.get(name)) for name, task in study.tasks.items()}


def _with_earlier_arms(study: StudyRecord, old: Sequence[StudyRecord]) -> StudyRecord:
    # An arm that `stop_early` dropped lacks tasks, and one that it cannot run would hold up its looks.
    if study.stopping:
        return study
    hashes = {arm.hash for arm in study.arms.values()}
    arms: dict[str, ArmRecord] = {}
    for earlier in old:
        same_tasks = _graded_tasks(earlier) & _graded_tasks(study)
        if earlier.hash == study.hash and same_tasks and not earlier.stopping:
            arms |= {
                name: arm
                for name, arm in earlier.arms.items()
                if arm.hash not in hashes or name in study.arms
            }
    return replace(study, arms={**arms, **study.arms})


def unpriced_models(manifest: Manifest, studies: Sequence[StudyRecord] = ()) -> set[str]:
    """The hashes of the models that have no price, once `studies` have joined the plan."""
    unpriced = {
        info.hash for study in (*manifest.studies, *studies) for info in study.all_models() if not info.prices
    }
    priced = {info.hash for study in studies for info in study.all_models() if info.prices}
    return {*manifest.unpriced, *unpriced} - priced


def price_old_calls(
    manifest: Manifest, studies: Sequence[StudyRecord], journals: Iterable[tuple[str, Records]]
) -> Iterator[dict[str, Any]]:
    """A payment for each unpriced answer in `journals` whose model has a price in `studies`."""
    newly_priced = unpriced_models(manifest) - unpriced_models(manifest, studies)
    if not newly_priced:
        return
    prices = {info.hash: info.prices for study in studies for info in study.all_models() if info.prices}
    for key, answer in unpriced_answers(journals, manifest.studies, studies):
        if answer.reply and answer.unpriced_model in newly_priced:
            yield {"key": key, "usd": prices[answer.unpriced_model].cost(answer.reply.usage)}
