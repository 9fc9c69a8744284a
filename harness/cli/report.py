"""context-trials report"""

import argparse
import gc
from pathlib import Path

from context_trials.harness.cli.terminal import print_section, say, warn
from context_trials.harness.report.content import Content, checked_options
from context_trials.harness.report.writing import write_report


def main(arguments: argparse.Namespace) -> int:
    # A report makes millions of small objects that live until it ends, and looking for garbage among them
    # at Python's usual rate takes a tenth of its time.
    gc.set_threshold(100_000)
    options = checked_options(
        arguments.sources, arguments.baseline, arguments.margin, arguments.price_as, arguments.measure
    )
    content = Content(options)
    first, *others = map(Path, arguments.sources)
    default = first / "report" if first.is_dir() and not others else "results/scratch/report"
    page = write_report(content, Path(arguments.out or default))
    for section in content.sections:
        print_section(section)
    for note in content.notes:
        warn(f"Note: {note}")
    say(f"\nThe report is {page}. Its tables and figures are beside it.")
    return 0
