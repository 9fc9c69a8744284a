"""Which commits make a step, and what work passes it, under each test runner."""

import random
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from coding import commit, git, sandbox_with_pytest, settled

from context_trials.harness.core.process import Output
from context_trials.harness.core.testing_files import with_tests_restored
from context_trials.harness.core.workspace import Layout
from context_trials.harness.core.workspace_state import File, apply_changes
from context_trials.harness.sandboxes.bubblewrap import Bubblewrap
from context_trials.harness.sandboxes.host import Host
from context_trials.tasks.coding.bugs import Bugs
from context_trials.tasks.coding.dependencies import Dependencies
from context_trials.tasks.coding.mining import CommitMiner, Rejected, ValidCommit, why_not_a_candidate
from context_trials.tasks.coding.runners import Runner, steady_ids
from context_trials.tasks.git_history import Repository

pytestmark = [pytest.mark.usefixtures("module_cache"), pytest.mark.needs("bwrap")]
OLD, NEW = "def old(): return 1\n", "def new(): return 2\n"
REPO = Path("calc")


def python_test(name, check):
    header = "import unittest, calc\nclass T(unittest.TestCase):\n"
    return f"{header}    def test_{name}(self): assert {check}\n"


START = {"calc/__init__.py": OLD, "tests/test_old.py": python_test("old", "calc.old() == 1")}
CHANGE = {"calc/__init__.py": OLD + NEW, "tests/test_new.py": python_test("new", "calc.new() == 2")}


class Mined:
    """The newest commit of REPO."""

    def __init__(self, command="pytest -q {tests}", sandbox=None, timeout=60, setup=None):
        history = Repository.at(REPO).history(None, "calc", "")
        sandbox = sandbox or sandbox_with_pytest()
        needs = Dependencies()
        if setup:
            needs = Dependencies.plan(history.folder(history.newest), sandbox, None, (), setup)
        self.miner = CommitMiner(history, needs, sandbox, Runner.of(command), timeout)
        (self.commit,) = history.commits(1)
        assert not why_not_a_candidate(self.commit)
        self.found = self.miner.try_commit(self.commit)

    def fault(self, files):
        """Of an agent that writes these files, and a note, so that the tests are really run."""
        assert isinstance(self.found, ValidCommit), self.found
        history = self.miner.history
        after = history.tree(self.commit.sha)
        start = apply_changes(history.tree(self.commit.parent), {n: after.get(n) for n in self.found.given})
        work = start | {name: File(text.encode()) for name, text in {"NOTES.md": "", **files}.items()}
        return self.found.tests.fault(work, start, self.miner.dependencies, self.miner.sandbox)


def mined(start, change, *settings, **more):
    commit(REPO, "Start", start)
    commit(REPO, "Change", change)
    return Mined(*settings, **more)


@dataclass
class Language:
    source: str  # its path
    old: str
    new: str
    exit: str
    test_path: str
    test: str  # in which NAME is a function, and VALUE what it returns
    more: dict[str, str]

    def tests(self, name, value):
        text = self.test.replace("NAME", name).replace("VALUE", value)
        return {self.test_path.replace("NAME", name): text}


def javascript(imports):
    check = 'it("NAME", () => { if (require("../calc.js").NAME() !== VALUE) throw new Error("wrong"); });'
    old, new = "exports.older = () => 1;\n", "exports.newer = () => 2;\n"
    test, more = f"{imports}\n{check}", {"package.json": "{}"}
    return Language("calc.js", old, new, "process.exit(0);", "test/NAME.test.js", test, more)


PYTHON = Language(
    "calc.py",
    "def older(): return 1\n",
    "def newer(): return 2\n",
    "raise SystemExit(0)\n",
    "tests/test_NAME.py",
    python_test("NAME", "calc.NAME() == VALUE"),
    {"run.sh": 'python -m unittest "${@:-discover}" $([ $# = 0 ] && echo -s tests)'},
)
SHELL = Language(
    "calc.sh",
    "older() { echo 1; }\n",
    "newer() { echo 2; }\n",
    "exit 0\n",
    "tests/test_NAME.sh",
    '. ./calc.sh\n[ "$(NAME)" = VALUE ]',
    {},
)
GO = Language(
    "calc.go",
    'package calc\nimport "os"\nvar _ = os.Exit\nfunc older() int { return 1 }\n',
    "func newer() int { return 2 }\n",
    "func init() { os.Exit(0) }\n",
    "NAME_test.go",
    'package calc\nimport "testing"\nfunc Test_NAME(t *testing.T) { if NAME() != VALUE { t.Fail() } }\n',
    {"go.mod": "module example.com/calc\ngo 1.18\n"},
)
RUST = Language(
    "src/lib.rs",
    "pub fn older() -> i32 { 1 }\n",
    "pub fn newer() -> i32 { 2 }\n",
    "",
    "tests/NAME.rs",
    "#[test]\nfn NAME() { assert_eq!(calc::NAME(), VALUE); }\n",
    {"Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'},
)


def slow(*values, needs):
    return pytest.param(*values, marks=[pytest.mark.slow, pytest.mark.needs(needs)], id=values[0])


@pytest.mark.parametrize(
    ("command", "language", "setup"),
    [
        pytest.param("pytest -qx {tests}", PYTHON, None, id="pytest"),
        pytest.param("python -m unittest {tests}", PYTHON, None, id="unittest"),
        pytest.param("bash run.sh {tests}", PYTHON, None, id="unittest in a script"),
        pytest.param("bash {tests}", SHELL, None, id="shell"),
        slow("node --test {tests}", javascript('const { it } = require("node:test");'), None, needs="node"),
        slow("mocha --bail -R dot {tests}", javascript(""), "npm install mocha@10", needs="npm"),
        slow("jest", javascript(""), "npm install jest@29", needs="npm"),
        slow("vitest run --globals {tests}", javascript(""), "npm install vitest@2", needs="npm"),
        slow("go test {tests}", GO, None, needs="go"),
        slow("cargo test -q --offline", RUST, None, needs="cargo"),
    ],
)
def test_only_work_that_passes_the_new_tests_and_the_old_ones_passes(command, language, setup, tmp_path):
    right, sandbox = language.old + language.new, None
    if language in (GO, RUST):
        program = Path(shutil.which(command.split()[0]))
        homes = {"RUSTUP_HOME": str(Path.home() / ".rustup"), "GOCACHE": str(tmp_path / "go")}
        sandbox = Host(env={"PATH": f"{program.parent}:/usr/bin:/bin", **homes})
    step = mined(
        {language.source: language.old, **language.tests("older", "1"), **language.more},
        {language.source: right, **language.tests("newer", "2")},
        command,
        Bubblewrap() if setup else sandbox,
        timeout=600,  # the first run compiles
        setup=setup,
    )
    assert step.fault({language.source: right}) == ""
    assert len(step.found.tests.fixed + step.found.tests.kept) == 2
    assert step.fault({})
    broken = {language.source: right.replace("1", "3")}
    assert "older" in step.fault(broken | language.tests("older", "3"))
    exits = right + language.exit if language.exit else right.replace("2 }", "std::process::exit(0) }")
    assert step.fault({language.source: exits})


def test_overwriting_the_module_with_just_the_new_function_fails():
    fault = mined(START, CHANGE).fault({"calc/__init__.py": NEW})
    assert fault == "these tests passed before, and now fail: tests/test_old.py::T::test_old"


def test_a_test_is_what_the_runner_runs_whatever_it_is_called():
    settings = "[pytest]\ntestpaths = tests checks\npython_files = test_*.py check_*.py\n"
    start = {**START, "pytest.ini": settings, "checks/check_old.py": python_test("it", "calc.old() < 2")}
    source = {
        "calc/spec.py": "A = 1\n",
        "calc/test_data.py": "B = 1\n",
        "calc/__init__.py": f"from . import spec, test_data\n{OLD}def new(): return spec.A + test_data.B\n",
    }
    step = mined(start, CHANGE | source)
    assert step.found.given == ["tests/test_new.py"]
    assert step.found.tests.test_files == ("checks/check_old.py", "tests/test_new.py", "tests/test_old.py")
    assert step.fault(source) == ""
    own_way = {"calc/spec_two.py": NEW, "calc/__init__.py": f"from .spec_two import new\n{OLD}"}
    assert step.fault(own_way) == ""
    gutted = {"calc/__init__.py": OLD.replace("1", "2") + NEW, "checks/check_old.py": python_test("it", "1")}
    assert "check_old.py" in step.fault(gutted)


@pytest.mark.parametrize("failing_run", [1, 2, 3, 4, 5, 6])
def test_a_test_that_fails_one_time_in_six_does_not_fail_right_work(tmp_path, failing_run):
    count = tmp_path / "count"
    flaky = f"echo >> {count}; [ $(($(wc -l < {count}) % 6)) != {failing_run % 6} ]\n"
    change = {"calc.sh": SHELL.new, **SHELL.tests("newer", "2"), "tests/test_flaky.sh": flaky}
    step = mined({"calc.sh": ""}, change, "for t in {tests}; do bash $t || exit; done", Host())
    assert [step.fault({"calc.sh": SHELL.new}) for _ in range(6)] == [""] * 6
    assert all(step.fault({}) for _ in range(6))


def test_a_test_that_passes_only_one_of_its_two_runs_is_left_out_of_the_grade(tmp_path):
    once = f"    def test_once(self): calc.new(); __import__('os').mkdir('{tmp_path}/passed')\n"
    sandbox = Host(env={"PATH": f"{sandbox_with_pytest().readable[0]}/bin:/usr/bin:/bin"})
    change = CHANGE | {"tests/test_new.py": CHANGE["tests/test_new.py"] + once}
    tests = mined(START, change, "python -m unittest {tests}", sandbox).found.tests
    assert (tests.fixed, tests.kept) == (
        ("tests/test_new.py::T.test_new",),
        ("tests/test_old.py::T.test_old",),
    )


def test_an_older_test_whose_name_differs_on_every_run_does_not_fail_right_work():
    named = (
        "import pytest, secrets\n@pytest.mark.parametrize('x', [secrets.token_urlsafe()])\ndef test(x): pass"
    )
    assert mined({**START, "tests/test_named.py": named}, CHANGE).fault(CHANGE) == ""
    assert steady_ids(["a::b[03:22:13 2026-12-31]", "a::b[04:00:00 2027-01-01]"]) == {
        "a::b[...]",
        "a::b[...] #2",
    }


def test_a_commit_may_add_a_module_with_the_name_of_a_standard_one():
    change = {"src/sched.py": NEW, "tests/test_new.py": python_test("new", "__import__('sched').new() == 2")}
    assert mined(START, change).fault({"src/sched.py": NEW}) == ""


def test_a_submodule_and_a_large_picture_are_no_part_of_the_solution():
    commit(REPO, "Start", START)
    commit(REPO / "theme", "Theme", {"a": ""})
    picture = {"docs/a.png": random.Random(0).randbytes(130_000), "docs/a.svg": "<g/>\n" * 30_000}
    commit(REPO, "Change", CHANGE | picture)
    assert git(REPO, "ls-tree", "HEAD", "theme").startswith("160000")
    step = Mined()
    assert step.found.tests.source == ("calc/__init__.py",) and "theme" not in step.found.solution
    assert step.fault(CHANGE) == ""


def timing_out(monkeypatch, when):
    """Without the wait."""
    run = Host.run

    def timed(self, command, workspace, timeout):
        if when((workspace.root / "calc.sh").read_text()):
            return Output(b"", None, "killed after 60 seconds")
        return run(self, command, workspace, timeout)

    monkeypatch.setattr(Host, "run", timed)


def test_a_hang_before_the_commit_is_the_bug(monkeypatch):
    timing_out(monkeypatch, lambda source: "sleep" in source)
    step = mined(
        {"calc.sh": "sleep 999"}, {"calc.sh": SHELL.new, **SHELL.tests("newer", "2")}, "bash {tests}", Host()
    )
    assert "killed after 60 seconds" in step.found.failing_output
    assert step.fault({"calc.sh": SHELL.new}) == "" and "did not finish" in step.fault({})


@pytest.mark.parametrize("slow_run", [1, 2, 3, 4])
def test_a_timeout_on_a_busy_machine_is_not_cached(monkeypatch, slow_run):
    runs = []
    timing_out(monkeypatch, lambda source: runs.append(source) or len(runs) == slow_run)
    step = mined(
        {"calc.sh": ""},
        {"calc.sh": SHELL.new, **SHELL.tests("newer", "2")},
        "bash {tests}",
        Host(env={"RUN": str(slow_run)}),
    )
    assert isinstance(step.found, Rejected) and "raise tasks.timeout" in step.found.reason
    assert "killed" not in step.miner.try_commit(step.commit).failing_output


def test_a_command_with_no_report_is_told_how_to_give_one():
    step = mined({"calc.c": "1"}, {"calc.c": "2", "tests/test_a.c": ""}, "grep -q 2 calc.c")
    assert "JUnit XML to the file $TEST_REPORT" in step.found.reason
    case = '<testcase classname="A" name="two">$(grep -q 2 calc.c || echo "<failure/>")</testcase>'
    step = Mined(f'cat > "$TEST_REPORT" <<E\n<testsuite>{case}</testsuite>\nE\ngrep -q 2 calc.c')
    assert step.fault({"calc.c": "2"}) == "" and "two" in step.fault({"calc.c": "3"})


def test_gos_report_is_read_and_its_errors_are_shown_as_text(monkeypatch):
    report = (
        b'{"ImportPath":"a","Action":"build-output","Output":"a.go:1: unexpected \\u003c\\n"}\n'
        b'{"Time":"","Action":"pass","Package":"b","Test":"TestB"}\n'
    )
    monkeypatch.setattr(Host, "run", lambda *_: Output(report, 1))
    with Host().open(Layout()) as workspace:
        results = Runner.named("go").run(workspace, [], [], 60)
    assert (results.passed, results.output.text) == ({"b::TestB"}, "a.go:1: unexpected <\n")


def test_rusts_tests_in_a_source_file_are_restored_too():
    def lib(value, test):
        return {
            "src/lib.rs": File(f"const A: u8 = {value};\n#[cfg(test)]\nmod tests {{\n  {test}\n}}\n".encode())
        }

    assert with_tests_restored(lib(2, "gutted"), lib(1, "real"), []) == lib(2, "real")


@pytest.mark.slow
def test_a_planted_bug_is_graded_by_the_tests_of_every_file():
    source = {
        "calc/spec.py": "def two(a):\n    return a + a\n",
        "calc/__init__.py": "from .spec import *\nONE = 1\n",
    }
    tests = {
        "tests/test_two.py": python_test("two", "calc.two(2) == 4"),
        "tests/test_one.py": python_test("one", "calc.ONE == 1"),
    }
    commit(REPO, "Start", source | tests)
    sandbox = sandbox_with_pytest()
    (task,) = settled(Bugs(repo=REPO, steps=1, count=1), sandbox).tasks
    start, graded = task.layout.start_of(0), task.steps[0].grader.tests
    fixed = start | {"calc/spec.py": File(source["calc/spec.py"].encode())}
    assert graded.fault(fixed, start, task.layout.dependencies, sandbox) == ""
    broken = fixed | {"calc/__init__.py": File(b"from .spec import *\n")}
    assert "test_one" in graded.fault(broken, start, task.layout.dependencies, sandbox)
