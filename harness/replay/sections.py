"""A replay's sentences and tables, for the terminal and the page alike. By default they quote no message."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from context_trials.harness.core.notices import dollars, first_few
from context_trials.harness.logs.files import TORN
from context_trials.harness.replay import charts
from context_trials.harness.replay.recommendation import (
    MAX_UNFIT,
    Recommendation,
    counted,
    name_and_window,
    without_window,
)
from context_trials.harness.replay.results import Remark, ReplayResults
from context_trials.harness.replay.spending import TOOL
from context_trials.harness.report import drawing
from context_trials.harness.report.listing import MAX_ROWS, Listing
from context_trials.harness.report.section import Section
from context_trials.harness.report.writing import sections_page

MAX_ARMS = 8  # with more, those that changed nothing are left out
MAX_TOOLS = 8
MAX_BARS = 12
MAX_SESSIONS = 10
METHOD = (
    "A recorded cost is what the logs state, or else their usage at list prices. A subscription is billed "
    "otherwise. A simulated cost is that of the same actions, with the history passed through a strategy."
)
CAVEAT = (
    "Replay holds the recorded actions fixed, so it cannot measure completion: with less in view, the agent "
    "would have acted differently. A turn at risk used a name or value that the strategy had removed. That "
    "is a warning sign, not a failure."
)


def page(results: ReplayResults, show_text: bool) -> bytes:
    answer = Recommendation(results)
    title = "What each strategy would have cost"
    sections = [
        *_answer_sections(answer),
        Section(title, listings=[arms_listing(answer)], charts=charts.cost_against_risk(answer)),
    ]
    if len(results.spending):
        finding = "The total is what the logs recorded. Its division among the parts is an estimate."
        folded = replace(parts_listing(results), detail=True)
        chart = charts.cost_by_part(_parts(results, MAX_BARS))
        sections.append(Section("Where the money went", [finding], listings=[folded], charts=[chart]))
    listings = [_sessions_listing(answer, show_text), *_notes_listings(results)]
    sections.append(Section("Sessions", listings=listings))
    intro, method = " ".join(overview(answer)), [METHOD, *footnotes(answer)]
    strategies = dict(zip(answer.arms["arm"].map(without_window), answer.arms["strategy"], strict=True))
    palette = drawing.colours(answer.arms["strategy"])
    return sections_page("Context Trials replay", intro, sections, [], method, strategies, palette)


def _answer_sections(answer: Recommendation) -> Iterator[Section]:
    yield Section("What to try", answer.sentences, [CAVEAT], is_answer=True)
    for purpose, command in answer.commands.items():
        yield Section(purpose, is_answer=True, command=command)


def overview(answer: Recommendation) -> list[str]:
    logs = answer.results.logs
    agents = [agent for agent in logs["agent"].unique() if agent]
    sentences = [
        f"{counted(logs['session'].nunique(), 'session')} with {counted(logs['calls'].sum(), 'call')}"
        + (f", by {first_few(agents)}." if agents else ".")
    ]
    recorded = logs["recorded_usd"].dropna()
    if len(recorded):
        some = ""
        if len(recorded) < len(logs):
            some = f", for the {len(recorded):,} of {len(logs):,} logs that have one"
        sentences.append(f"Recorded cost: {dollars(recorded.sum())}{some}.")
    if not answer.priced:
        sentences.append("No price is known, so cost is simulated in tokens, with cached ones at a tenth.")
    elif unpriced := len(logs) - len(answer.logs):
        sentences.append(f"The simulation leaves out {counted(unpriced, 'log')} with no price.")
    if answer.results.refused:
        sentences.append(f"Skipped as unreadable or not a log: {len(answer.results.refused):,}.")
    return sentences


def arms_listing(answer: Recommendation) -> Listing:
    arms = answer.arms
    changed = (arms["reductions"] > 0) | (arms["unfit"] > 0)
    idle = ~changed & (arms["saving"].abs() < 1e-9)
    shown = arms[changed] if len(arms) > MAX_ARMS else arms[~(idle & (arms["arm"] == "full"))]
    rows = [["as they ran", "-", "-", answer.amount(answer.as_run), "-", "-", "-"]]
    for arm in shown.to_dict("records"):
        window = "-" if pd.isna(arm["window"]) else f"{int(arm['window']):,}"
        cells = ["-"] * 4
        if arm["fits"]:
            cost = (">=" if arm["lower_bound"] else "") + answer.amount(arm["cost"])
            change = f"{round(-arm['saving'], 2) + 0:+.0%}"  # adding 0 turns -0% into +0%
            cells = [f"{arm['reductions']:,}", cost, change, f"{arm['at_risk']:,}"]
        rows.append([without_window(arm["arm"]), window, *cells, f"{arm['unfit']:,}"])
    header = ["arm", "window", "cuts", "simulated cost", "change", "turns at risk", "sessions stopped"]
    return Listing("Each strategy, beside the sessions as they ran", header, rows)


def _parts(results: ReplayResults, most: int | None = None) -> "pd.Series[float]":
    """Recorded dollars by part, the largest first. The smaller tools, and all after `most`, are added up."""
    spent = results.spending.groupby("part")["recorded_usd"].sum().sort_values(ascending=False)
    small = [part for part in spent.index if part.startswith(TOOL)][MAX_TOOLS:]
    spent = spent.rename(dict.fromkeys(small, f"{TOOL}{len(small)} other tools") if len(small) > 1 else {})
    spent = spent.groupby(level=0).sum().sort_values(ascending=False)
    if most and len(spent) > most + 1:
        spent = pd.concat([spent[:most], pd.Series({"all else": spent[most:].sum()})])
    return spent.astype(float)


def parts_listing(results: ReplayResults, most: int | None = None) -> Listing:
    spent = _parts(results, most)
    total = spent.sum()
    rows = [[str(part), dollars(usd), f"{usd / total:.0%}"] for part, usd in spent.items()]
    return Listing("Recorded cost by part", ["part", "recorded cost", "share"], rows, ["part"])


def _sessions_listing(answer: Recommendation, show_text: bool) -> Listing:
    results, pick = answer.results, answer.pick
    logs = results.logs
    if pick:
        rows = results.table[results.table["arm"] == pick["arm"]].set_index("file")
        logs = logs.assign(pick=logs["file"].map(rows["cost_usd"].where(rows["stop_reason"] == "done")))
    by_session = logs.groupby("session", sort=False)
    money = [name for name in ("recorded_usd", "full_usd", "pick") if name in logs]
    all_priced = by_session[money].count().eq(by_session.size(), axis=0)
    sessions = by_session[money].sum(min_count=1).where(all_priced)
    sessions = sessions.join(by_session[["calls", "full_weighted_tokens"]].sum())
    sessions = sessions.join(by_session["peak_tokens"].max())
    sessions = sessions.sort_values(["recorded_usd", "full_usd", "full_weighted_tokens"], ascending=False)
    header = ["session", "recorded", "simulated as it ran"]
    header += [f"simulated with {name_and_window(pick)}"] if pick else []
    header += ["calls", "peak tokens"]
    header += ["first request"] if show_text else []
    cells = []
    for name, session in sessions[:MAX_SESSIONS].to_dict("index").items():
        costs = ["-" if pd.isna(session[key]) else dollars(session[key]) for key in money]
        text = [results.requests[str(name)]] if show_text else []
        counts = f"{session['calls']:,}", f"{session['peak_tokens']:,}"
        cells.append([_short_name(str(name)), *costs, *counts, *text])
    title = "The costliest sessions, each with its subagents"
    return Listing(title, header, cells, ["session", "first request"])


def _notes_listings(results: ReplayResults) -> list[Listing]:
    """By file name alone, so that the page can be shared."""
    rows = [[_short_name(file), kind, str(detail)] for file, kind, detail in results.remarks]
    if not rows:
        return []
    title = "Notes on the logs" + (f", the first {MAX_ROWS} of {len(rows):,}" if len(rows) > MAX_ROWS else "")
    return [Listing(title, ["log", "note", "detail"], rows[:MAX_ROWS], ["log", "note"], detail=True)]


def _short_name(name: str) -> str:
    """A file's name without its folders, which hold the names of people and projects."""
    file, mark, inside = name.partition("#")
    return file.rpartition("/")[2] + mark + inside


def footnotes(answer: Recommendation) -> Iterator[str]:
    results = answer.results
    table, pauses, logs = results.table, results.breaks, answer.logs
    if checked := logs["held_out_recorded_usd"].sum():
        error = logs["held_out_simulated_usd"].sum() / checked - 1
        typical = (logs["held_out_simulated_usd"] / logs["held_out_recorded_usd"] - 1).abs().median()
        yield (
            "Every arm meets the cache hits and misses that the logs show. As a test, calibrating on each "
            f"log's first half prices the second halves at {error:+.1%} against the record, and the median "
            f"log within {typical:.1%}."
        )
    if len(answer.arms) > MAX_ARMS:
        yield "Arms that never cut and never stopped cost the same as the sessions did, and are not listed."
    if answer.arms["unfit"].any():
        yield (
            "A session stops where a request does not fit the window, and then counts at its cost as it ran. "
            f"An arm that stops in over {MAX_UNFIT:.0%} of the sessions gets no cost."
        )
    if assumed := table.loc[table["note"].str.contains("length assumed"), "strategy"].unique().tolist():
        yield (
            f"{', '.join(assumed)}: no model wrote the summaries, so their length is assumed, and all that "
            "they replace counts as removed. Name one with model=."
        )
    if bounds := table.loc[table["lower_bound"] == 1, "strategy"].unique().tolist():
        yield f"{', '.join(bounds)}: a lower bound, since nothing is paged back in."
    if len(pauses):
        usd = pauses.sum(numeric_only=True)
        yield (
            f"Pauses that outlasted the cache: {len(pauses):,}. Simulated, resuming cost "
            f"{dollars(usd['resume_usd'])}. With a summary before each it would cost "
            f"{dollars(usd['compact_before_usd'])}, and with one after, {dollars(usd['compact_after_usd'])}."
        )
    if results.spent_usd:
        yield f"Spent on summaries: {dollars(results.spent_usd)}."


def gathered_notes(results: ReplayResults) -> Iterator[str]:
    """A line for each kind of remark, however many logs it is about. Each torn file has its own."""
    by_kind: dict[str, list[Remark]] = {}
    for remark in results.remarks:
        by_kind.setdefault(remark.kind, []).append(remark)
    for kind, remarks in by_kind.items():
        if kind == TORN or len(remarks) == 1:
            yield from map(str, remarks)
        else:
            names = [f"{_short_name(file)} ({detail})".removesuffix(" ()") for file, _, detail in remarks]
            yield f"{kind}: {first_few(names, 2)}"
    yield from results.impossible
