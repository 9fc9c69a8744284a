"""Real instances, one for each repository, on their source releases. The first run downloads and builds."""

import json
import shlex
from pathlib import Path

import pytest
from scripted import Scripted, call, play, say, table
from test_sandboxes import needs_bubblewrap
from toy_bench import jsonl

from context_trials import Compact, Handoff, LazyLoad, Prune, Sliding, Subagent, Unmanaged
from context_trials.harness.sandboxes.bubblewrap import Bubblewrap
from context_trials.tasks.swebench import SweBench
from context_trials.tasks.swebench.checkout import touched

pytestmark = [pytest.mark.slow, needs_bubblewrap]
# Each instance, with tests of its own repository that the agent runs.
INSTANCES = {
    "django__django-16877": "template_tests.filter_tests.test_escape",
    "pallets__flask-5014": "tests/test_converters.py",
    "pytest-dev__pytest-5840": "testing/test_pathlib.py",  # on Python 3.9
    "sphinx-doc__sphinx-9711": "tests/test_events.py",
    "sympy__sympy-24909": "sympy/physics/units/tests/test_prefixes.py",
}
STRATEGIES = {
    "sliding": Sliding(),
    "prune": Prune(),
    "compact": Compact(),
    "handoff": Handoff(),
    "lazy-load": LazyLoad(),
    "subagent": Subagent(),
}


@pytest.fixture(autouse=True)
def only_the_package_index(monkeypatch):
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def edits(patch):
    """Each hunk of a patch, as a call of edit_file."""
    for section in patch.split("diff --git ")[1:]:
        (path,) = touched(f"diff --git {section}")
        for hunk in section.split("\n@@ ")[1:]:
            lines = hunk.splitlines()[1:]
            old, new = ("\n".join(line[1:] for line in lines if line[:1] != sign) for sign in "+-")
            yield call("edit_file", path=path, old=old, new=new)


class Engineer:
    """Explores, edits and runs tests. It knows the fix, and keeps its place however its view is cut."""

    def __init__(self, row, tests):
        file = touched(row["patch"])[0]
        self.script = [
            call("search", pattern="^def |^class ", path=str(Path(file).parent)),
            *(call("bash", command=f"git ls-files | tail -n +{n} | head -c 2400") for n in range(1, 9)),
            call("read_file", path=file),
            *edits(row["patch"]),
        ]
        self.tests, self.place = tests, 0

    def __call__(self, view):
        request = next(message.content for message in view.messages if message.source in view.pinned)
        if len(view.messages) == 1 and "<issue>" in request:
            self.place, self.command = 0, request.partition("Run tests with: ")[2].rpartition(" ")[0]
        steps = [
            *self.script,
            call("bash", command=f"{self.command} {shlex.quote(self.tests)} && echo GREEN"),
        ]
        if view.tools[0].name == "delegate":  # one helper for each step
            return call("delegate", task=f"Step {self.place}.") if self.place < len(steps) else say("Fixed.")
        if self.place == len(steps) or (request.startswith("Step") and len(view.messages) > 1):
            return say("Done.")
        self.place += 1
        return steps[self.place - 1]


@pytest.mark.parametrize("name", INSTANCES)
def test_a_scripted_agent_solves_it_under_every_strategy(public_data, name):
    path = public_data / "swebench/instances.jsonl"
    row = next(row for row in rows(path) if row["instance_id"] == name)
    suite = SweBench(path=str(path), ids=name, prompt="<issue>{problem_statement}</issue> {hint}")
    model = Scripted(Engineer(row, INSTANCES[name]), [say("I have been exploring.")])
    arms = {"full": Unmanaged(), "none": Unmanaged(), **STRATEGIES}
    played = play(model, suite, arms, 5000, sandbox=Bubblewrap(), share_prefix=False, max_result_chars=2400)
    outcomes = {r["arm"]: (r["stop_reason"], r["success"], r["reductions"] != "0") for r in played.rows}
    assert outcomes == {
        "full": ("done", "1", False),  # `none` solves it only where the window is large enough
        "none": ("overflow", "0", False),
        **dict.fromkeys(STRATEGIES, ("done", "1", True)),
    }
    for place, arm in enumerate(arms):
        results = [part.content for part in played.trace(place).parts if getattr(part, "role", "") == "tool"]
        assert any("\nGREEN\n" in result for result in results) == (arm != "none"), arm
    solved = [r for r in played.rows if r["success"] == "1"]
    assert all(r["retrieval_precision"] == "1" and float(r["retrieval_recall"]) > 0 for r in solved)
    (offloading,) = Path("run/predictions").glob("*/lazy-load/trial-0/predictions.jsonl")
    assert touched(rows(offloading)[0]["model_patch"]) == sorted(touched(row["patch"]))


def test_real_model_patches_get_their_verdicts_and_unusable_rows_stop_nothing(public_data, cli):
    data = public_data / "swebench"
    unusable = rows(data / "unusable.jsonl")
    patches = [row for row in rows(data / "model_patches.jsonl") if row["instance_id"] in INSTANCES]
    others = [{"instance_id": row["instance_id"], "model_patch": row["patch"]} for row in unusable]
    dataset = jsonl("rows.jsonl", unusable + rows(data / "instances.jsonl"))
    status, _, err = cli("grade", jsonl("p.jsonl", others + patches), f"tasks.path={dataset}", "out=out")
    verdicts = [row["success"] == "1" for row in table("out/episodes.csv")]
    assert status == 0 and verdicts == [row["release_resolved"] for row in patches]
    assert True in verdicts and False in verdicts
    assert (
        "django__django-15503, django__django-15572: its gold patch or its test patch does not apply" in err
    )
    assert "astropy__astropy-14369: there is no recipe" in err
