"""Where a haystack's text comes from: a pinned release, a generator, the user's files, or a dataset."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.files.git import is_key_file, not_ignored
from context_trials.harness.core.files.text import read_text
from context_trials.tasks.hub import load_dataset
from context_trials.tasks.releases import source_release
from context_trials.tasks.rot.generated import generated

MAX_CHARACTERS = 60_000_000  # reading stops here, past what the longest prompt can use
MIN_CHARACTERS = 1000
GENERATED = "generated"
DJANGO = "django", "4.2", "c36e2ab12824e2ac36afa8b2515a70c53c7742f0d6eaefa7311ec379558db997"
SYMPY = "sympy", "1.11.1", "e32380dce63cb7c0108ed525570092fd45168bdae2faa17e528221ef72e88658"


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
