"""The decision for a reader who has seen nothing else: its sentences, decision.csv and its section."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import pandas as pd

from context_trials.harness.analysis.comparisons import in_points
from context_trials.harness.analysis.decision import (
    Choice,
    Evidence,
    TaskResults,
    Verdict,
    choose,
    tasks_to_settle,
)
from context_trials.harness.analysis.differences import MAX_TASKS
from context_trials.harness.analysis.groups import GROUP, Group, group_title
from context_trials.harness.analysis.tables import stopping_table
from context_trials.harness.core.notices import first_few
from context_trials.harness.report.listing import Listing, grid_link
from context_trials.harness.report.section import Section

WHAT_IT_IS = {
    "full": "which cuts nothing and may use the model's whole limit",
    "none": "which cuts nothing and fails when its window is full",
    "native": "which is the agent's own compaction",
}


def points(share: float) -> str:
    return f"{round(100 * share, 1) + 0.0:+.1f}"


def percent(share: float) -> str:
    return f"{round(100 * share):,}%" if share > -100 else "under -9,999%"


def with_interval(show: Callable[[float], str], value: float, low: float, high: float) -> str:
    if math.isnan(value):
        return "-"
    return show(value) if math.isnan(low) else f"{show(value)} ({show(low)} to {show(high)})"


def standing(one: Evidence, choice: Choice) -> str:
    """Why the arm was picked, or was not."""
    if one is choice.pick and choice.verdict == "switch":
        return "the pick"
    if not one.tasks:
        return "no task is paired"
    if one.idle:
        return "never acted"
    if one.outcome.worse_than_margin:
        return "loses more than the margin"
    if one.wins_on_cost:
        return "would do, but costs more than the pick"
    if one.better:
        return "better than the baseline"
    if one.cost.no_cheaper:
        return "no cheaper"
    if one.outcome.within_margin and one.saves_by_quitting:
        return "may save only by stopping early"
    if one.outcome.within_margin and one.cost.is_lower:
        return "cheaper, but the baseline is too weak"
    if one.outcome.within_margin:
        return "within the margin, not shown cheaper"
    return "cheaper, not shown within the margin" if one.cost.is_lower else "not shown either way"


@dataclass(frozen=True)
class Wording:
    data: Group
    arms: Sequence[Evidence]
    choice: Choice
    measure: str
    tasks_needed: int | None

    @property
    def baseline(self) -> str:
        return self.arms[0].results.baseline

    @property
    def margin(self) -> str:
        return in_points(self.arms[0].results.margin)

    def headline(self) -> str:
        pick, baseline = self.choice.pick, f"the baseline ({self.baseline})"
        if pick is None and all(one.idle for one in self.arms):
            return f"Keep {baseline} for now: no other strategy ever acted, so none was put to the test."
        if pick is None:
            close = f"within {self.margin} of its {self.measure}"
            return f"Keep {baseline}: no other arm is both cheaper and {close}."
        if self.choice.verdict == "undecided":
            if not pick.tasks:
                return f"Undecided: no candidate has finished a task that {baseline} finished too."
            if pick.incomplete_tasks and not self.tasks_needed:
                return f"Undecided: too many episodes are missing to compare {pick.arm} with {baseline}."
            if pick.z.overall > 0:
                return (
                    f"Undecided: {pick.arm} leads, but the evidence is not enough to switch from {baseline}."
                )
            return f"Undecided: no arm looks like a gain on {baseline} so far, and {pick.arm} comes closest."
        if pick.wins_on_cost:
            quality = "higher" if pick.better else f"no more than {self.margin} lower"
            saves = f"it costs {percent(pick.cost.saving)} less than {baseline}"
            return f"Switch to {pick.arm}: {saves}, and its {self.measure} is {quality}."
        gain = f"{100 * pick.outcome.mean:.1f} points"
        return f"Switch to {pick.arm}: its {self.measure} is {gain} higher than that of {baseline}."

    def sentences(self) -> tuple[tuple[str, ...], str | None]:
        """With the command that the last one leads up to, if any."""
        pick, command = self.choice.pick, None
        found = [self._unfinished(), self._settings(), *(self._figures(pick) if pick else self._why_keep())]
        if pick and pick.tasks and pick.incomplete_tasks:
            found.append(self._missing(pick))
        if pick and self.choice.verdict == "undecided":
            found += self._what_would_settle(pick)
        found += self._stopping()
        if pick and self.choice.verdict == "switch":
            # It builds configs, which loads Hydra and the agent loop. Most reports need neither.
            from context_trials.harness.report.shipping import how_to_ship

            row = self._first_row(pick.arm)
            study = next((study for _, study in self.data.studies if pick.arm in study.arms), None)
            window = int(row["window"]) if pd.notna(row["window"]) else None
            sentence, command = how_to_ship(pick.arm, row["strategy"], window, study)
            found.append(sentence)
        return tuple(filter(None, found)), command

    def _unfinished(self) -> str:
        done = len(self.data.episodes)
        planned = max((study.planned for _, study in self.data.studies), default=0)
        if done >= planned:
            return ""
        return f"This rests on {done:,} of the {planned:,} planned episodes, so it may change with the rest."

    def _figures(self, one: Evidence) -> Iterator[str]:
        if not one.tasks:
            return
        tasks = f"{one.tasks:,} {'task' if one.tasks == 1 else 'tasks'}"
        what = "success was" if self.measure == "success" else "score, the share of checks passed, was"
        outcome, (low, high) = one.outcome, one.outcome.interval
        yield (
            f"On {tasks}, {one.arm}'s {what} {outcome.arm_mean:.1%} against {outcome.baseline_mean:.1%}, "
            f"a difference of {points(outcome.mean)} points ({points(low)} to {points(high)})."
        )
        if costs := one.cost.costs:
            saving = with_interval(percent, one.cost.saving, *one.cost.saving_interval)
            amounts = f"{self._amount(costs.arm)} an episode against {self._amount(costs.baseline)}"
            if self.data.unit == "tokens":
                yield (
                    f"It used {amounts}, a saving of {saving}. With no price known, cost is counted in "
                    "tokens, and cached ones at a tenth."
                )
            else:
                cache = ", with the cache counted" if self.data.studies else ""
                yield f"It cost {amounts}{cache}, a saving of {saving}."
        elif not self.data.unit:
            yield "No cost or token count is known, so only a better arm can be picked."
        yield f"The ranges in brackets hold with {self._confidence()}."

    def _missing(self, one: Evidence) -> str:
        tasks = f"{one.incomplete_tasks:,} {'task' if one.incomplete_tasks == 1 else 'tasks'}"
        remedy = "run the study's command again" if self.data.studies else "add the results to the file"
        return (
            f"On {tasks}, an episode of {one.arm} or {self.baseline} has no result, so the ranges allow for "
            f"any outcome there. To narrow them, {remedy}."
        )

    def _confidence(self) -> str:
        tried = [f"the {len(self.arms)} comparisons made"] if len(self.arms) > 1 else []
        if self.arms[0].significance.look.planned > 1:
            tried.append("every look at the results")
        return f"95% confidence, allowing for {' and '.join(tried)}" if tried else "95% confidence"

    def _why_keep(self) -> Iterator[str]:
        cache = " with the cache counted" if self.data.studies else ""
        reasons: dict[str, list[str]] = {}
        for one in self.arms:
            why = (
                f"lost more than {self.margin}" if one.outcome.worse_than_margin else f"saved nothing{cache}"
            )
            reasons.setdefault("never acted" if one.idle else why, []).append(one.arm)
        yield " ".join(
            f"The {'arm' if len(arms) == 1 else 'arms'} {first_few(arms, 8)} {why}."
            for why, arms in reasons.items()
        )
        if not all(one.idle for one in self.arms):
            yield f"That holds with {self._confidence()}."
        if "never acted" in reasons:
            yield "To test a strategy that never acted, run it at a smaller window."
        ahead = max(self.arms, key=lambda one: one.outcome.mean if one.tasks and not one.idle else 0)
        if ahead.outcome.mean > 0 and not ahead.idle:
            gain = with_interval(points, ahead.outcome.mean, *ahead.outcome.interval)
            yield f"{ahead.arm} is ahead in {self.measure} by {gain} points, which more tasks might confirm."
        if self.data.unit == "tokens":
            yield "With no price known, cost is counted in tokens, and cached ones at a tenth."

    def _what_would_settle(self, leader: Evidence) -> Iterator[str]:
        if leader.baseline_too_weak:
            yield (
                f"The {self.measure} of {self.baseline} is under twice the margin, the loss of {self.margin} "
                "that you accept, so an arm could stay within the margin by giving up. No arm is "
                "picked for its cost until the margin is smaller or the tasks are easier."
            )
        elif leader.saves_by_quitting:
            yield (
                f"{leader.arm} sometimes stops early, and on the steps that both arms reached its saving is "
                "not shown."
            )
        if self.tasks_needed:
            yield f"About {self.tasks_needed:,} tasks in all would probably settle it{self._further_spend()}."
        elif leader.cost.costs and not leader.baseline_too_weak and not leader.incomplete_tasks:
            yield f"It is so close that even {MAX_TASKS:,} tasks might not settle it."

    def _further_spend(self) -> str:
        assert self.tasks_needed
        scored, spend = self.data.scored, 0.0
        left = [self.baseline, *(one.arm for one in self.arms if one.tasks and not one.ruled_out)]
        for arm in left:
            by_task = self.data.costs[scored["arm"] == arm].groupby(scored["task"]).sum(min_count=1)
            spend += by_task.mean() * max(self.tasks_needed - len(by_task), 0)
        if not spend > 0:
            return ""
        rough = round(spend, 1 - math.floor(math.log10(spend)))
        return f". For the {len(left)} arms still in the running, that is about {self._amount(rough)} more"

    def _settings(self) -> str:
        what = WHAT_IT_IS.get(self._first_row(self.baseline)["strategy"].casefold())
        sentence = "An arm is one setup that was tried, and each is measured against the baseline"
        sentence += f", {what}." if what and self.data.studies else "."
        shown = self.choice.pick or self.arms[0]
        if pd.notna(window := self._first_row(shown.arm)["window"]):
            sentence += (
                f" The arm {shown.arm} had a window of {window:,.0f} tokens, the most that one model call "
                "may use."
            )
        return sentence

    def _stopping(self) -> Iterator[str]:
        design, episodes = self.arms[0].results.design, self.data.episodes
        if design.looks > 1:
            ran, planned = len(episodes.drop_duplicates(["arm", "task"])), design.tasks * (len(self.arms) + 1)
            yield f"With stop_early, the study has run {ran / planned:.0%} of the episodes of its full plan."

    def _first_row(self, arm: str) -> "pd.Series[Any]":
        return self.data.episodes[self.data.episodes["arm"] == arm].iloc[0]

    def _amount(self, cost: float) -> str:
        if self.data.unit == "tokens":
            return f"{cost:,.0f} tokens"
        if cost >= 100 or not cost:
            return f"${cost:,.0f}"
        return f"${cost:.{max(2, 1 - math.floor(math.log10(cost)))}f}"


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


def decide(data: Group, baseline: str | None, margin: float, measure: str | None) -> Decision | None:
    """None if the group has one arm, or lacks the baseline."""
    results = TaskResults.of(data, baseline, margin, measure)
    if results is None:
        return None
    arms = [Evidence(results, arm) for arm in results.arms]
    choice = choose(arms)
    pick = choice.pick
    needed = tasks_to_settle(results, pick.arm) if pick and choice.verdict == "undecided" else None
    wording = Wording(data, arms, choice, data.measure(measure), needed)
    model, suite, condition = data.names
    no_saving = 0.0 if data.unit else math.nan
    sentences, command = wording.sentences()
    return Decision(
        model=model,
        suite=suite,
        condition=condition,
        baseline=results.baseline,
        pick=pick.arm if pick else results.baseline,
        verdict=choice.verdict,
        margin=margin,
        measure=wording.measure,
        difference=pick.outcome.mean if pick else 0.0,
        low=pick.outcome.interval[0] if pick else 0.0,
        high=pick.outcome.interval[1] if pick else 0.0,
        saving=pick.cost.saving if pick else no_saving,
        saving_low=pick.cost.saving_interval[0] if pick else no_saving,
        saving_high=pick.cost.saving_interval[1] if pick else no_saving,
        tasks=pick.tasks if pick else max(one.tasks for one in arms),
        tasks_needed=needed,
        headline=wording.headline(),
        sentences=sentences,
        command=command,
        arms=_standings(arms, wording, data.title),
        dropped=_dropped(data),
    )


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


def _dropped(data: Group) -> Listing | None:
    table = stopping_table(study for _, study in data.studies).sort_values("tasks", kind="stable")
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
            with_interval(points, one.outcome.mean, *one.outcome.interval),
            with_interval(percent, one.cost.saving, *one.cost.saving_interval),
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
