"""What another launch does to a run folder: it merges the plans, and pays for calls that had no price."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from context_trials.harness.store.journal import Records
from context_trials.harness.store.migration import unpriced_answers
from context_trials.harness.store.schema import ArmRecord, Cell, Manifest


def merge_plans(old: Sequence[Cell], new: Sequence[Cell]) -> tuple[Cell, ...]:
    """Earlier arms and conditions stay for as long as they are comparable with the new ones.

    The new launch decides the tasks, the trials, and what each of its names means. What leaves the plan
    stays on disk, and costs nothing to ask for again.
    """
    kept = (cell for cell in old if _stays(cell, new))
    return (*kept, *(_with_earlier_arms(cell, old) for cell in new))


def _stays(earlier: Cell, new: Sequence[Cell]) -> bool:
    same_model = (cell for cell in new if cell.model == earlier.model or cell.info.hash == earlier.info.hash)
    rivals = [cell for cell in same_model if cell.suite == earlier.suite]
    if any(cell.condition == earlier.condition for cell in rivals):
        return False
    return not rivals or _sweep(earlier) in map(_sweep, rivals)


def _sweep(cell: Cell) -> object:
    """What the conditions of one sweep have in common."""
    swept = {setting.partition("=")[0] for setting in cell.condition.split(",")}
    free = {key.split(".")[0] for key in swept} | {"ids", "limit"}
    fixed = {key: value for key, value in cell.config.get("tasks", {}).items() if key not in free}
    return cell.model, cell.hash, swept, fixed


def _graded_tasks(cell: Cell) -> set[tuple[str, str | None]]:
    return {(task, cell.contents.get(name)) for name, task in cell.tasks.items()}


def _with_earlier_arms(cell: Cell, old: Sequence[Cell]) -> Cell:
    # An arm that `stop_early` dropped lacks tasks, and one that it cannot run would hold up its looks.
    if cell.stopping:
        return cell
    hashes = {arm.hash for arm in cell.arms.values()}
    arms: dict[str, ArmRecord] = {}
    for earlier in old:
        same_tasks = _graded_tasks(earlier) & _graded_tasks(cell)
        if earlier.hash == cell.hash and same_tasks and not earlier.stopping:
            arms |= {
                name: arm for name, arm in earlier.arms.items() if arm.hash not in hashes or name in cell.arms
            }
    return replace(cell, arms={**arms, **cell.arms})


def unpriced_models(manifest: Manifest, cells: Sequence[Cell] = ()) -> set[str]:
    """The hashes of the models that have no price, once `cells` have joined the plan."""
    unpriced = {
        info.hash for cell in (*manifest.cells, *cells) for info in cell.all_models() if not info.prices
    }
    priced = {info.hash for cell in cells for info in cell.all_models() if info.prices}
    return {*manifest.unpriced, *unpriced} - priced


def price_old_calls(
    manifest: Manifest, cells: Sequence[Cell], journals: Iterable[tuple[str, Records]]
) -> Iterator[dict[str, Any]]:
    """A payment for each unpriced answer in `journals` whose model has a price in `cells`."""
    newly_priced = unpriced_models(manifest) - unpriced_models(manifest, cells)
    if not newly_priced:
        return
    prices = {info.hash: info.prices for cell in cells for info in cell.all_models() if info.prices}
    for key, answer in unpriced_answers(journals, manifest.cells, cells):
        if answer.reply and answer.unpriced_model in newly_priced:
            yield {"key": key, "usd": prices[answer.unpriced_model].cost(answer.reply.usage)}
