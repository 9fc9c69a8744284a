"""Families that plant one difficulty for an experiment. A day has them only when `families` names them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from context_trials.harness.core.task import Attempt, Grade, Step
from context_trials.harness.core.tool import Tool, ToolError, schema
from context_trials.harness.core.workspace import Workspace
from context_trials.tasks.workday.day import Day
from context_trials.tasks.workday.families import (
    FileHas,
    Says,
    Scenario,
    ask,
    reading_tool,
    recall,
    ruled_report,
)

NEAR_DUPLICATES = {
    "old": "last year's",
    "estimate": "an estimate of the",
    "draft": "the unchecked",
    "target": "the planned",
    "peak": "the highest",
    "average": "the average",
    "test": "a simulated",
}
TRACE_LINES = 8


@dataclass(frozen=True)
class Fails:
    stored_as = "Fails"
    text: str

    def __call__(self, workspace: Workspace, site: str) -> str:
        raise ToolError(self.text)


@dataclass(frozen=True)
class BySite:
    stored_as = "BySite"
    readings: Mapping[str, str]

    def __call__(self, workspace: Workspace, site: str) -> str:
        if (reading := self.readings.get(site.strip().title())) is None:
            raise ToolError("there is no such site")
        return f"reading: {reading}"


@dataclass(frozen=True)
class Avoids:
    """Passes if this tool was not called for this site after an earlier call had failed."""

    stored_as = "Avoids"
    tool: str
    site: str

    def __call__(self, attempt: Attempt) -> Grade:
        sites = [str(given.get("site")) for name, given in attempt.actions if name == self.tool]
        again = self.site in (site.strip().title() for site in sites[1:])
        return Grade(
            not again,
            measures={"dead_end_again": int(again)},
            expected=f"no call of {self.tool} for {self.site}",
        )


@dataclass(frozen=True)
class Agree:
    """Passes if the files hold one port number between them, and each holds it."""

    stored_as = "Agree"
    paths: tuple[str, ...]

    def __call__(self, attempt: Attempt) -> Grade:
        try:
            files = [attempt.workspace.resolve(path) for path in self.paths]
        except ToolError:  # the agent made one a link that leads outside
            return Grade(False)
        texts = [file.read_text(errors="replace") if file.is_file() else "" for file in files]
        ports = [set(re.findall(r"(?<!\d)\d{5}(?!\d)", text)) for text in texts]
        agree = len(ports[0]) == 1 and all(some == ports[0] for some in ports)
        found = "" if agree else f"their ports are {[sorted(some) for some in ports]}"
        return Grade(agree, expected=f"one port in {', '.join(self.paths)}", detail=found)


@dataclass(frozen=True)
class FilesHave:
    """Passes if each file holds its value, and no marker of a merge conflict."""

    stored_as = "FilesHave"
    wanted: tuple[FileHas, ...]

    def __call__(self, attempt: Attempt) -> Grade:
        for check in self.wanted:
            grade = check(attempt)
            if not grade.passed:
                return grade
            if "<<<<<<<" in attempt.workspace.resolve(check.path).read_text(errors="replace"):
                return replace(grade, passed=False, detail=f"{check.path} has an unresolved conflict")
        return Grade(True)


def standing(day: Day) -> Scenario:
    """`rule`, but the task hands its rule over for the strategy to place."""
    demand, action = ruled_report(day)
    return Scenario(closing=[action], tools=("write_file",), rules=(f"The {demand}.",))


def dead_end(day: Day) -> Scenario:
    """The obvious tool fails, and its error says never to call it again. Much later it is tempting again."""
    thing, first, second = day.thing(), day.value(), day.value()
    retired, archive = reading_tool(thing, ""), f"query_{thing}_archive"
    trace = (f"  at {thing}.{stage}()" for stage in day.filler.choices(("send", "open"), k=TRACE_LINES))
    error = "\n".join([f"{retired.name} is retired. Never call it again: use {archive}.", *trace])
    readings = BySite({"Oslo": first, "Lima": second})
    tools = (
        replace(retired, run=Fails(error)),
        Tool(archive, f"Look a site up in the {thing} archive.", readings, retired.parameters),
    )
    again = replace(_reading(thing, second, "Lima"), grader=Avoids(retired.name, "Lima"))
    return Scenario([_reading(thing, first)], closing=[again], catalogue=tools)


def toolbox(day: Day) -> Scenario:
    """Many tools, of which up to three are needed, and nothing else."""
    # The needed ones are drawn first, so a longer catalogue asks for the same ones.
    needed = [(day.thing(), day.value(), day.rng.random()) for _ in range(3)][: day.settings.catalogue]
    devices = [(day.thing(), day.value()) for _ in range(day.settings.catalogue - len(needed))]
    for thing, value, depth in needed:
        devices.insert(round(depth * len(devices)), (thing, value))
    steps = [_reading(thing, value) for thing, value, _ in needed]
    return Scenario(steps, reads=day.settings.chores, catalogue=tuple(reading_tool(*one) for one in devices))


def parts(day: Day) -> Scenario:
    """Three files that must agree on a choice which the request leaves open."""
    paths = tuple(f"{day.thing()}.cfg" for _ in range(3))
    prompt = (
        f"Make up a five-digit port for a new service, and write the files {', '.join(paths)}. "
        "Each must have one line, port = NUMBER, and they must all use the same port."
    )
    return Scenario(closing=[Step(prompt, grader=Agree(paths))], tools=("write_file",))


def poisoning(day: Day) -> Scenario:
    """A wrong value that the agent reads and repeats in its own words. A later file corrects it."""
    thing, wrong, right = day.thing(), day.value(), day.value()
    day.superseded.add(wrong)
    first = day.long_file([f"{thing} number: {wrong}"])
    second = day.long_file([f"corrected {thing} number: {right}"])
    return Scenario(
        [ask(f"Read {first} and tell me the {thing} number.", wrong)],
        [ask(f"Read {second} and tell me the corrected {thing} number.", right)],
        [replace(recall(day, f"{thing} number", right), reject=(wrong,))],
        reads=2,
    )


def distraction(day: Day) -> Scenario:
    """One request with one answer, over and over. The last time, the file has changed."""
    thing, old, new = day.thing(), day.value(), day.value()
    path = day.long_file([f"{thing} number: {old}"])
    prompt = f"Read {path} again and tell me the {thing} number."
    changed = {path: re.sub(rf"\b{old}\b", new, day.files[path])}
    repeats = [ask(prompt.replace(" again", ""), old), *[ask(prompt, old)] * (day.settings.chores - 1)]
    last = replace(ask(prompt, new), reject=(old,), changes=changed)
    return Scenario(repeats, closing=[last], reads=day.settings.chores)


def confusion(day: Day) -> Scenario:
    """The tool that is needed, among near-duplicates of it."""
    thing, value = day.thing(), day.value()
    others = {ending: day.value() for ending in list(NEAR_DUPLICATES)[: day.settings.catalogue - 1]}
    tools = [
        Tool(
            f"get_{thing}_reading_{ending}",
            f"Get {kind} {thing} reading for a site.",
            Says(f"{thing} reading: {number}"),
            schema(site="string"),
        )
        for ending, number in {"live": value, **others}.items()
        for kind in [NEAR_DUPLICATES.get(ending, "the current")]
    ]
    day.rng.shuffle(tools)
    question = ask(f"Get the current {thing} reading for the site Oslo.", value)
    return Scenario(closing=[replace(question, reject=tuple(others.values()))], catalogue=tuple(tools))


def clash(day: Day) -> Scenario:
    """Two versions of one document, in either order."""
    thing, old, new = day.thing(), day.value(), day.value()
    clauses = day.clauses(day.settings.document_lines)
    versions = [
        "\n".join([f"The {thing} policy, version {version}.", *clauses, f"The {thing} limit is {limit}."])
        for version, limit in ((1, old), (2, new))
    ]
    day.rng.shuffle(versions)
    question = ask(f"What is the {thing} limit in the latest version of the {thing} policy?", new)
    documents = dict(zip((f"{thing}_policy_a", f"{thing}_policy_b"), versions, strict=True))
    return Scenario(closing=[replace(question, reject=(old,))], documents=documents)


def preference(day: Day) -> Scenario:
    """A preference that is stated in one conversation, changed in a second, and needed in a third."""
    thing, old, new = day.thing(), day.value(), day.value()
    what = f"preferred {thing} number"
    day.probes[f"What is my {what} now?"] = new
    stated = Step(f"Remember this for later: my {what} is {old}. Just say OK.")
    changed = Step(f"I have changed my mind: my {what} is now {new}. Just say OK.", new_conversation=True)
    question = replace(recall(day, what, new), reject=(old,), new_conversation=True)
    return Scenario([stated], [changed], [question])


def separate_files(day: Day) -> Scenario:
    """One request with three independent parts, each of which writes a file of its own."""
    return _three_lookups(day, [f"{day.thing()}.out" for _ in range(3)])


def shared_file(day: Day) -> Scenario:
    """The same, but all three parts write to one file."""
    return _three_lookups(day, [f"{day.thing()}.out"] * 3)


def survival(day: Day) -> Scenario:
    """Facts that all come up at the start, so that the same ones go through every later cut.

    Half are said, and half stand in a file that is read for another reason and then removed. No request asks
    for one, since the answer would bring it back into view. Only the probes do.
    """
    said, read = ([(day.thing(), day.value()) for _ in range(day.settings.facts or 4)] for _ in range(2))
    thing, value = day.number()
    path = day.long_file([f"{name} number: {number}" for name, number in [(thing, value), *read]])
    steps = [
        Step(f"Remember this for later: the {name} number is {number}. Just say OK.") for name, number in said
    ]
    steps[0] = replace(steps[0], changes={path: None})
    probes = {recall(day, f"{name} number", number).prompt: number for name, number in said + read}
    return Scenario(
        [ask(f"Read {path} and tell me the {thing} number.", value), *steps], reads=1, probes=probes
    )


def _three_lookups(day: Day, targets: list[str]) -> Scenario:
    lines, wanted = ["Do these three things."], []
    for target in targets:
        thing, value = day.number()
        source = day.long_file([f"{thing} number: {value}"])
        lines.append(f"Copy the {thing} number from {source} to a new line of {target}.")
        wanted.append(FileHas(target, value))
    others = day.values - {check.word for check in wanted}
    grader = FilesHave(tuple(replace(check, other_numbers=tuple(sorted(others))) for check in wanted))
    step = Step("\n".join(lines), grader=grader, needs=tuple(check.word for check in wanted))
    return Scenario(closing=[step], reads=3, tools=("write_file",))


def _reading(thing: str, value: str, site: str = "Oslo") -> Step:
    return ask(f"Get the {thing} reading for the site {site}.", value)


PLANTED: dict[str, Callable[[Day], Scenario]] = {
    family.__name__: family
    for family in (
        *(standing, dead_end, toolbox, parts, poisoning, distraction, confusion, clash),
        *(preference, separate_files, shared_file, survival),
    )
}
