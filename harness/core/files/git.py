"""Git on what others wrote: an agent's files, with the repository kept apart, or a stranger's repository."""

import os
from collections.abc import Iterable
from pathlib import Path

from context_trials.harness.core.errors import SandboxError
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
READING_GIT = (
    *("git", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}"),
    *("-c", "core.precomposeUnicode=false"),
)


def reading_variables() -> dict[str, str]:
    """For `READING_GIT`: enough to find the user's own settings, and no key."""
    wanted = "PATH", "HOME", "XDG_CONFIG_HOME", "SUDO_UID"
    env = {
        name: value for name, value in os.environ.items() if name in wanted or name.startswith("GIT_CONFIG")
    }
    return env | {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"}


class Repository:
    """None of the user's own settings reach it. It is created if `store` holds none."""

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
        env |= _AUTHOR | variables
        argv = ["git", "-c", "gc.auto=0", "-c", "maintenance.auto=false", *arguments]
        return run_program(argv, self.tree, stdin, **{name: value for name, value in env.items() if value})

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


def run_program(argv: list[str], cwd: Path, stdin: bytes = b"", **variables: str) -> bytes:
    env = {"PATH": os.environ.get("PATH", os.defpath), **variables}
    return program_output(argv, stdin, SandboxError, cwd=cwd, env=env, timeout=GIT_SECONDS)
