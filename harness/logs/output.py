"""A replay's files."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from context_trials.harness.analysis.tables import write_csv
from context_trials.harness.core.budget import RESERVATIONS
from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.files import lines, private
from context_trials.harness.logs import breaks
from context_trials.harness.logs.page import page
from context_trials.harness.logs.results import Results
from context_trials.harness.logs.writers import JOURNAL
from context_trials.harness.report.drawing import images

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGE = "replay.html"
# How each of our files begins, or for the figure, the table that it goes with.
OPENINGS = {
    "replay.csv": ("replay.csv", "file,strategy,window,turns"),
    "replay.png": ("replay.csv", "file,strategy,window,turns"),
    "breaks.csv": ("breaks.csv", ",".join(breaks.COLUMNS)),
    "logs.csv": ("logs.csv", "file,session,agent,model"),
    "spending.csv": ("spending.csv", "file,part,recorded_usd"),
    PAGE: (PAGE, "<title>Context Trials replay</title>"),
    JOURNAL: (JOURNAL, '{"hash":"'),
    RESERVATIONS: (RESERVATIONS, '{"hash":"'),
}


def write_files(results: Results, figure: "Figure", out: Path, show_text: bool) -> None:
    refuse_to_overwrite(out)
    with lines.writing(out):
        private.make_folder(out)
        tables = {"replay": results.table, "breaks": results.breaks, "logs": results.logs}
        for name, table in (tables | {"spending": results.spending}).items():
            write_csv(table, out / f"{name}.csv")
        lines.replace(out / "replay.png", images(figure, ["png"])["png"])
        lines.replace(out / PAGE, page(results, show_text))


def refuse_to_overwrite(out: Path) -> None:
    """Only an earlier replay's files are replaced."""
    if any(place.is_file() for place in (out, *out.parents)):
        raise BadInput(f"out: {out} is a file, or lies under one")
    for name, (marked, opening) in OPENINGS.items():
        path = out / name
        if os.path.lexists(path) and (path.is_symlink() or not _begins_with(out / marked, opening)):
            raise BadInput(f"out: the replay would overwrite {path}. Choose another folder")


def _begins_with(path: Path, opening: str) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(1000)
    except OSError:
        return False
    if path.name == JOURNAL and not start:
        return True
    return opening.encode() in start if path.name == PAGE else start.startswith(opening.encode())
