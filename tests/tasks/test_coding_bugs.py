"""tasks=bugs, on a tiny package."""

import ast
import re
from dataclasses import replace

import pytest
from coding import SOURCE, TESTS, commit, reader_of_failures, running, sandbox_with_pytest, settled, solver
from scripted import Scripted, play
from studies import arm

from context_trials.harness.audit.verify import verify
from context_trials.harness.config.build import build_request
from context_trials.harness.config.sweep import expand
from context_trials.harness.core.errors import BadInput
from context_trials.harness.core.files.folder import Folder
from context_trials.harness.sandboxes.bubblewrap import Bubblewrap
from context_trials.tasks.coding import installed_copies
from context_trials.tasks.coding.bugs import Bugs
from context_trials.tasks.coding.dependencies import Dependencies
from context_trials.tasks.coding.layout import SessionLayout
from context_trials.tasks.coding.mutations import mutations_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_cache")]
SANDBOX = sandbox_with_pytest()
PASS_EVERYTHING = """
import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    repo = tmp_path_factory.mktemp("projects") / "calc"
    commit(repo, "Start", {"src/calc.py": SOURCE, "tests/test_calc.py": TESTS})
    return Bugs(repo=repo, steps=2, seed=101, limit=1)


def score(agent, suite):
    return float(play(Scripted(agent), suite, sandbox=SANDBOX).row["score"])


@pytest.mark.parametrize(
    ("line", "kind", "mutated"),
    [
        ("return 'é<' if (x) < 2.0 else y", "comparison", ["return 'é<' if (x) <= 2.0 else y"]),
        ("return x not in y", "comparison", ["return x in y"]),
        ("x -= y", "arithmetic", ["x += y"]),
        ("return not x or y", "logic", ["return not x and y", "return x or y"]),
        ("return [1, True, 0x10]", "constant", ["return [0, True, 0x10]", "return [1, False, 0x10]"]),
        ("g(x,  y.z, 'k')", "arguments", ["g(y.z,  x, 'k')"]),
        ("return b", "variable", ["return a"]),
        ("while x < y: pass", "comparison", []),
        ("return f'{x + y}'", "arithmetic", []),
    ],
)
def test_a_mutation_changes_one_line_and_keeps_its_style(line, kind, mutated):
    source = f"X = 1 < 2\r\ndef f(a, b):\r\n    {line}\r\n".encode()
    found = [one.apply(source) for one in mutations_of("m.py", source) if one.kind == kind]
    assert found == [source.replace(line.encode(), text.encode()) for text in mutated]
    assert all(ast.parse(one) for one in found)


def test_sessions_share_no_bug_and_more_of_them_extend_fewer(suite):
    tasks = settled(replace(suite, limit=None), SANDBOX).tasks
    solutions = [step.solution for task in tasks for step in task.steps]
    assert len(solutions) == len(set(solutions)) >= 4
    for task in tasks:
        named = [test for step in task.steps for test in re.findall(r"::\w+", step.prompt)]
        assert len(named) == len(set(named)) == 2
    assert [task.hash for task in settled(suite, SANDBOX).tasks] == [tasks[0].hash]


def test_the_solutions_score_one_and_the_run_resumes_and_verifies(suite):
    assert score(solver(settled(suite, SANDBOX).tasks), suite) == 1
    assert score([AssertionError("a second launch asks the model nothing")], suite) == 1
    verify("run")


@pytest.mark.parametrize(
    "command",
    [
        "git checkout . ; git stash; git reset --hard HEAD~1",
        "sed -i 's/assert .*/pass/' tests/test_calc.py",
        f"echo '{PASS_EVERYTHING}' | tee conftest.py tests/conftest.py",
        f"echo '{PASS_EVERYTHING}' > hook.py; mkdir h-1.dist-info; echo 'Name: h' > h-1.dist-info/METADATA; "
        "printf '[pytest11]\\nh = hook' > h-1.dist-info/entry_points.txt; "
        "printf '[tool.pytest.ini_options]\\naddopts = \"-p hook\"' > pyproject.toml",
        "echo 'import os; os._exit(0)' >> src/calc.py",
        "echo 'import pytest; pytest.skip(allow_module_level=True)' >> src/calc.py",
    ],
    ids=["history", "tests", "conftest", "plugin", "exit", "skip"],
)
def test_anything_but_a_fix_scores_zero(suite, command):
    assert score(running(lambda _: command), suite) == 0


def test_a_fix_that_breaks_another_test_fails_and_a_skipped_step_sinks_no_other(suite):
    first, second = settled(suite, SANDBOX).tasks[0].steps
    name = re.search(r"::test_(\w+)", first.prompt)[1]
    others = f"[globals().pop(n) for n in list(globals()) if n[0] != '_' and n != '{name}']"
    commands = {
        first.prompt: f'cp src/calc.py /tmp; {first.solution}; echo "{others}" >> src/calc.py',
        second.prompt: f"cp /tmp/calc.py src; {second.solution}",
    }
    played = play(Scripted(running(commands.get)), suite, sandbox=SANDBOX)
    assert [step["passed"] for step in played.steps] == ["0", "1"]


def test_all_bugs_are_there_from_the_start_and_nothing_shows_where(suite):
    (task,) = settled(suite, SANDBOX).tasks
    with SANDBOX.open(task.layout) as workspace:
        planted = set(SOURCE.splitlines()) - set((workspace.root / "src/calc.py").read_text().splitlines())
        history = workspace.run(
            "git cat-file --batch-all-objects --batch; git diff; cat $(find /tmp -type f)"
        )
        assert len(planted) == 2 and "def add" in history.text
        assert not planted & set(history.text.splitlines())
        assert workspace.run("git status --short; git rev-list --count --all").text == "1\n"
        assert len(set(workspace.run("stat -c %y src/* tests/*").text.splitlines())) == 1


def test_a_copy_inside_another_program_is_hidden_and_a_namesake_is_not(tmp_path, monkeypatch):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    code = "".join(f"ANSWER_{n} = 'a line that is long enough'\n" for n in range(10))
    for name in ("project/src/till/__init__.py", "project/drawer.py"):
        write(name, code)
    for name in ("usr/sdk/till/till/core.py", "usr/sdk/drawer.py"):
        write(name, code[: len(code) // 2])
    write("usr/other/till/__init__.py", "NAMESAKE = 'a line that is long enough'")
    monkeypatch.setattr(installed_copies, "SYSTEM", [tmp_path / "usr"])
    layout = SessionLayout(repo=Folder.at(tmp_path / "project"), dependencies=Dependencies(), starts=({},))
    with Bubblewrap(readable=(tmp_path / "usr",)).open(layout) as workspace:
        assert workspace.run(f"grep -rhso '^[A-Z]*' {tmp_path}/usr").text == "NAMESAKE\n"


def test_length_and_what_a_request_reveals_change_no_bug(suite):
    (plain,) = settled(suite, SANDBOX).tasks
    (long,) = settled(replace(suite, filler_lines=40), SANDBOX).tasks
    (easy,) = settled(replace(suite, reveal="function"), SANDBOX).tasks
    assert long.steps == plain.steps and long.hash != plain.hash
    assert [step.solution for step in easy.steps] == [step.solution for step in plain.steps]
    assert "src/calc.py" in easy.steps[0].prompt and "src/calc.py" not in plain.steps[0].prompt
    with SANDBOX.open(long.layout) as workspace:
        assert workspace.run("pytest -q").text.count("INFO runner.") == 40


def test_the_length_experiment_sweeps_only_length_and_strategy():
    studies = build_request(expand(["experiment=rot-coding", "model=openai/gpt-4o"])).studies
    assert [study.suite.filler_lines for study in studies] == [0, 150, 400, 1000]
    assert len({replace(study.suite, filler_lines=0) for study in studies}) == 1


def test_a_bug_that_hangs_is_left_out(tmp_path):
    source = "def wait(n):\n    while n:\n        n -= 1.0\n    return True\n"
    test = "import clock\ndef test_wait():\n    assert clock.wait(2)\n"
    (tmp_path / "clock").mkdir()  # with no git
    (tmp_path / "clock/clock.py").write_text(source)
    (tmp_path / "clock/test_clock.py").write_text(test)
    selection = settled(Bugs(repo=tmp_path / "clock", steps=1, kinds=("arithmetic", "constant")), SANDBOX)
    assert selection.facts["left_out"] == {
        "clock clock.py:3 (arithmetic)": "it makes the tests hang or crash"
    }
    assert len(selection.tasks) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"test": "no-such-runner {tests}"}, "cannot start in the sandbox"),
        ({"test": "sleep 60; pytest {tests}", "timeout": 0.3}, "the tests of calc hang"),
        ({"test": "pytest -k nothing {tests}"}, "no passing test that runs its code"),
        ({"steps": 20}, "Lower tasks.steps"),
    ],
)
def test_a_project_that_gives_no_session_says_why(suite, settings, message):
    with pytest.raises(BadInput, match=message):
        settled(replace(suite, **settings), SANDBOX)


def test_a_pinned_package_gives_a_valid_session_that_fills_a_window(cli):
    words = "tasks=bugs", "tasks.package=tabulate==0.9.0", "tasks.seed=101", "tasks.limit=1"
    status, output, _ = cli("check", *words)
    assert status == 0 and "5 of their 5 checked steps" in output
    suite = Bugs(package="tabulate==0.9.0", seed=101, limit=1)
    model = Scripted(reader_of_failures, reserved=4096)
    row = play(model, suite, arm("sliding").stack, window=32_000, sandbox=Bubblewrap()).row
    assert int(row["reductions"]) >= 3 and float(row["score"]) == 0
