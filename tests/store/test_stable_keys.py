"""A clean-up of our own source makes no episode stale. test_identity.py shows that a user's edit does."""

import ast
import json
import os
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import yaml
from coding import make_shop
from scripted import say
from studies import experiment

import context_trials
from context_trials.harness.config.build import find_class
from context_trials.harness.core.settings import kind_of

ROOT = Path(__file__).parents[2]
ARMS = "full,sliding,prune,compact,handoff,subagent,lazy-load,history,memory,notes,preload,rules,tools"
STUDIES = [
    f"tasks=workday tasks.limit=1 strategy={ARMS} probes=1",
    "tasks=workday tasks.count=12 strategy=full",
    "tasks=workday-rot tasks.limit=1 strategy=full",
    "tasks=needle tasks.haystack=generated tasks.length=500 tasks.limit=1 strategy=full",
    "tasks=repeated-words tasks.length=100 tasks.limit=1 strategy=full",
    "tasks=rule-position tasks.length=500 tasks.limit=1 strategy=full",
    "tasks=repo tasks.limit=1 strategy=full",
    "tasks=commits tasks.repo=shop tasks.steps=2 tasks.test='bash\t{tests}' strategy=full",
]


def run_everything():
    """The records of each study, and the stored name of each class that needs a provider or a program."""
    for number, overrides in enumerate(STUDIES):
        experiment(f"run-{number}", *overrides.split(" "), turns=lambda view: say())
    records = {str(file): file.read_text() for file in sorted(Path().glob("run-*/episodes.jsonl"))}
    groups = (files("context_trials.configs") / group for group in ("strategy", "sandbox"))
    configs = {file.name: yaml.safe_load(file.read_text()) for group in groups for file in group.iterdir()}
    kinds = {name: kind_of(find_class(node, name)) for name, node in configs.items() if "_target_" in node}
    return {"records": records, "kinds": kinds}


def cleaned_up(source):
    """With a comment, and a new name for each class that is not public. The old one stays for importers."""
    lines = source.splitlines()
    for node in reversed(ast.parse(source).body):
        if isinstance(node, ast.ClassDef) and node.name not in context_trials.__all__:
            lines.insert(node.end_lineno, f"{node.name} = {node.name}Renamed")
            lines[node.lineno - 1] = lines[node.lineno - 1].replace(node.name, f"{node.name}Renamed", 1)
    return "\n".join([*lines, "# A comment.\n"])


def test_a_comment_in_every_file_and_a_new_name_for_every_inner_class_make_nothing_stale(tmp_path):
    make_shop()
    before = run_everything()
    package = tmp_path / "edited/context_trials"
    shutil.copytree(ROOT / "src/context_trials", package, ignore=shutil.ignore_patterns("__pycache__"))
    for file in package.rglob("*.py"):
        file.write_text(cleaned_up(file.read_text()))
    program = (
        "import json, pathlib, test_stable_keys as test\n"
        "from context_trials.harness.store.folder import RunFolder\n"
        "assert RunFolder.__name__ == 'RunFolderRenamed'\n"
        "pathlib.Path('after.json').write_text(json.dumps(test.run_everything()))"
    )
    path = os.pathsep.join(map(str, (package.parent, ROOT / "tests/store", ROOT / "tests/support")))
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": path}, check=True)
    # An episode that had gone stale would have been played again, and have added a line.
    assert len(before["records"]) == len(STUDIES) and all(before["records"].values())
    assert json.loads(Path("after.json").read_text()) == before
