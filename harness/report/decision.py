"""The decision as its readers get it: `Decision`, decision.csv, and the report's first section."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import pandas as pd

from context_trials.harness.analysis.contests import GroupData
from context_trials.harness.analysis.decision import Verdict, choose, tasks_to_settle
from context_trials.harness.analysis.evidence import Contest, Evidence
from context_trials.harness.analysis.pairing import GROUP, group_title
from context_trials.harness.analysis.tables import stopping_table
from context_trials.harness.report.decision_words import Wording, percent, points, standing, with_interval
from context_trials.harness.report.group import grid_link
from context_trials.harness.report.listing import Listing
from context_trials.harness.report.section import Section

TITLE = "Decision"
MAX_SPELLED_OUT = 3  # decisions. More get a row each
MAX_LISTED = 12  # of more decisions, only those that say switch get a row


@dataclass(frozen=True)
class Decision:
    """Which arm to use, for one model, suite and condition. Up to `tasks_needed` it is a row of decision.csv.

    Differences and savings are the pick's against the baseline, as shares, and NaN where they are unknown.
    """

    model: str
    suite: str
    condition: str
    baseline: str
    pick: str
    verdict: Verdict
    margin: float  # in points
    measure: str
    difference: float
    low: float
    high: float
    saving: float
    saving_low: float
    saving_high: float
    tasks: int
    tasks_needed: int | None
    headline: str  # the answer, in one sentence
    sentences: tuple[str, ...]  # what follows it. The last leads up to `command`, if there is one
    command: str | None  # that puts the pick to use
    arms: Listing  # where each arm stands
    dropped: Listing | None  # the arms that `stop_early` stopped, with when and why

    @property
    def title(self) -> str:
        return group_title([self.model, self.suite, self.condition])

    def __str__(self) -> str:
        return "\n".join(filter(None, (self.headline, *self.sentences, self.command)))


NAMES = [field.name for field in fields(Decision)]
COLUMNS = NAMES[: NAMES.index("headline")]


def decide(data: GroupData, baseline: str | None, margin: float, measure: str | None) -> Decision | None:
    """None if the group has one arm, or lacks the baseline."""
    contest = data.contest(baseline, margin, measure)
    if contest is None:
        return None
    arms = [Evidence(contest, arm) for arm in contest.arms]
    choice = choose(arms)
    pick = choice.pick
    needed = _tasks_needed(contest, pick.arm) if pick and choice.verdict == "undecided" else None
    wording = Wording(data, arms, choice, data.measure(measure), needed)
    model, suite, condition = map(str, data.episodes[GROUP].iloc[0])
    no_saving = 0.0 if data.unit else math.nan
    sentences, command = wording.sentences()
    return Decision(
        model=model,
        suite=suite,
        condition=condition,
        baseline=contest.baseline,
        pick=pick.arm if pick else contest.baseline,
        verdict=choice.verdict,
        margin=margin,
        measure=wording.measure,
        difference=pick.difference if pick else 0.0,
        low=pick.low if pick else 0.0,
        high=pick.high if pick else 0.0,
        saving=pick.saving if pick else no_saving,
        saving_low=pick.saving_low if pick else no_saving,
        saving_high=pick.saving_high if pick else no_saving,
        tasks=pick.tasks if pick else max(one.tasks for one in arms),
        tasks_needed=needed,
        headline=wording.headline(),
        sentences=sentences,
        command=command,
        arms=_standings(arms, wording, group_title([model, suite, condition])),
        dropped=_dropped(data),
    )


def _tasks_needed(contest: Contest, leader: str) -> int | None:
    """Once the missing episodes have run, if those are like the rest. None if they alone may settle it."""
    arms = {arm: Evidence(replace(contest, missing={}), arm) for arm in contest.arms}
    if choose(list(arms.values())).verdict != "undecided" or arms[leader].ruled_out:
        return None
    return tasks_to_settle(arms[leader], list(arms.values()))


def decision_table(decisions: Sequence[Decision]) -> pd.DataFrame:
    rows = [[getattr(decision, name) for name in COLUMNS] for decision in decisions]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"margin": float, "tasks_needed": "Int64"})


def decision_sections(decisions: Sequence[Decision], standings: bool = True) -> list[Section]:
    if len(decisions) > MAX_SPELLED_OUT:
        return [_overview(decisions)]
    if len(decisions) == 1:
        return [_section(TITLE, decisions[0], standings)]
    return [_section(f"{TITLE}: {one.title}", one, standings) for one in decisions]


def _section(title: str, one: Decision, standings: bool = True) -> Section:
    listings = list(filter(None, (one.arms if standings else None, one.dropped)))
    return Section(title, [one.headline, *one.sentences], (), listings, is_answer=True, command=one.command)


def _dropped(data: GroupData) -> Listing | None:
    table = stopping_table(cell for _, cell in data.cells).sort_values("tasks", kind="stable")
    rows = [
        [row["arm"], f"{row['tasks']:,} of {row['planned_tasks']:,}", row["reason"]]
        for row in table.to_dict("records")
        if row["reason"]
    ]
    return Listing("Stopped early", ["arm", "after tasks", "why"], rows, ["arm", "why"]) if rows else None


def _standings(arms: Sequence[Evidence], wording: Wording, group: str) -> Listing:
    measure = f"{wording.measure}, in points"
    rows = [
        [
            one.arm,
            with_interval(points, one.difference, one.low, one.high),
            with_interval(percent, one.saving, one.saving_low, one.saving_high),
            f"{one.tasks:,}",
            standing(one, wording.choice),
        ]
        for one in arms
    ]
    title = f"Each arm against {wording.baseline}, with intervals that hold for all arms at once"
    links = {
        (place, "tasks"): grid_link(group, arm=[wording.baseline, one.arm]) for place, one in enumerate(arms)
    }
    header = ["arm", measure, "saving", "tasks", "standing"]
    return Listing(title, header, rows, ["arm", "standing"], links=links)


def _overview(decisions: Sequence[Decision]) -> Section:
    counts = Counter(one.verdict for one in decisions)
    findings = [
        f"Of {len(decisions):,} decisions, {counts['switch']:,} say switch, {counts['keep']:,} say keep the "
        f"baseline, and {counts['undecided']:,} are undecided.",
        "The baseline is the arm that the others are measured against. The report's page spells out each "
        "decision, with the command that ships it, and decision.csv has a row for each.",
    ]
    names = [name for name in GROUP if len({getattr(one, name) for one in decisions}) > 1]
    is_long = len(decisions) > MAX_LISTED
    listed = [one for one in decisions if one.verdict == "switch" or not is_long]
    rows = [
        [
            ", ".join(getattr(one, name) for name in names),
            one.verdict,
            one.pick,
            with_interval(points, one.difference, one.low, one.high),
            with_interval(percent, one.saving, one.saving_low, one.saving_high),
            f"{one.tasks_needed:,}" if one.tasks_needed else "-",
        ]
        for one in listed
    ]
    header = [", ".join(names), "verdict", "pick", "difference, in points", "saving", "tasks needed"]
    listing = Listing("Where to switch" if is_long else "Each pick", header, rows, header[:3])
    note = "Each decision is corrected for its own arms only. Among many, expect an odd one by chance."
    return Section(
        TITLE,
        findings,
        [note] if counts["switch"] else [],
        [listing] if rows else [],
        subsections=[_section(one.title, one) for one in decisions],
        is_answer=True,
    )
