"""What git does to a workspace on a strategy's behalf. Each action is journalled as a tool call is.

The repository lies beside the workspace, where no sandboxed command can reach it. A worktree is a whole copy
of the workspace, because `git worktree add` would leave out build products and the agent's own `.git`.
"""

import shutil

from context_trials.harness.core.errors import Halt, SandboxError
from context_trials.harness.core.files.git import OwnRepository
from context_trials.harness.core.programs import how_to_install
from context_trials.harness.core.tool import Tool, schema
from context_trials.harness.core.workspace import Workspace, remove_path


def worktree_of(workspace: Workspace) -> Workspace:
    """Jobs run in turn, so one worktree is open at a time."""
    return workspace.moved_to(workspace.root.with_name("worktree"))


def save_start_of_step(workspace: Workspace) -> None:
    _commit(_repository(workspace), "step")


def _diff(workspace: Workspace) -> str:
    git = _repository(workspace)
    _stage(git, "step")
    return git("diff", "--cached", "step").decode(errors="replace")


def _save_base(workspace: Workspace) -> str:
    _commit(_repository(workspace), "base")
    return ""


def _open_worktree(workspace: Workspace) -> str:
    folder = worktree_of(workspace).root.parent
    remove_path(folder)
    folder.mkdir()
    workspace.copy_to(folder)
    return ""


def _commit_worktree(workspace: Workspace, branch: str) -> str:
    store = _repository(workspace).store
    _commit(OwnRepository(store, worktree_of(workspace).root), branch, parent="base")
    return ""


def _merge(workspace: Workspace, branch: str) -> str:
    """Returns the files in conflict, which are left with git's markers in them."""
    git = _repository(workspace)
    _commit(git, "main", parent="base")
    git("update-index", "-q", "--refresh")
    try:
        git("merge", "--no-edit", branch)
    except SandboxError:
        conflicts = git("diff", "--name-only", "-z", "--diff-filter=U")
        if not conflicts:
            raise
        git("merge", "--quit")
        return conflicts.replace(b"\0", b"\n").decode(errors="replace").strip()
    return ""


def _repository(workspace: Workspace) -> OwnRepository:
    if not shutil.which("git"):
        raise Halt(f"this strategy needs git. {how_to_install('git')}, and run the same command again")
    return OwnRepository(workspace.root.with_name("history.git"), workspace.root)


def _stage(git: OwnRepository, parent: str | None) -> None:
    """Make the index hold the files as they stand. An ignored file counts only if `parent` has it."""
    git("read-tree", parent or "--empty")
    git.stage(git.listed("--modified") + git.listed("--others"))


def _commit(git: OwnRepository, branch: str, parent: str | None = None) -> None:
    _stage(git, parent)
    tree = git("write-tree").decode().strip()
    commit = git("commit-tree", tree, "-m", branch, *(("-p", parent) if parent else ()))
    git("update-ref", f"refs/heads/{branch}", commit.decode().strip())


# A task's tool has no space in its name, so none is taken for one of these.
DIFF = Tool("git diff", "", _diff)
SAVE_BASE = Tool("git save base", "", _save_base)
OPEN_WORKTREE = Tool("git open worktree", "", _open_worktree)
COMMIT_WORKTREE = Tool("git commit worktree", "", _commit_worktree, schema(branch="string"))
MERGE = Tool("git merge", "", _merge, schema(branch="string"))
GIT_ACTIONS = (DIFF, SAVE_BASE, OPEN_WORKTREE, COMMIT_WORKTREE, MERGE)
