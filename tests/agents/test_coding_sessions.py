"""An outside agent on the coding suites, and on the task-file keys that they are made of."""

import json
from pathlib import Path

import pytest
from coding import SOURCE, TESTS, commit, make_shop, sandbox_with_pytest, settled
from outside_agents import following, tiny_agent
from scripted import table

from context_trials.harness.sandboxes.bubblewrap import Bubblewrap
from context_trials.tasks.coding.bugs import Bugs
from context_trials.tasks.coding.commits import Commits

pytestmark = [
    pytest.mark.needs("bwrap"),
    pytest.mark.usefixtures("module_cache"),
]
TEST = "bash {tests}"
COMMITS = ["tasks=commits", "tasks.repo=shop", f"tasks.test={TEST}", "tasks.steps=2"]


@pytest.fixture
def run(cli, server):
    def run(*words):
        status, _, errors = cli("run", *server.overrides(), *tiny_agent(), "out=out", *words)
        assert status == 0, errors
        (row,) = table("out/episodes.csv")
        return row

    return run


def results(server):
    messages = (body["messages"][-1] for body in server.requests)
    return [message["content"] for message in messages if message["role"] == "tool"]


@pytest.mark.slow
def test_commits_are_graded_again_from_their_diffs_and_no_answer_is_in_reach(run, cli, server):
    make_shop()
    suite = Commits(repo=Path("shop"), test=TEST, steps=2, hidden=True, said=True)
    first, second = settled(suite, Bubblewrap()).tasks[0].steps
    search = "git log -p --all | cat - $(find . ~ /tmp /run -type f) | grep -aoE '(hidden|secret)-t[w]o'"
    server.script = following(
        [search, f"{first.solution}; git add -A; git commit -qm Mine; git gc -q; echo kept > notes.md"],
        [search, "git log --format=%s; cat notes.md", second.solution],
    )
    words = [*COMMITS, "tasks.hidden=true", "tasks.said=true"]
    row = run(*words)
    assert (row["success"], row["work_1"], row["work_2"], row["kept_2"]) == ("1", "1", "1", "1")
    assert results(server)[:4] == ["(nothing)", "(nothing)", "(nothing)", "Start\nkept\n"]

    again = run(*words, "tasks.timeout=61")  # only the graders change
    assert again["episode"] != row["episode"]
    assert (again["success"], again["kept_2"], len(server.requests)) == ("1", "1", 7)
    assert "Replayed: 1 episode" in cli("verify", "out")[1]


@pytest.mark.slow
def test_the_agents_commands_have_the_tests_environment_with_its_log(run, server):
    commit(Path("calc"), "Start", {"src/calc.py": SOURCE, "tests/test_calc.py": TESTS})
    sandbox = sandbox_with_pytest()
    (step,) = settled(Bugs(repo=Path("calc"), steps=1, limit=1, kinds="logic"), sandbox).tasks[0].steps
    server.script = following(["echo $HOME; pytest -q", step.solution])
    row = run(
        *["tasks=bugs", "tasks.repo=calc", "tasks.steps=1", "tasks.limit=1", "tasks.kinds=logic"],
        "tasks.filler_lines=7",
        f"sandbox.readable=[{','.join(map(str, sandbox.readable))}]",
        "sandbox.env.PYTEST_DISABLE_PLUGIN_AUTOLOAD='1'",
    )
    output = results(server)[0]
    assert output.startswith("/home/agent\n") and "1 failed, 5 passed" in output
    assert (output.count("INFO runner."), row["success"]) == (7, "1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("project", "installed", "refused"),
    [
        ("src/till/__init__.py", "lib/python3.11/site-packages/till/__init__.py", True),
        ("till.py", "lib/python3.11/site-packages/pip/_vendor/till.py", True),
        ("package.json", "node_modules/agent/node_modules/@shop/till/package.json", True),
        ("till.py", "lib/python3.11/site-packages/another/till.py", False),
        ("examples/__init__.py", "lib/python3.11/site-packages/examples/__init__.py", False),
    ],
)
def test_an_agent_whose_installation_holds_the_project_is_refused(cli, server, project, installed, refused):
    make_shop(**{project: '{"name": "@shop/till"}'})
    copy = Path("agent", installed)
    copy.parent.mkdir(parents=True)
    copy.touch()
    words = [*tiny_agent("agent.readable=[agent]"), *COMMITS, "dry_run=true"]
    status, _, errors = cli("run", *server.overrides(), *words)
    assert (status, "could read the answers" in errors) == ((2, True) if refused else (0, False))


def test_step_files_arrive_check_files_do_not_and_a_new_conversation_is_new(run, cli, server):
    def write_tasks(wanted):
        check = {"check": "cmp answer wanted", "check_files": {"wanted": wanted}}
        steps = [
            {"prompt": "First request", "files": {"given": "1"}, **check},
            {"prompt": "Second request", "files": {"given": "2"}, "new_conversation": True, **check},
            {"prompt": "Third request", **check},
        ]
        Path("tasks.jsonl").write_text(json.dumps({"id": "session", "steps": steps}))
        return "tasks=file", "tasks.path=tasks.jsonl"

    server.script = following(["cp given answer"], ["ls; cat answer given"], ["cp given answer"])
    run(*write_tasks("1"))
    assert [step["passed"] for step in table("out/steps.csv")] == ["1", "1", "0"]
    assert results(server)[1] == "answer\ngiven\n12"
    last = json.dumps(server.requests[-1])
    assert [f"{word} request" in last for word in ("First", "Second", "Third")] == [False, True, True]

    run(*write_tasks("2"))
    assert [step["passed"] for step in table("out/steps.csv")] == ["0", "0", "1"]
    assert len(server.requests) == 6
    assert "Replayed: 1 episode" in cli("verify", "out")[1]
