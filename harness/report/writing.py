"""The report's files, and the page of sections that replay writes too."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from context_trials.harness.analysis.tables import csv_text
from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.files import lines, private
from context_trials.harness.core.files.outputs import refuse_to_overwrite, report_files
from context_trials.harness.report import drawing
from context_trials.harness.report.episode_pages import MAX_BYTES, episode_files
from context_trials.harness.report.listing import Listing
from context_trials.harness.report.page import picture, render
from context_trials.harness.report.paper import latex, paper_table
from context_trials.harness.report.section import Colours, Section
from context_trials.harness.store.folder import RunFolder
from context_trials.harness.store.schema import dump

if TYPE_CHECKING:
    from context_trials.harness.report.report import Report

RECORD = "report.json"
METHOD = (
    "Arms are paired by task, and a task's trials are averaged first. The 95% intervals of differences hold "
    "for all arms at once. “Better” and “worse” need an interval that leaves out zero. “No worse than "
    "{margin:g} points” means that the whole interval lies above that loss. A number of tasks gives four "
    "chances in five of a verdict, and is a rough guide."
)
# Files that a later report may not have, and then removes.
_OPTIONAL = re.compile(r"(figures/)?\w[\w-]*\.(csv|png|svg|pdf)|episodes/\w+\.js")


def write_report(report: "Report", out: Path, episode_bytes: int = MAX_BYTES) -> Path:
    """Returns the path of the page. `episode_bytes` limits the files of the episodes' own pages."""
    files = {f"{name}.csv": csv_text(table).encode(errors="replace") for name, table in report.tables.items()}
    svgs = {}
    for chart in report.charts.values():
        images = drawing.images(drawing.draw(chart, report.colours))
        files |= {f"figures/{chart.name}.{kind}": data for kind, data in images.items()}
        svgs[chart.name] = images["svg"]
    board, sources = report.leaderboard, [Path(source).resolve() for source in report.options.sources]
    strategies = dict(zip(board["arm"], board["strategy"], strict=True))
    # A report is published, so it names its sources without the path of its maker's machine.
    names = sorted(source.name for source in sources)
    files["report.html"] = sections_page(
        "Context Trials report",
        f"From {', '.join(names)}.",
        report.sections,
        report.general_notes,
        [METHOD.format(margin=report.options.margin)],
        strategies,
        report.colours,
        names,
        svgs,
    )
    files |= episode_files(report.groups, episode_bytes)
    files["report.md"] = markdown(report).encode(errors="replace")
    paper = paper_table(report.groups)
    files["table.md"] = f"{_table(paper)}\n".encode(errors="replace")
    files["table.tex"] = latex(paper).encode(errors="replace")
    in_run = sources in ([out.resolve()], [out.resolve().parent])
    record = dump(report.options, whole=True) | {
        "sources": names,
        "of_this_run": in_run,
        "files": sorted(files),
    }
    # The record goes first, so that a report which is cut short may be written over.
    files = {RECORD: json.dumps(record, indent=1).encode(), **files}
    earlier = report_files(out)
    _check_out(out, files, earlier, sources)
    try:
        for folder in sorted({(out / name).parent for name in files}):
            private.make_folder(folder)
    except OSError as error:
        raise BadInput(f"--out: cannot write to {out}: {error.strerror}") from None
    for name, data in files.items():
        lines.replace(out / name, data)
    for name in filter(_OPTIONAL.fullmatch, earlier - files.keys()):
        (out / name).unlink(missing_ok=True)
    return out / "report.html"


def sections_page(
    heading: str,
    intro: str,
    sections: Sequence[Section],
    notes: Sequence[str],
    method: Sequence[str],
    strategies: Mapping[str, str],
    palette: Colours,
    names: Sequence[str] = (),
    svgs: Mapping[str, bytes] | None = None,
) -> bytes:
    """`strategies` has each arm's. A report also has the `names` of its sources, and its charts as `svgs`."""
    pictures = {}
    for chart in (chart for section in sections for chart in section.charts):
        svg = svgs[chart.name] if svgs else drawing.images(drawing.draw(chart, palette), ["svg"])["svg"]
        pictures[chart.name] = picture(chart, palette, svg)
    colours = {arm: palette[strategy] for arm, strategy in strategies.items()}
    texts = {"heading": heading, "intro": intro, "notes": notes, "method": method, "names": names}
    return render("report", sections=sections, pictures=pictures, colours=colours, **texts)


def markdown(report: "Report", figures: bool = True) -> str:
    blocks = ["# Context Trials report"]
    for section in report.sections:
        blocks += [f"## {_escaped(section.title)}", _bullets(section.findings)]
        if section.command:
            blocks.append(_fenced(section.command))
        blocks += (_table(listing) for listing in section.listings if not listing.detail)
        blocks.append(_bullets(section.notes, "**Note:** "))
        if figures:
            blocks += (f"![{c.name}](figures/{c.name}.png)\n\n{_escaped(c.caption)}" for c in section.charts)
    blocks += ["## How to read this", _bullets(report.general_notes, "**Note:** ")]
    blocks.append(METHOD.format(margin=report.options.margin))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _bullets(items: Sequence[str], prefix: str = "") -> str:
    return "\n".join(f"- {prefix}{_escaped(item)}" for item in items)


def _fenced(code: str) -> str:
    fence = "```" + max(re.findall("`+", code), key=len, default="")
    return f"{fence}\n{code}\n{fence}"


def _table(listing: Listing) -> str:
    rule = ["---" if name in listing.text_columns else "--:" for name in listing.header]
    rows = [map(_escaped, listing.header), rule, *(map(_escaped, row) for row in listing.rows)]
    return f"**{_escaped(listing.title)}**\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _escaped(text: str) -> str:
    """Escape a character only where Markdown would read it as markup."""
    text = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"[\\`*|~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(:]|^[#>]", r"\\\g<0>", text)


def optional_files(out: Path) -> list[Path]:
    """Those that the last report in this folder wrote."""
    return [out / name for name in filter(_OPTIONAL.fullmatch, report_files(out))]


def _check_out(out: Path, files: Mapping[str, bytes], earlier: set[str], sources: Sequence[Path]) -> None:
    """Only an earlier report's files are replaced, and never the input or a run's own tables."""
    kept = {(path / "episodes.csv" if path.is_dir() else path).resolve() for path in sources}
    if RunFolder(out).has_run:
        kept |= {(out / name).resolve() for name in ("episodes.csv", "leaderboard.csv")}

    def is_ours(path: Path) -> bool:
        name = path.relative_to(out).as_posix()
        if name not in files or (path.is_file() and path.read_bytes() == files[name]):
            return True  # one of the two folders, or a file that would not change
        return name in earlier and path.resolve() not in kept

    refuse_to_overwrite("--out", out, is_ours, ["figures", "episodes", *files])
