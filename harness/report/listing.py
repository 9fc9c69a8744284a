"""A group with all that the report knows of it, and its tables as text for the terminal and the pages."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlencode

import pandas as pd

from context_trials.harness.analysis.comparisons import BOTH_SOLVED, WEIGHTED, WHEN_ACTED
from context_trials.harness.analysis.differences import changes
from context_trials.harness.analysis.groups import Group
from context_trials.harness.core.notices import first_few


def grid_link(group: str, **filters: Sequence[str]) -> str:
    """From the report's page to the grid of tasks by arms of the group with this title."""
    return "episodes.html#" + urlencode({"group": group, **filters}, doseq=True, errors="replace")


@dataclass(frozen=True, kw_only=True)
class ReportedGroup(Group):
    board: pd.DataFrame  # its rows of the leaderboard
    compared: pd.DataFrame  # its rows of the comparisons
    notes: Sequence[str]

    @property
    def spending(self) -> str | None:
        """What stands for cost: dollars, or input tokens where no price is known."""
        return next((name for name in ("cost_usd", "input_tokens") if self.scored[name].count()), None)

    @property
    def cost_measure(self) -> str | None:
        """The measure of the comparisons that the decision takes for cost."""
        return WEIGHTED if self.unit == "tokens" else self.spending

    @property
    def baseline(self) -> str:
        names = self.compared["baseline"].unique()
        return str(names[0]) if len(names) == 1 else "the baseline at the same window"

    def link(self, **filters: Sequence[str]) -> str:
        return grid_link(self.title, **filters)

    def rows_for(self, name: str) -> pd.DataFrame:
        return self.compared[self.compared["measure"] == name]


Row = Mapping[Any, Any]
MAX_NAMED = 30  # tasks gained, and tasks lost, for one arm
MAX_ROWS = 200  # of a table that a section hands over
ARROWS = {"better": " ▲", "worse": " ▼"}
TEXT_COLUMNS = ("arm", "baseline", "verdict", "measure", "condition", "tasks gained", "tasks lost")
_MEANS = ("score", "turns", "tool calls", "input tokens", "cost")
REPORT_COLUMNS = ("arm", "success (95%)", "solved", *_MEANS, "per success", "overflow", "acted")
RUN_COLUMNS = ("arm", "success (95%)", "window", "tasks", *_MEANS, "overflow", "acted", "errors")


@dataclass(frozen=True)
class Listing:
    """A table whose cells are already text."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: Sequence[str] = TEXT_COLUMNS  # the others hold numbers
    detail: bool = False  # only in the page, and folded away there
    links: Mapping[tuple[int, str], str] = field(default_factory=dict)  # in the page, by row and column


def listings(group: ReportedGroup) -> Iterator[Listing]:
    formatter = _Formatter(group.board["cost_usd"].max())
    links = {(row, "solved"): group.link(arm=[arm]) for row, arm in enumerate(group.board["arm"])}
    yield replace(leaderboard_listing(group.board, REPORT_COLUMNS), links=links)
    if group.compared.empty:
        return
    against = f"against {group.baseline}"
    success = _comparison(f"Success {against}, in points", group.rows_for("success"), formatter, counts=True)
    yield replace(success, links=_links_to_disagreements(group))
    partly = group.board.loc[group.board["acted_rate"].between(0, 1, inclusive="neither"), "arm"]
    acted = group.rows_for("success" + WHEN_ACTED).loc[lambda rows: rows["arm"].isin(partly)]
    if len(acted):
        title = "The same, over only the episodes where the strategy acted"
        yield _comparison(title, acted, formatter, counts=True)
    if cost := group.cost_measure:
        title = f"Cost per episode {against}"
        if cost != "cost_usd":
            title = f"Tokens per episode {against}, with cached ones at a tenth"
        yield _comparison(title, group.rows_for(cost), formatter)
        both_solved = group.rows_for(cost + BOTH_SOLVED)
        yield _comparison("The same, on the tasks that both arms solved", both_solved, formatter)
    yield _comparison(f"Every measure {against}", group.compared, formatter, detail=True)
    yield _gained_and_lost(group)


def overview(groups: Sequence[ReportedGroup]) -> Listing:
    """Success under each condition, marked where it differs from the baseline's."""
    arms = list(dict.fromkeys(arm for group in groups for arm in group.board["arm"]))
    rows = []
    for group in groups:
        marks = {r["arm"]: ARROWS.get(r["verdict"], "") for r in group.rows_for("success").to_dict("records")}
        cells = {r["arm"]: _success(r, 0) + marks.get(r["arm"], "") for r in group.board.to_dict("records")}
        rows.append([group.names[2], *(cells.get(arm, "-") for arm in arms)])
    title = "Success (95% interval)"
    if len(arms) > 1:
        title += ". ▲ better and ▼ worse than the baseline"
    links = {(row, "condition"): group.link() for row, group in enumerate(groups)}
    return Listing(title, ["condition", *arms], rows, links=links)


def csv_listing(name: str, table: pd.DataFrame) -> Listing:
    """Any table, without its empty columns."""

    def cell(value: Any) -> str:
        if pd.isna(value):
            return ""
        return f"{round(value, 3):,.10g}" if isinstance(value, float) else str(value)

    texts = table[:MAX_ROWS].astype(object).map(cell)
    texts = texts.loc[:, (texts != "").any()]
    title = f"{name}.csv"
    if len(table) > MAX_ROWS:
        title += f", the first {MAX_ROWS} of {len(table):,} rows"
    words = list(table.select_dtypes(exclude="number"))
    return Listing(title, list(texts.columns), texts.to_numpy().tolist(), list(map(str, words)), detail=True)


class _Formatter:
    """Formats a measure. Dollars get enough decimals to show three digits of the highest cost."""

    def __init__(self, highest_cost: float) -> None:
        self.decimals = min(max(2, 2 - math.floor(math.log10(highest_cost))), 8) if highest_cost > 0 else 2

    def __call__(self, measure: str, value: float, signed: bool = False) -> str:
        if pd.isna(value):
            return "-"
        sign = "-" if value < 0 else "+" if signed and value > 0 else ""
        if measure.startswith("cost"):
            return f"{sign}${abs(value):,.{self.decimals}f}"
        if measure.startswith("success"):
            value *= 100
        decimals = 0 if "tokens" in measure else 3 if measure == "score" else 1
        return f"{sign}{abs(value):,.{decimals}f}"


def leaderboard_listing(board: pd.DataFrame, shown: Sequence[str]) -> Listing:
    formatter = _Formatter(board["cost_usd"].max())

    def mean(measure: str) -> Callable[[Row], str]:
        return lambda row: formatter(measure, row[measure])

    def share(name: str) -> Callable[[Row], str]:
        return lambda row: "-" if pd.isna(row[name]) else f"{row[name]:.0%}"

    columns = {
        "arm": lambda row: row["arm"],
        "success (95%)": lambda row: _success(row, 1),
        "window": lambda row: f"{row['window']:.0f}",
        "tasks": lambda row: f"{row['tasks']:,}",
        "errors": lambda row: f"{row['errors']:,}" if board["errors"].any() else "-",
        "solved": lambda row: f"{row['solved']:,} of {row['scored']:,}",
        "score": mean("score"),
        "turns": mean("turns"),
        "tool calls": mean("tool_calls"),
        "input tokens": mean("input_tokens"),
        "cost": mean("cost_usd"),
        "per success": mean("cost_per_success"),
        "overflow": share("overflow_rate"),
        "acted": share("acted_rate"),
    }
    return _listing("Leaderboard", board, {name: columns[name] for name in shown})


def _comparison(
    title: str, rows: pd.DataFrame, formatter: _Formatter, counts: bool = False, detail: bool = False
) -> Listing:
    def difference(row: Row) -> str:
        mean, low, high = (
            formatter(row["measure"], row[key], signed=True) for key in ("difference", "low", "high")
        )
        return mean if pd.isna(row["low"]) else f"{mean} ({low} to {high})"

    def p(row: Row) -> str:
        value = row["p_adjusted"]
        return "-" if pd.isna(value) else "<0.001" if value < 0.001 else f"{value:.3f}"

    columns: dict[str, Callable[[Row], str]] = {"arm": lambda row: row["arm"]}
    if rows["baseline"].nunique() > 1:
        columns["baseline"] = lambda row: row["baseline"]
    if detail:
        columns["measure"] = lambda row: row["measure"]
    columns |= {"difference (95%)": difference, "tasks": lambda row: f"{row['pairs']:,}"}
    if counts:
        columns |= {"gained": lambda row: f"{row['gained']:,}", "lost": lambda row: f"{row['lost']:,}"}
    return _listing(title, rows, columns | {"adjusted p": p, "verdict": lambda row: row["verdict"]}, detail)


def difference_cells(group: ReportedGroup) -> list[str]:
    """For each arm of the leaderboard, its difference in success from its baseline."""
    compared = group.rows_for("success")
    listing = _comparison("", compared, _Formatter(0))
    rows = (dict(zip(listing.header, row, strict=True)) for row in listing.rows)
    cells = dict.fromkeys(compared["baseline"], "baseline")
    cells |= {row["arm"]: row.get("difference (95%)", "-") for row in rows}
    return [cells.get(arm, "-") for arm in group.board["arm"]]


def _links_to_disagreements(group: ReportedGroup) -> dict[tuple[int, str], str]:
    return {
        (place, column): group.link(arm=[row["baseline"], row["arm"]], show=["disagree"])
        for place, row in enumerate(group.rows_for("success").to_dict("records"))
        for column in ("gained", "lost")
        if row[column]
    }


def _gained_and_lost(group: ReportedGroup) -> Listing:
    means, rows = group.by_arm(group.scored["success"]), []
    for row in group.rows_for("success").to_dict("records"):
        change = changes(means[row["arm"]], means[row["baseline"]])
        gained, lost = group.tasks[change > 0], group.tasks[change < 0]
        rows.append([row["arm"], first_few(list(gained), MAX_NAMED), first_few(list(lost), MAX_NAMED)])
    return Listing("Tasks gained and lost", ["arm", "tasks gained", "tasks lost"], rows, detail=True)


def _success(row: Row, places: int) -> str:
    if pd.isna(row["success"]):
        return "-"
    low, high = (f"{100 * row[name]:.{places}f}" for name in ("success_low", "success_high"))
    return f"{row['success']:.{places}%} ({low}-{high})"


def _listing(
    title: str, table: pd.DataFrame, columns: Mapping[str, Callable[[Row], str]], detail: bool = False
) -> Listing:
    """`columns` makes each cell from its row. A column with no value in any row is left out."""
    records = table.to_dict("records")
    cells = {name: list(map(cell, records)) for name, cell in columns.items()}
    cells = {name: column for name, column in cells.items() if name == "arm" or set(column) != {"-"}}
    return Listing(title, list(cells), list(zip(*cells.values(), strict=True)), detail=detail)
