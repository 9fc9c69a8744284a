"""A problem of our own in the layout of scb-problems: a program that greets, and then also counts."""

from pathlib import Path

from coding import commit

MARK = "<!-- Made-up mark -->"
CONFIG = """\
entry_file: greet
timeout: 20
static_assets: {names: {path: data}}
checkpoints:
  checkpoint_2: {order: 2}
  checkpoint_1: {order: 1}
"""
CONFTEST = """\
# hidden-fixtures
import shlex, subprocess, pytest

def pytest_addoption(parser):
    parser.addoption("--entrypoint", required=True)
    parser.addoption("--checkpoint", required=True)

@pytest.fixture
def ask(request, tmp_path):
    argv = shlex.split(request.config.getoption("--entrypoint"))
    return lambda *words: subprocess.run([*argv, *words], cwd=tmp_path, capture_output=True, text=True).stdout
"""
FIRST_TESTS = """\
import pathlib, pytest

def test_greets(ask):
    name = (pathlib.Path(__file__).parent / "assets/names/first.txt").read_text()
    assert ask("hello", name) == "Hello, Ada\\n"

@pytest.mark.skip
def test_skipped():
    assert False
"""
SECOND_TESTS = 'def test_counts(ask):\n    assert ask("count", "four") == "4\\n"\n'
GREETS = 'import sys\nif sys.argv[1] == "hello": print("Hello,", sys.argv[2])\n'
COUNTS = 'import sys\nif sys.argv[1] == "count": print(len(sys.argv[2]))\n'
FILES = {
    "config.yaml": CONFIG,
    "checkpoint_1.md": f"{MARK}\nRun `%%%ENTRYPOINT:entry_command%%% hello NAME` to be greeted.\n",
    "checkpoint_2.md": f"{MARK}\n`%%%ENTRYPOINT:entry_file%%% count WORD` prints its length.\n",
    "data/first.txt": "Ada",
    "tests/conftest.py": CONFTEST,
    "tests/test_checkpoint_1.py": FIRST_TESTS,
    "tests/test_checkpoint_2.py": SECOND_TESTS,
    "solutions/checkpoint_1/greet.py": GREETS,
    "solutions/checkpoint_2/greet.py": GREETS + COUNTS,
}


def add_problem(name="greeter", changed=()):
    commit(Path("problems"), name, {f"{name}/{path}": text for path, text in (FILES | dict(changed)).items()})


def write(text, name="greet.py"):
    return f"cat > {name} <<'END'\n{text}END"
