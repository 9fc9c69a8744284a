"""Check a run, give it a folder among the results, and keep the leaderboard of all that are published."""

import csv
import io
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock
import pandas as pd

from context_trials.harness.analysis.leaderboard import leaderboard
from context_trials.harness.analysis.tables import read_episodes, write_csv
from context_trials.harness.errors import BadInput
from context_trials.harness.models.api import ApiModel
from context_trials.harness.models.local import LocalModel
from context_trials.harness.report.report import compare
from context_trials.harness.store.folder import RunFolder
from context_trials.harness.tabular import read_text
from context_trials.harness.verify.audit import Differs
from context_trials.harness.verify.run import Verified, verify
from context_trials.harness.verify.tables import check_files

MOST_BYTES = 20_000_000  # of one study, since every clone carries it
TUNING_SEEDS = range(101, 104)  # the generated suites were developed on these
REAL_MODELS = {
    "context_trials.ApiModel",
    *(f"{kind.__module__}.{kind.__name__}" for kind in (ApiModel, LocalModel)),
}
_NAME = re.compile(r"(?!scratch$)[A-Za-z0-9][\w.-]{0,99}", re.ASCII)


def publish(run: Path, results: Path, name: str | None = None) -> tuple[Path, Verified]:
    """Raises `Differs` where the run fails a check. Nothing is copied or listed then."""
    folder, name = RunFolder(run), name or run.resolve().name
    launches = folder.manifest.launches
    if not _NAME.fullmatch(name) or name == "leaderboard.csv":
        raise BadInput(f"{name!r} cannot name a study: pass --name with letters, digits and hyphens")
    home, listed = results / name, _listed(results)
    moves = home.resolve() != run.resolve()
    if moves and home.resolve().is_relative_to(run.resolve()):
        raise BadInput(f"--results: {results} lies inside the run")
    # Only a later state of the same run may take a study's place.
    earlier = RunFolder(home).manifest.launches if (home / "run.json").is_file() else None
    if moves and home.exists() and (not earlier or earlier != launches[: len(earlier)]):
        raise BadInput(f"{home} is taken by something else: choose another --name")
    others = _board(results, (other for other in listed if other != name))
    try:
        with filelock.FileLock(run / ".lock", blocking=False):
            _refuse_unfit(folder, others)
            compare(run).write(run / "report")
            done = _verified(run)
            if moves:
                shutil.copytree(run, home, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    except filelock.Timeout:
        raise BadInput(f"a run is still writing to {run}") from None
    except OSError as error:
        raise BadInput(f"cannot publish to {home}: {error}") from None
    write_csv(_board(results, dict.fromkeys([*listed, name])), results / "leaderboard.csv")
    return home, done


def check_published(results: Path) -> Iterator[tuple[Path, Verified]]:
    """Every study on the leaderboard, and then the leaderboard against them."""
    if not (listed := _listed(results)):
        raise BadInput(f"nothing is published in {results}: name a run folder")
    for name in listed:
        _refuse_unfit(RunFolder(results / name), _board(results, listed[: listed.index(name)]))
        yield results / name, _verified(results / name)
    check_files(results, {"leaderboard": _board(results, listed)}, False, ". Publish that study again")


def _refuse_unfit(folder: RunFolder, others: pd.DataFrame) -> None:
    cells, episodes = folder.manifest.cells, read_episodes(folder)
    for cell in cells:
        if cell.config.get("model", {}).get("_target_") not in REAL_MODELS:
            raise Differs(f"{cell.model} is neither a hosted nor a local model, so it may be scripted")
        if (seed := cell.config.get("tasks", {}).get("seed")) in TUNING_SEEDS:
            raise Differs(f"the suites were tuned with tasks.seed={seed}: publish on another seed")
    planned = sum(len(cell.tasks) * cell.trials * len(cell.arms) for cell in cells)
    if missing := planned - int((episodes["stop_reason"] != "error").sum()):
        raise Differs(f"{missing:,} of {planned:,} episodes are unfinished or in error: run it again first")
    if len(same := others[others["config_hash"].isin(episodes["config_hash"])]) >= len(leaderboard(episodes)):
        raise Differs(f"all of its arms are already published, in {same['study'].iloc[0]}")


def _verified(run: Path) -> Verified:
    if (size := sum(file.stat().st_size for file in run.rglob("*") if file.is_file())) > MOST_BYTES:
        raise Differs(f"{run} takes {size / 1e6:.1f} MB, and a study may take {MOST_BYTES / 1e6:g}")
    return verify(run)


def _listed(results: Path) -> list[str]:
    if not (file := results / "leaderboard.csv").exists():
        return []
    names = [row.get("study") or "" for row in csv.DictReader(io.StringIO(read_text(file)))]
    if not all(map(_NAME.fullmatch, names)):
        raise BadInput(f"{file} has a row with no usable `study`: it is written by publish, so restore it")
    return list(dict.fromkeys(names))


def _board(results: Path, names: Iterable[str]) -> pd.DataFrame:
    boards = [leaderboard(read_episodes(RunFolder(results / name))).assign(study=name) for name in names]
    return pd.concat(boards, ignore_index=True) if boards else pd.DataFrame(columns=["config_hash", "study"])
