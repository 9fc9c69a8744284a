"""The studies that made the folders in tests/formats, so that a test can run them again into a copy."""

import json
import math
import re
from pathlib import Path

from scripted import Listed, Scripted, call, filler, play, say, task
from studies import ALL, PRICES, errands, study

from context_trials import Prune, Step, Unmanaged, run
from context_trials.tasks.file import TaskFile

AGENT = Path(__file__).parents[1] / "formats" / "agent.py"  # as it was when the folder was made


def format_1(out, model=None):
    study(out, ALL, errands(1), model)


def clock_agent(view):
    """Reads the clock and a file, and then repeats the file."""
    turn = sum(message.role == "tool" for message in view.messages)
    actions = [call("bash", command="date +%s%N"), call("read_file", path="n")]
    return actions[turn] if turn < 2 else say(view.messages[-1].content)


def format_2(out, model=None, expect="4711", clock=True, **options):
    """Each arm has a seed of its own. One task sees the clock, and the other's answer was graded wrongly."""
    Path("repo").mkdir(exist_ok=True)
    for name, text in {"n": "4711", ".gitignore": "*.log", "ignored.log": ""}.items():
        Path("repo", name).write_text(text)
    Path("clock.json").write_text('{"id": "clock", "prompt": "Say n.", "expect": "4711", "repo": "repo"}')
    tasks = [
        *TaskFile(path="clock.json").select(None),
        task(Step("Say n.", (expect,)), id="negative", files={"n": "-4711"}, tools=("read_file",)),
    ]
    suite = Listed(name="numbers", items=tuple(tasks if clock else tasks[1:]))
    arms = {"none": Unmanaged(), "prune": Prune()}
    model = model or Scripted(clock_agent)
    return play(model, suite, arms, 2000, out, share_prefix=False, seed_per_arm=True, **options)


def reads_clock_then_files(view):
    """A tool that ran again would show another time, and so lead to a request that was never answered."""
    request = next(message.content for message in reversed(view.messages) if message.role == "user")
    if view.messages[-1].role == "tool":
        return say(view.messages[-1].content[:9])
    if name := re.search(r"Read (\w+)", request):
        return call("bash", command=f"cat {name[1]}; date +%s%N")
    return say()


def format_3_model(fail_after=math.inf):
    """After `fail_after` calls, the user presses Ctrl-C."""

    def turn(view):
        if len(model.views) > fail_after:
            raise KeyboardInterrupt
        return reads_clock_then_files(view)

    model = Scripted(turn, [say("Files were read.")], limit=32_000, prices=PRICES)
    return model


def format_3(out, model):
    """Two tasks from a file, with a script as the last check. `3-stopped` is this, after 30 calls."""
    files = {f"f{n}": f"file {n} is\n{filler(250)}" for n in range(5)} | {"check.sh": "test -f f0"}
    steps = [{"prompt": f"Read f{n}.", "expect": f"file {n}"} for n in range(5)]
    steps[-1]["check"] = "sh check.sh"
    rows = [{"id": f"t{n}", "steps": steps[n:], "files": files, "tools": ["bash"]} for n in range(2)]
    Path("tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    arms = ["full", "prune", "compact", "prune+handoff"]
    return run(arms, "tasks.jsonl", model, 1100, out, progress=False, sandbox="host")


def format_3_agent(out, model):
    """The same under an outside agent, which is among the task's files."""
    files = {f"f{n}": f"file {n} is\n{filler(250)}" for n in range(4)} | {"agent.py": AGENT.read_text()}
    steps = [{"prompt": f"Read f{n}.", "expect": f"file {n}"} for n in range(4)]
    Path("tasks.jsonl").write_text(json.dumps({"id": "t", "steps": steps, "files": files}))
    commands = {
        "agent.command": "/usr/bin/python3 agent.py",
        "agent.next_command": "/usr/bin/python3 agent.py --continue",
    }
    return run(
        ["full", "prune"], "tasks.jsonl", model, 1100, out, progress=False, agent="command", **commands
    )
