"""Run git on what others wrote, and ask it which files are private.

A file is private if git ignores it, or if its name says that it holds keys.
"""

import os
import re
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from context_trials.harness.core.errors import BadInput, SandboxError
from context_trials.harness.core.process import program_output

GIT_SECONDS = 600
EXCLUDED = "__pycache__/\n*.pyc\n.pytest_cache/\n.mypy_cache/\n.hypothesis/\n.tox/\n"
ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding !diff\n"  # overrides .gitattributes
# So that a commit is the same on every machine.
_AUTHOR = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in {
        "NAME": "Developer",
        "EMAIL": "developer@localhost",
        "DATE": "2000-01-01T00:00:00Z",
    }.items()
}
# A repository's config can name programs. Reading it could start a file monitor, a hook or the fetch of a
# missing object, so all three are turned off.
_SETTINGS = (
    *("-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}", "-c", "core.precomposeUnicode=false"),
    *("-c", "gc.auto=0", "-c", "maintenance.auto=false"),
)
_NO_FETCH_OR_LOCK = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"}
INSTEAD = "To copy ignored files too, give the task `include_ignored: true`"
_KEY_FILE = re.compile(r"\.env(\..+)?|\.envrc|\.netrc|\.pypirc|\.git-credentials|id_(rsa|ecdsa|ed25519)")
_EXAMPLE_ENDINGS = (".example", ".sample", ".template", ".dist")


def git(folder: Path, *arguments: str, env: Mapping[str, str] | None = None, **options: Any) -> bytes:
    """What git prints. By default `env` is enough to find the user's own settings, and holds no key.

    `options` are those of `program_output`.
    """
    if env is None:
        wanted = "HOME", "XDG_CONFIG_HOME", "SUDO_UID"
        env = {
            name: os.environ[name] for name in os.environ if name in wanted or name.startswith("GIT_CONFIG")
        }
    env = {"PATH": os.environ.get("PATH", os.defpath), **env, **_NO_FETCH_OR_LOCK}
    argv = ["git", *_SETTINGS, "-C", str(folder), *arguments]
    return program_output(argv, env=env, timeout=GIT_SECONDS, **options)


class OwnRepository:
    """Ours, for an agent's files. None of the user's settings reach it. It is made if `store` holds none."""

    def __init__(self, store: Path, tree: Path) -> None:
        self.store, self.tree = store, tree.resolve()
        if (store / "HEAD").exists():
            return
        self("init", "--quiet", "--template=", "--initial-branch=main", GIT_WORK_TREE="")
        self("config", "core.bare", "false")
        (store / "info").mkdir()
        (store / "info/attributes").write_text(ATTRIBUTES)
        (store / "info/exclude").write_text(EXCLUDED)

    def __call__(self, *arguments: str, stdin: bytes = b"", **variables: str) -> bytes:
        env = {"GIT_DIR": str(self.store), "GIT_WORK_TREE": ".", "GIT_CONFIG_NOSYSTEM": "1"}
        env = {name: value for name, value in (env | _AUTHOR | variables).items() if value}
        return git(self.tree, *arguments, env=env, stdin=stdin, failure=SandboxError)

    def path(self, name: bytes) -> Path:
        return self.tree / os.fsdecode(name)

    def listed(self, which: str) -> list[bytes]:
        ignoring = ["--exclude-standard"] if which == "--others" else []
        return self("ls-files", "-z", which, *ignoring).split(b"\0")[:-1]

    def stage(self, names: Iterable[bytes]) -> None:
        """All but links and readable files count as absent, such as a repository made inside this one."""
        names = [name for name in names if name and not name.endswith(b"/")]
        present = [
            name
            for name in names
            if (path := self.path(name)).parent == Path(os.path.realpath(path.parent))
            and (path.is_symlink() or (path.is_file() and os.access(path, os.R_OK)))
        ]
        for options, chosen in ((["--force-remove"], names), (["--add", "--replace"], present)):
            self("update-index", *options, "-z", "--stdin", stdin=b"".join(name + b"\0" for name in chosen))


def is_key_file(name: str) -> bool:
    """Such a file is private unless git tracks it, even where nobody has written a rule for it."""
    return bool(_KEY_FILE.fullmatch(PurePosixPath(name).name)) and not name.endswith(_EXAMPLE_ENDINGS)


def ignored_by(rules: Mapping[str, bytes], excludes: bytes, names: Collection[str]) -> set[str]:
    """Those of `names` that match. They need not exist. `rules` are .gitignore files, by their paths."""
    with tempfile.TemporaryDirectory() as temporary:
        top = Path(temporary)
        git(top, "init", "--quiet", "--template=")
        for name, text in {**rules, ".git/info/exclude": excludes}.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_bytes(text)
        # With ./ in front, a name that starts with a colon is no pattern.
        asked = b"".join(b"./" + os.fsencode(name) + b"\0" for name in names)
        ignored = git(top, "check-ignore", "--no-index", "-z", "--stdin", stdin=asked, statuses=(0, 1))
    return {os.fsdecode(name).removeprefix("./") for name in ignored.split(b"\0") if name}


def not_ignored(folder: Path, untracked: bool = True) -> set[Path] | None:
    """The files that git tracks or would add, and the folders above them. None if no rule can apply."""
    top = next((place for place in (folder, *folder.parents) if (place / ".git").exists()), None)
    if top is None and not any(folder.rglob(".gitignore")):
        return None
    with tempfile.TemporaryDirectory() as name:
        blank = Path(name)  # a repository that stands in where the folder has none
        try:
            git(blank, "init", "--bare", "--quiet", "--template=")
            files = _listed(folder, top or folder, blank, untracked)
        except BadInput as error:
            raise BadInput(
                f"git cannot tell which files of {folder} are ignored ({error}). {INSTEAD}"
            ) from None
    return files | {parent for above in {file.parent for file in files} for parent in (above, *above.parents)}


def _listed(folder: Path, top: Path, blank: Path, untracked: bool) -> set[Path]:
    valid = git(blank, "rev-parse", "--resolve-git-dir", str(top / ".git"), statuses=(0, 128))
    where = f"--git-dir={top / '.git' if valid else blank}", f"--work-tree={top}"
    if folder != top:
        ignored = git(
            top, *where, "check-ignore", "--no-index", f"./{folder.relative_to(top)}", statuses=(0, 1, 128)
        )
        if ignored:  # the task names it all the same, so only the rules inside it count
            return _listed(folder, folder, blank, untracked)
    others = ("--others", "--exclude-standard") if untracked else ()
    names = git(folder, *where, "ls-files", "-z", "--cached", *others).split(b"\0")
    files = {folder / os.fsdecode(name) for name in names if name}
    # Of a submodule or another repository inside this one, git lists only the folder.
    for inner in [path for path in files if path.is_dir() and path.resolve() == path and path != top]:
        files |= _listed(inner, inner, blank, untracked)
    return files
