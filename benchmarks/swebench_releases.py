"""Check SWE-bench without Docker against verdicts that were measured elsewhere.

    CONTEXT_TRIALS_TEST_DATA=FOLDER python benchmarks/swebench_releases.py

It exits 1 if a verdict differs.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from context_trials.harness.sandboxes.bubblewrap import Bubblewrap
from context_trials.tasks.swebench import SweBench

faults = []


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def check(name, outcomes):
    wrong = [case for case, right in outcomes if not right]
    print(f"{name}: {len(outcomes) - len(wrong)} of {len(outcomes)}", *wrong, flush=True)
    faults.extend(wrong)


def verdicts(data, testbeds, sandbox):
    gold, empty, models = [], [], []
    for name, testbed in testbeds.items():
        gold.append((name, testbed.test(testbed.instance.patch, sandbox).resolved))
        # The tests really run here. `grade` would call an empty patch unresolved without them.
        empty.append((name, testbed.test("", sandbox).status in ("unresolved", "no_results")))
    check("Resolved by the gold patch", gold)
    check("Not resolved by an empty patch", empty)
    for row in rows(data / "model_patches.jsonl"):
        verdict = testbeds[row["instance_id"]].test(row["model_patch"], sandbox)
        expected = "resolved" if row["release_resolved"] else "unresolved"
        models.append((f"{row['instance_id']}:{row['source']}:{verdict.status}", verdict.status == expected))
    check("Model patches with the expected verdict", models)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.parse_args()
    if not os.environ.get("CONTEXT_TRIALS_TEST_DATA"):
        parser.error("CONTEXT_TRIALS_TEST_DATA must name the folder of public test data")
    data, sandbox = Path(os.environ["CONTEXT_TRIALS_TEST_DATA"], "swebench"), Bubblewrap()
    facts, unusable = rows(data / "releases.jsonl"), rows(data / "unusable.jsonl")
    sandbox.prepare()
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(unusable + rows(data / "instances.jsonl"), file)
        file.flush()
        selection = SweBench(path=file.name).settle((), sandbox)
    testbeds = {task.id: task.steps[0].grader.testbed for task in selection.tasks}
    lacking = {fact["instance_id"]: len(fact["pass_to_pass_missing"]) for fact in facts}
    dropped = {name: testbed.dropped_tests for name, testbed in testbeds.items()}
    check(
        "Proved, without the tests that the release lacks",
        [(n, dropped.get(n) == k) for n, k in lacking.items()],
    )
    left_out = selection.facts["left_out"]
    check(
        "Unusable rows left out", [(row["instance_id"], row["instance_id"] in left_out) for row in unusable]
    )
    verdicts(data, testbeds, sandbox)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
