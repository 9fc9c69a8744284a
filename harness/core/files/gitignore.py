"""Which files are private: those that git ignores, and those whose names say that they hold keys."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.files.git import READING_GIT, reading_variables
from context_trials.harness.core.machine import check_own_program
from context_trials.harness.core.programs import how_to_install

INSTEAD = "To copy ignored files too, give the task `include_ignored: true`"
_KEY_FILE = re.compile(r"\.env(\..+)?|\.envrc|\.netrc|\.pypirc|\.git-credentials|id_(rsa|ecdsa|ed25519)")
_EXAMPLE_ENDINGS = (".example", ".sample", ".template", ".dist")


def is_key_file(name: str) -> bool:
    """Such a file is private unless git tracks it, even where nobody has written a rule for it."""
    return bool(_KEY_FILE.fullmatch(PurePosixPath(name).name)) and not name.endswith(_EXAMPLE_ENDINGS)


def ignored_by(rules: Mapping[str, bytes], excludes: bytes, names: Collection[str]) -> set[str]:
    """Those of `names` that match. They need not exist. `rules` are .gitignore files, by their paths."""
    with tempfile.TemporaryDirectory() as temporary:
        top = Path(temporary)
        _git(top, "init", "--quiet", "--template=")
        for name, text in {**rules, ".git/info/exclude": excludes}.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_bytes(text)
        # With ./ in front, a name that starts with a colon is no pattern.
        asked = b"".join(b"./" + os.fsencode(name) + b"\0" for name in names)
        done = _git(top, "check-ignore", "--no-index", "-z", "--stdin", stdin=asked)
    if done.returncode > 1:
        raise BadInput(f"git cannot tell which files are ignored: {done.stderr.decode(errors='replace')}")
    return {os.fsdecode(name).removeprefix("./") for name in done.stdout.split(b"\0") if name}


def not_ignored(folder: Path, untracked: bool = True) -> set[Path] | None:
    """The files that git tracks or would add, and the folders above them. None if no rule can apply."""
    top = next((place for place in (folder, *folder.parents) if (place / ".git").exists()), None)
    if top is None and not any(folder.rglob(".gitignore")):
        return None
    if not shutil.which("git"):
        advice = f"{how_to_install('git')}. {INSTEAD}"
        raise BadInput(f"git is needed to tell which files of {folder} are ignored. {advice}")
    with tempfile.TemporaryDirectory() as name:
        blank = Path(name)  # a repository that stands in where the folder has none
        _git(blank, "init", "--bare", "--quiet", "--template=")
        files = _listed(folder, top or folder, blank, untracked)
    return files | {parent for above in {file.parent for file in files} for parent in (above, *above.parents)}


def _listed(folder: Path, top: Path, blank: Path, untracked: bool) -> set[Path]:
    valid = _git(blank, "rev-parse", "--resolve-git-dir", str(top / ".git")).returncode == 0
    where = f"--git-dir={top / '.git' if valid else blank}", f"--work-tree={top}"
    if folder != top:
        ignored = _git(top, *where, "check-ignore", "--no-index", f"./{folder.relative_to(top)}")
        if ignored.returncode == 0:  # the task names it all the same, so only the rules inside it count
            return _listed(folder, folder, blank, untracked)
    others = ("--others", "--exclude-standard") if untracked else ()
    done = _git(folder, *where, "ls-files", "-z", "--cached", *others)
    if done.returncode != 0:
        reason = done.stderr.decode(errors="replace").strip()
        raise BadInput(f"git cannot tell which files of {folder} are ignored ({reason}). {INSTEAD}")
    files = {folder / os.fsdecode(name) for name in done.stdout.split(b"\0") if name}
    # Of a submodule or another repository inside this one, git lists only the folder.
    for inner in [path for path in files if path.is_dir() and path.resolve() == path and path != top]:
        files |= _listed(inner, inner, blank, untracked)
    return files


def _git(cwd: Path, *words: str, stdin: bytes = b"") -> "subprocess.CompletedProcess[bytes]":
    argv, env = [*READING_GIT, *words], reading_variables()
    done = subprocess.run(argv, cwd=cwd, env=env, input=stdin, capture_output=True)
    check_own_program("git", done.returncode, done.stderr)
    return done
