"""Of a repository, only the folder that the user named is handed out, and none of its private files."""

from pathlib import Path

import pytest
from coding import SOURCE, TESTS, commit, git, running, sandbox_with_pytest, settled, solver
from scripted import Scripted, play

from context_trials import BadInput
from context_trials.harness.core.files.folder import Folder
from context_trials.harness.sandboxes.host import Host
from context_trials.tasks.coding.bugs import Bugs
from context_trials.tasks.coding.commits import Commits
from context_trials.tasks.file import TaskFile
from context_trials.tasks.git_history import Repository
from context_trials.tasks.rot.corpus import load_corpus

pytestmark = pytest.mark.usefixtures("module_cache")
EVERYTHING = "find . -type f -not -path './.git/*' | sort; cat -v ./* .[a-f]* 2>&-; "
EVERYTHING += "git cat-file --batch-all-objects --batch | cat -v"


def feature(name, folder=""):
    test = f'[ "$(bash {name}.sh)" = {name} ]\n'
    return {f"{folder}{name}.sh": f"echo {name}\n", f"{folder}tests/test_{name}.sh": test}


def commits_of(repo, **settings):
    return Commits(repo=repo, test="bash {tests}", steps=2, **settings)


def all_that_is_seen(suite):
    """The requests, the solutions, and each step's files and git objects."""
    model = Scripted(running(lambda _: EVERYTHING))
    play(model, suite, out="searched")
    tasks = settled(suite, Host()).tasks
    assert play(Scripted(solver(tasks)), suite).row["success"] == "1"
    solutions = [step.solution for task in tasks for step in task.steps]
    return "\n".join([*(message.content for message in model.views[-1].messages), *solutions])


def files_at(path, sha, newest=None):
    return sorted(Repository.at(Path(path)).history(newest, "repo", "").tree(sha))


def test_a_folder_of_a_monorepo_gives_only_its_own_commits_files_and_diffs():
    mono = Path("mono")
    commit(mono, "Start", {"lib/README": "", "payroll/pay": "SECRET", "library/x": "SECRET"})
    (mono / "lib/outside").symlink_to("../payroll/pay")
    commit(mono, "Add one", {**feature("one", "lib/"), "payroll/pay": "SECRET 2"})
    commit(mono, "SECRET raise", {**feature("raise", "payroll/"), **feature("top")})
    commit(mono, "Add two", feature("two", "lib/"))
    suite = commits_of(mono / "lib", history=3)
    selection = settled(suite, Host())
    assert [task.id.partition("-")[0] for task in selection.tasks] == ["lib"]
    assert list(selection.facts["left_out"].values()) == ["it has no parent"]
    seen = all_that_is_seen(suite)
    assert "./tests/test_two.sh" in seen and "b/one.sh" in seen
    assert "SECRET" not in seen and "lib/" not in seen and "top.sh" not in seen


def test_a_removed_and_ignored_file_is_in_no_workspace_git_object_request_or_solution():
    shop = Path("shop")
    commit(shop, "Start", {".env": "KEY=SECRET", "conf": "plain"})
    commit(shop, "Add one", {**feature("one"), ".env": "KEY=SECRET2", "conf": None})
    commit(shop, "Add two", {**feature("two"), "conf/prod.key": "SECRET", "conf/open": "shown"})
    commit(shop, "Forget", {".env": None, "conf/prod.key": None, ".gitignore": ".env\n*.key\n"})
    seen = all_that_is_seen(commits_of(shop))
    assert "./tests/test_two.sh" in seen and "shown" in seen
    assert "SECRET" not in seen and ".env" not in seen


def test_a_diff_leaves_out_a_private_file_in_a_folder_that_was_a_file():
    before = commit(Path("shop"), "Start", {"conf": "plain"})
    after = commit(Path("shop"), "Split", {"conf": None, "conf/.env": "SECRET", "conf/open": "shown"})
    commit(Path("shop"), "Forget", {"conf/.env": None})
    diff = Repository.at(Path("shop")).history(None, "shop", "").diff(before, after, ["conf", "conf/open"])
    assert b"shown" in diff and b"SECRET" not in diff


@pytest.mark.parametrize(
    "place", [".gitignore", "lib/.gitignore", "lib/a/.gitignore", ".git/info/exclude", "../global"]
)
def test_any_of_todays_ignore_files_counts_but_not_against_a_tracked_file(place):
    mono = Path("mono")
    old = commit(mono, "Start", {f"lib/a/{name}": "" for name in ("gone.key", "kept.key", "gone", ":é*.key")})
    commit(mono, "Forget", {"lib/a/gone.key": None, "lib/a/gone": None, "lib/a/:é*.key": None})
    git(mono, "config", "core.excludesFile", str(Path("global").resolve()))
    assert len(files_at("mono/lib", old)) == 4
    (mono / place).parent.mkdir(exist_ok=True)
    (mono / place).write_text("*.key\n")
    assert files_at("mono/lib", old) == files_at("mono/lib", old, newest=old) == ["a/gone", "a/kept.key"]


def test_a_bare_clone_and_an_older_checkout_go_by_the_rules_of_their_commits():
    old = commit(Path("shop"), "Start", {"a": ""})
    leaky = commit(Path("shop"), "Oops", {"prod.key": ""})
    newest = commit(Path("shop"), "Forget", {"prod.key": None, ".gitignore": "*.key"})
    git(".", "clone", "--bare", "shop", "shop.git")
    git("shop", "checkout", old)
    assert files_at("shop.git", leaky, leaky) == files_at("shop", leaky, newest) == ["a"]


def test_a_task_files_commit_leaves_out_what_is_ignored_today_even_once_it_is_cached():
    old = commit(Path("mono"), "Start", {"lib/a": "", "lib/prod.key": "", "top": ""})
    Path("t.json").write_text(f'{{"prompt": "?", "expect": "x", "repo": "mono/lib", "commit": "{old}"}}')

    def files():
        return sorted(TaskFile(path="t.json").select(None)[0].layout.repo.files)

    assert files() == ["a", "prod.key"]
    commit(Path("mono"), "Forget", {"lib/prod.key": None, ".gitignore": "*.key"})
    assert files() == ["a"]


@pytest.mark.parametrize("in_git", [False, True])
def test_key_files_that_git_does_not_track_are_left_out_with_no_rule(in_git):
    Path("p").mkdir()
    if in_git:
        commit(Path("p"), "Start", {".env.test": ""})
    for name in (".env", ".env.local", ".env.example", "id_ed25519", "id_ed25519.pub"):
        Path("p", name).write_text("")
    folder = Folder.at(Path("p"))
    assert set(folder.files) == {".env.example", "id_ed25519.pub", *([".env.test"] if in_git else [])}
    assert "Left out as likely to hold keys: .env, .env.local, id_ed25519." in folder.describe()
    assert ".env" in Folder.at(Path("p"), include_ignored=True).files


def test_a_haystack_from_a_folder_has_no_ignored_file():
    commit(Path("docs"), "Start", {"a.txt": "Prose. " * 500, ".gitignore": "secrets.yaml"})
    Path("docs/secrets.yaml").write_text("SECRET")
    assert load_corpus("docs").strip() == ("Prose. " * 500).strip()


def test_a_folder_that_the_commit_lacks_is_refused():
    commit(Path("mono"), "Start", {"lib/a": ""})
    Path("mono/new").mkdir()
    for name, message in {"new": "has no folder", "typo": "there is no folder"}.items():
        with pytest.raises(BadInput, match=message):
            commits_of(Path("mono", name)).select(None)


@pytest.mark.slow
@pytest.mark.needs("bwrap")
def test_bugs_are_planted_in_the_committed_files_of_a_monorepos_folder():
    sha = commit(Path("mono"), "Start", {"lib/calc.py": SOURCE, "lib/test_calc.py": TESTS, "top.py": ""})
    Path("mono/lib/draft").write_text("")
    selection = settled(Bugs(repo=Path("mono/lib"), steps=1, count=1), sandbox_with_pytest())
    assert sorted(selection.tasks[0].layout.repo.files) == ["calc.py", "test_calc.py"]
    assert selection.facts["commits"] == {"lib": sha}
