"""Tiny projects for the coding suites, and scripted agents to work on them."""

import re
import subprocess
import sys
from pathlib import Path

from scripted import call, calls, say

from context_trials.harness.sandboxes.bubblewrap import Bubblewrap
from context_trials.tasks.coding.changed_files import MOVED

SOURCE = """\
def add(a, b):
    return a + b


def smaller(a, b):
    return a < b


def both(a, b):
    return a and b


def double(number):
    return number * 2


def first(items):
    return items[0]


def is_missing(value):
    return value is None


def untested(a):
    return a - 1
"""
TESTS = """\
import calc


def test_add():
    assert calc.add(2, 3) == 5


def test_smaller():
    assert calc.smaller(1, 2) and not calc.smaller(2, 2)


def test_both():
    assert not calc.both(True, False) and not calc.both(False, True)


def test_double():
    assert calc.double(5) == 10


def test_first():
    assert calc.first([7, 8]) == 7


def test_is_missing():
    assert calc.is_missing(None)
"""


def sandbox_with_pytest(**settings):
    """Our own pytest, so that nothing is downloaded."""
    # The environment's python can be a link to a link, such as ~/.local/bin/python3.
    readable = Path(sys.prefix), Path(sys.base_prefix), Path(sys._base_executable).parent
    return Bubblewrap(readable=readable, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, **settings)


def git(repo, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@localhost", "-c", "commit.gpgsign=false"]
    done = subprocess.run(
        ["git", *identity, "-C", repo, *arguments], check=True, capture_output=True, text=True
    )
    return done.stdout.strip()


def commit(repo, message, files):
    """`files` are texts or bytes by their paths. None removes one."""
    if not (repo / ".git").exists():
        repo.mkdir(parents=True, exist_ok=True)
        git(repo, "init", "--quiet")
    for name, content in files.items():
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            (repo / name).unlink()
        else:
            (repo / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    git(repo, "add", "--all")
    git(repo, "commit", "--quiet", "--message", message)
    return git(repo, "rev-parse", "HEAD")


def make_shop(**files):
    """A repository `shop`, with two commits whose tests bash runs."""
    commit(Path("shop"), "Start", {"README.md": "A shop.\n", **files})
    for name in ("one", "two"):
        test = f'[ "$(bash {name}.sh)" = {name} ]  # hidden-{name}\n'
        feature = {f"{name}.sh": f"echo {name}  # secret-{name}\n", f"tests/test_{name}.sh": test}
        commit(Path("shop"), f"Add {name}", feature)


def settled(suite, sandbox):
    return suite.settle(suite.select(None), sandbox)


def without_notice(request):
    """As its step has it, without the paragraph that names the changed files."""
    return request.partition("\n\n")[2] if request.startswith(MOVED) else request


def running(command_for):
    """An agent that runs one command for each request, and replies with its output."""

    def agent(view):
        last = view.messages[-1]
        return (
            say(last.content or "Done.")
            if last.role == "tool"
            else call("bash", command=command_for(without_notice(last.content)))
        )

    return agent


def solver(tasks):
    solutions = {step.prompt: step.solution for task in tasks for step in task.steps}
    return running(solutions.get)


def reader_of_failures(view):
    """Runs the request's tests, opens each of the project's files that their output names, and gives up."""
    last = view.messages[-1]
    if last.role == "user":
        return call("bash", command=re.search(r"Run them with: (.*)", last.content)[1])
    if "test session starts" in last.content:
        named = dict.fromkeys(re.findall(r"(?m)^(\w[\w/]*\.py):\d+", last.content))
        return calls(*(("read_file", {"path": path}) for path in named)) if named else say()
    return say()
