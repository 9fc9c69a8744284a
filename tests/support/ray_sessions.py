"""Run by test_ray.py, where there is only loopback: two trials of tasks=commits on Ray."""

import json
from pathlib import Path

from coding import commit
from command_study import launch
from fake_server import FakeServer, Say
from scripted import table


def main():
    commit(Path("shop"), "Start", {"README.md": "A shop.\n"})
    for name in "abcd":
        commit(Path("shop"), f"Add {name}", {f"{name}.sh": "", f"tests/test_{name}.sh": f"bash {name}.sh\n"})
    with FakeServer() as server:
        server.script = lambda _: Say("Done")
        tasks = "tasks=commits", "tasks.repo=shop", "tasks.test=bash {tests}", "tasks.steps=2"
        words = "run", *server.overrides(), *tasks, "sandbox=host", "trials=2", "executor=ray", "out=run"
        for command in (words, ("verify", "run")):
            process = launch(*command)
            _, err = process.communicate()
            assert process.returncode == 0, err
        told = sum("New: " in request["messages"][-1]["content"] for request in server.requests)
    sessions = {}
    for step in table("run/steps.csv"):
        sessions.setdefault((step["task"], step["trial"]), set()).add(step["commit"])
    print(json.dumps({"told": told, "distinct": len(set(map(frozenset, sessions.values())))}))


if __name__ == "__main__":
    main()
