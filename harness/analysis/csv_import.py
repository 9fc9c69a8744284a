"""Episodes from a CSV file, ours or any other harness's, in the columns of episodes.csv."""

import math
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from context_trials.harness.analysis.groups import GROUP
from context_trials.harness.analysis.tables import COLUMNS, EXTRAS, FORMULA, MEASURES
from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.files.text import read_csv

REQUIRED = ("task", "strategy", "success")
NUMBERS = ["window", *MEASURES, *EXTRAS]
FRACTIONS = ("score", "cost_usd", "billed_usd", "seconds", "reduction_seconds")
COST_ALIASES = ("cost_(usd)", "cost_($)", "cost_$", "cost_[usd]")
SLOT = [*GROUP, "arm", "task"]


def import_csv(path: Path) -> tuple[pd.DataFrame, list[str]]:
    """The episodes, and notes on what was assumed."""
    cells, notes = _read_cells(path), []
    for name in ("task", "strategy"):
        if (cells[name] == "").any():
            raise BadInput(f"{path}, line {(cells[name] == '').idxmax()}: the {name} is empty")
    numeric = cells.filter([*NUMBERS, "depth"])
    marks = decimal_marks(cell for name in numeric for cell in numeric[name].unique())
    table = pd.DataFrame({name: _parse_column(name, cells[name], marks, path) for name in cells.columns})
    absent = {name: float("nan") if name in NUMBERS else "" for name in COLUMNS if name not in cells}
    table = table.assign(**absent)[list(dict.fromkeys([*COLUMNS, *cells.columns]))]
    table["stop_reason"] = table["stop_reason"].str.lower()
    outcomes = cells["success"].str.lower()
    table["stop_reason"] = table["stop_reason"].mask(outcomes.isin(UNSCORED), outcomes)
    # A fault of the provider or the sandbox is never a wrong answer.
    faults = table["stop_reason"].isin(UNSCORED) & table["success"].notna()
    table["success"] = table["success"].mask(faults).astype("Int64")
    if faults.any():
        notes.append(
            f"{path}: {faults.sum()} rows stopped as error or skipped, so their success is not counted."
        )
    for name in (*GROUP, "strategy", "arm"):
        table[name] = _one_spelling(table[name])
    table["arm"] = table["arm"].mask(table["arm"] == "", table["strategy"])
    table["arm"] = named_by_window(table)
    tasks = _one_spelling(table["task"])
    if table.assign(task=tasks).duplicated(SLOT).equals(table.duplicated(SLOT)):  # no arm has both ab and aB
        table["task"] = tasks
    repeats = [*SLOT, "trial"]
    lengths = "length" in table and "condition" not in cells
    if lengths and table.groupby(repeats)["length"].nunique().max() > 1:
        table["condition"] = table["length"].astype(object).map(lambda n: "" if pd.isna(n) else f"length={n}")
    if "trial" not in cells:
        table["trial"] = table.groupby(SLOT).cumcount()
        if table["trial"].any():
            notes.append(
                f"{path}: rows that repeat a task and a strategy are taken as its trials. "
                "If they differ in a setting, put that in a column named condition."
            )
    elif table.duplicated(repeats).any():
        row = table[table.duplicated(repeats)].iloc[0]
        raise BadInput(
            f"{path}, line {row.name}: a second row for trial {str(row['trial'])!r} of the task "
            f"{row['task']!r} under {row['arm']!r}. Remove it, or tell them apart by trial or condition"
        )
    if "cost_usd" not in cells and (costs := [name for name in cells.columns if "cost" in name]):
        notes.append(f"{path}: the column {costs[0]} is not compared. If it is in dollars, name it cost_usd.")
    return table.reset_index(drop=True), notes


def _read_cells(path: Path) -> pd.DataFrame:
    """The cells as text, indexed by their line in the file."""
    rows, names = {}, list[str]()
    for line, row in read_csv(path, REQUIRED):
        if len(row) == 1 and next(iter(row.values())).startswith("#"):
            continue
        if len(row) > len(names):  # a short row has only the first columns
            names = list(row)
        rows[line] = tuple(map(sys.intern, row.values()))  # in a large file, most cells are repeats
    if not rows:
        raise BadInput(f"{path} has a header but no rows")
    if "cost_usd" not in names:
        names = ["cost_usd" if name in COST_ALIASES else name for name in names]
    cells = pd.DataFrame(list(rows.values()), list(rows), list(map(_unguarded, names)))
    cells = cells.loc[:, ~cells.columns.duplicated(keep="last")].fillna("")
    return cells.assign(**{name: "" for name in REQUIRED if name not in cells})


def _parse_column(name: str, cells: "pd.Series[str]", file_marks: set[str], path: Path) -> "pd.Series[Any]":
    def each(parse: Callable[[str], Any]) -> "pd.Series[Any]":
        values = {}
        for cell in cells.unique():
            try:
                values[cell] = parse(cell)
            except ValueError as error:
                line = (cells == cell).idxmax()
                raise BadInput(f"{path}, line {line}: {name} {cell[:60]!r} {error}") from None
        return cells.map(values)

    def numbers(is_count: bool) -> "pd.Series[float]":
        return each(partial(parse_number, marks=decimal_marks(cells) or file_marks, is_count=is_count))

    if name == "success":
        return each(parse_outcome)
    if name in NUMBERS:
        values = numbers(name not in FRACTIONS)
        if name != "score" and (values < 0).any():
            raise BadInput(f"{path}, line {(values < 0).idxmax()}: {name} is negative")
        return values
    if name == "length" and cells.str.fullmatch(r"[\d.,]*").all():
        numbers(is_count=True)  # refuses an unclear 1.000, which as text would be plotted at 1
    # The user's own columns are numbers if they can be. But 007 or 12e4 would not come back the same.
    own = name == "trial" or name not in COLUMNS
    if name == "length" or (own and not cells.str.fullmatch(r"0\d+|\d+e\d+").any()):
        with suppress(BadInput):
            values = numbers(name == "length")
            if values.count() and (name != "trial" or values.notna().all()):
                return values.astype("Int64") if (values.dropna() % 1 == 0).all() else values
    return each(_unguarded)


def _unguarded(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _one_spelling(names: "pd.Series[str]") -> "pd.Series[str]":
    """`Prune`, `prune` and `prune.` are one name, in its commonest spelling."""
    commonest, spelling = dict[str, str](), {}
    for name, _ in Counter(names.tolist()).most_common():
        key = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
        spelling[name] = commonest.setdefault(key, name)
    return names.map(spelling)


def named_by_window(episodes: pd.DataFrame) -> "pd.Series[str]":
    """An arm's name takes its window where it has several, as in a sweep."""
    arms, sizes = episodes["arm"], episodes["window"]
    windows = sizes.map(lambda size: "" if pd.isna(size) else f"[window={size:.10g}]")
    swept = windows.groupby([episodes[name] for name in (*GROUP, "arm")]).transform("nunique") > 1
    return arms.mask(swept, arms + windows)


BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "\u2013", "\u2014"}
_YES = "true t yes y pass passed success succeeded resolved solved correct ok wahr vrai verdadero ✓ ✔ ✅"
_NO = "false f no n fail failed failure unresolved unsolved incorrect wrong falsch faux falso ✗ ✘ ❌"
OUTCOMES = dict.fromkeys(_YES.split(), 1.0) | dict.fromkeys(_NO.split(), 0.0)
UNSCORED = ("error", "skipped")

# A currency, or a space or apostrophe between thousands.
_IGNORED = re.compile(r"(?i)^(us)?\$|^usd|(\$|usd)$|(?<=\d)[\s'\u2019](?=\d{3}\b)")
_NUMBER = re.compile(r"[+-]?((\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_SWAP_MARKS = str.maketrans(",.", ".,")


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that these cells show beyond doubt to be decimal."""
    readings = (_readings(cell) for cell in set(cells) if "." in cell or "," in cell)
    return {mark for reading in readings if len(reading) == 1 for mark in reading}


def parse_number(cell: str, marks: set[str], is_count: bool) -> float:
    """NaN for a blank. `marks` are the decimal marks that nearby cells use."""
    if cell.casefold() in BLANKS:
        return math.nan
    readings = _readings(cell)
    if not readings:
        raise ValueError("is not a number")
    if not all(abs(value) < 1e15 for value in readings.values()):
        raise ValueError("is too large")
    if len(set(readings.values())) == 1:
        return readings.popitem()[1]
    # It is 1,234 or 1.234. Go by the nearby cells, or else by custom: 1,234 tokens and 1.234 dollars.
    customary = ("," if is_count else ".") in cell
    if marks == {"."} or (customary and marks != {","}):
        return readings["."]
    if marks == {","} and not (is_count and "," in cell):  # a count with three decimals is too odd to trust
        return readings[","]
    raise ValueError("could be a decimal or a thousands mark: write 1234 or 1.2340")


def parse_outcome(cell: str) -> float:
    """1, 0, or NaN for an episode that was not scored."""
    word = cell.casefold()
    if word in BLANKS or word in UNSCORED:
        return math.nan
    if word in OUTCOMES:
        return OUTCOMES[word]
    for value in _readings(cell).values():
        if value in (0, 1):
            return value
    raise ValueError("is not 1, 0, true, false or empty. Partial credit goes in a column named score")


def _readings(cell: str) -> dict[str, float]:
    """Its value under each decimal mark that makes it a number."""
    text = _IGNORED.sub("", cell).replace("\u2212", "-").replace("\uff0e", ".")
    scale = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").strip()
    forms = {".": text, ",": text.translate(_SWAP_MARKS)}
    return {m: float(form.replace(",", "")) / scale for m, form in forms.items() if _NUMBER.fullmatch(form)}
