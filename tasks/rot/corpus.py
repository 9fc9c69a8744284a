"""Where a haystack's text comes from: a pinned release, a generator, the user's files, or a dataset."""

import random
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.files.git import is_key_file, not_ignored
from context_trials.harness.core.files.text import read_text
from context_trials.tasks.hub import load_dataset
from context_trials.tasks.python_packages import source_release

MAX_CHARACTERS = 60_000_000  # reading stops here, past what the longest prompt can use
MIN_CHARACTERS = 1000
GENERATED = "generated"
DJANGO = "django", "4.2", "c36e2ab12824e2ac36afa8b2515a70c53c7742f0d6eaefa7311ec379558db997"
SYMPY = "sympy", "1.11.1", "e32380dce63cb7c0108ed525570092fd45168bdae2faa17e528221ef72e88658"
PARAGRAPHS = 4000
SENTENCES = (
    "{who} {did} the {part} {when}, because {why}.",
    "{who} asked whether the {part} should be {done} {when}.",
    "The {part} was {done} {when}, and the {part} is next.",
    "Since {why}, the {part} will be {done} before the {part}.",
    "A review of the {part} found that {why}.",
    "{who} {did} the {doc} for the {part}, which now seems {state}.",
    "Nobody has {done} the {part} yet, although its {doc} looks {state}.",
    "If the {part} stays {state}, it can be {done} {when}.",
    "The {doc} explains how the {part} depends on the {part}.",
    "{who} would rather keep the {part} as it is, even if {why}.",
    "It was agreed that the {doc} must be {done} whenever the {part} changes.",
    "{who} compared the {part} with the {part} and called it {state}.",
)
WORDS = {
    "who": "The platform team|A new maintainer|The support desk|Our designer|The release manager|"
    "One reviewer|The security group|A contractor|The documentation team|The engineer on call",
    "did": "rewrote|measured|simplified|renamed|inspected|documented|tidied|upgraded|rebuilt|profiled",
    "done": "rewritten|measured|simplified|renamed|inspected|documented|tidied|upgraded|rebuilt|split up",
    "part": "template engine|session store|admin panel|routing table|image resizer|settings module|sitemap|"
    "translation layer|permission model|health endpoint|style sheet|task runner|audit trail|feature switch|"
    "date picker|export tool|signup wizard|load balancer|error page|metrics agent|"
    "schema migration|rate limiter",
    "when": "after the last release|during the code freeze|before the next audit|between two deployments|"
    "while traffic was low|ahead of the planning meeting|as part of the clean-up|without any downtime",
    "why": "its owner has moved to another project|the old version is no longer supported|"
    "two teams had solved the same problem twice|customers found the wording confusing|"
    "the staging copy behaved differently|a dependency changed its defaults|the logs were hard to follow|"
    "nobody could explain the original design|the budget for hardware is tight|it slows down every build",
    "doc": "design note|checklist|runbook|change request|style guide|diagram|onboarding page|incident report",
    "state": "stable|fragile|out of date|easy to follow|good enough|needlessly clever|well tested|unfinished",
}


@dataclass(frozen=True)
class Pinned:
    release: tuple[str, str, str]  # package, version and SHA-256
    files: tuple[str, ...]  # patterns for their paths in the release. The most connected prose comes first
    prose: bool = True


PINNED = {
    "related": Pinned(DJANGO, (r"docs/(topics|howto|intro|faq)/.*\.txt", r"docs/(ref|releases)/.*\.txt")),
    "unrelated": Pinned(SYMPY, (r"doc/src/(modules|explanation|tutorials)/.*\.(rst|md)", r"sympy/.*\.py")),
    "code": Pinned(DJANGO, (r"django/(?!conf/).*\.py",), prose=False),
}


def load_corpus(source: str, column: str = "text", subset: str | None = None, split: str = "train") -> str:
    """One text, in which every document opens with an empty line."""
    if source in PINNED:
        return _pinned(source)
    if source == GENERATED and not Path(source).exists():
        return generated()
    path = Path(source).expanduser()
    if path.exists():
        text = _joined(_files(path))
    elif re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
        text = _joined(_rows(source, column, subset, split))
    else:
        names = ", ".join([*PINNED, GENERATED])
        raise BadInput(f"tasks.haystack: {source} is not {names}, a path or a dataset's id")
    if len(text) < MIN_CHARACTERS:
        raise BadInput(f"tasks.haystack: {source} has under {MIN_CHARACTERS:,} characters of UTF-8 text")
    return text


@cache
def _pinned(name: str) -> str:
    pinned = PINNED[name]
    root = source_release(*pinned.release)
    paths = sorted(file.relative_to(root).as_posix() for file in root.rglob("*"))
    texts = (read_text(root / path) for files in pinned.files for path in paths if re.fullmatch(files, path))
    return _joined(map(prose, texts) if pinned.prose else texts)


def prose(document: str) -> str:
    """The running paragraphs of a reStructuredText or Markdown page, each on one line, without markup."""
    kept = []
    for paragraph in re.split(r"\n\s*\n", re.sub(r"(?ms)^```.*?^```", "", document)):
        paragraph = paragraph.strip("\n")
        if re.match(r" {0,4}[A-Z][a-z]*\b", paragraph) and not re.search(
            r'>>>|[-=~^]{4}|\\|\||"""', paragraph
        ):
            text = re.sub(r":[\w:]+:`[~!.]*([^`<]*?)\s*(<[^`]*>)?`", r"\1", " ".join(paragraph.split()))
            text = re.sub(r"\s*<[^`<>]*>(?=`_)|\]\([^)]*\)|`_*|\*\*", "", text)
            if text.endswith((".", "?", "!")) and text.count(" ") >= 8:
                kept.append(text)
    return "\n\n".join(kept)


def _joined(documents: Iterable[str]) -> str:
    kept, size = [], 0
    for document in documents:
        if text := document.strip():
            kept.append(f"\n\n{text}")
            size += len(text)
            if size > MAX_CHARACTERS:
                break
    return "".join(kept)


def _files(path: Path) -> Iterator[str]:
    """A folder's text files in the order of their names, but for hidden, binary and ignored ones."""
    if path.is_file():
        yield read_text(path)
        return
    path = path.resolve()
    allowed = not_ignored(path)
    files = (file for file in path.rglob("*") if file.is_file() and (allowed is None or file in allowed))
    for name in sorted(file.relative_to(path).parts for file in files):
        if not any(part.startswith(".") for part in name) and not is_key_file(name[-1]):
            try:
                text = read_text(path.joinpath(*name))
            except BadInput:
                continue
            yield "" if "\0" in text else text


def _rows(source: str, column: str, subset: str | None, split: str) -> Iterator[str]:
    dataset = load_dataset(source, subset, split, None)
    if column not in dataset.column_names:
        raise BadInput(
            f"{source} needs tasks.column=NAME. Its columns are: {', '.join(dataset.column_names)}"
        )
    return (str(row[column] or "") for row in dataset)


@cache
def generated() -> str:
    """Filler of our own, for a run that is to be published: its journals hold the haystack word for word.

    It is a web team's notes, near the needles in subject, with none of their places, dates or numbers.
    """
    rng, choices = random.Random(0), {slot: words.split("|") for slot, words in WORDS.items()}

    def paragraph() -> str:
        text = " ".join(rng.sample(SENTENCES, rng.randint(3, 6)))
        return re.sub(r"\{(\w+)\}", lambda slot: rng.choice(choices[slot[1]]), text)

    return "".join(f"\n\n{paragraph()}" for _ in range(PARAGRAPHS))
