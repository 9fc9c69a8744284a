"""Sessions for outside agents, and a scripted model that works through them with any agent's shell tool."""

import json
import re
from pathlib import Path

from fake_server import Say

TINY = Path(__file__).with_name("tiny_agent.py")
SHELL_TOOLS = {"bash": "command", "Bash": "command", "exec_command": "cmd", "exec": "cmd"}  # and arguments
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"  # how mini-swe-agent ends a request
SUMMARY = "The earlier files were read, and nothing in them matters."


def tiny_agent(*more):
    command = f"/usr/bin/python3 {TINY}"
    return ["agent=command", f"agent.command={command}", f"agent.next_command={command} --continue", *more]


def shell(*commands, then="Finished 1"):
    """The replies of a model that runs these commands with the tiny agent."""
    return [*(Say(None, [(f"c{n}", "bash", {"command": c})]) for n, c in enumerate(commands)), Say(then)]


def write_session(steps=3, task=(), **step):
    """Each request asks for one file."""
    rows = [
        {"prompt": f"Job {n}:\nwrite done-{n}.", "check": f"test -f done-{n}", "expect": f"Finished {n}"}
        | step
        for n in range(1, steps + 1)
    ]
    Path("tasks.jsonl").write_text(json.dumps({"id": "session", "steps": rows, **dict(task)}))
    return ["tasks=file", "tasks.path=tasks.jsonl"]


def tool_names(body):
    spaces = body.get("input", [{}])[0].get("tools", ())  # where Codex puts them for its newest models
    tools = [*body.get("tools", ()), *(tool for space in spaces for tool in space["tools"])]
    return [tool.get("function", tool).get("name") for tool in tools]


class Worker:
    """For each job it prints `reads` long outputs, writes the file, and says so.

    It goes by the latest job and the latest mark in the request, as a model must whose history may be cut.
    """

    def __init__(self, reads, numbers=500, also=":"):
        self.reads, self.numbers, self.also = reads, numbers, also

    def __call__(self, body):
        history = body.get("messages") or body["input"]
        text = json.dumps(history)
        jobs = [(int(job), 0) for job in re.findall(r"Job (\d+):", text)]
        marks = [(int(job), int(seen)) for job, seen in re.findall(r"mark-(\d+)-(\d+)", text)]
        job, seen = max(jobs + marks, default=(1, 0))
        shell = next((name for name in tool_names(body) if name in SHELL_TOOLS), None)
        if shell is None or asks_for_summary(history):
            summary = f"{SUMMARY} It had reached mark-{job}-{seen}."
            return Say(f"<summary>{summary}</summary>" if "<summary>" in text else summary)
        mark = f"echo mark-{job}-{seen + 1}"
        if seen < self.reads:
            return shell_call(
                body, shell, f"seq 1001 {1000 + self.numbers}; {self.also}; {mark}", f"{job}_{seen}"
            )
        if seen == self.reads:
            return shell_call(body, shell, f"touch done-{job}; {mark}", f"{job}_{seen}")
        if SUBMIT in text:
            return shell_call(body, shell, SUBMIT, f"{job}_end", f"Finished {job}")
        return Say(f"Finished {job}")


def following(*steps):
    """A model that runs each step's commands with any agent's shell tool, and then ends that step."""
    waiting = [command for commands in steps for command in (*commands, None)]

    def answer(body):
        command = waiting.pop(0)
        if command is None and SUBMIT not in json.dumps(body):
            return Say("Done")
        shell = next(name for name in tool_names(body) if name in SHELL_TOOLS)
        return shell_call(body, shell, command or SUBMIT, len(waiting))

    return answer


def shell_call(body, shell, command, name, text=None):
    arguments = {SHELL_TOOLS[shell]: command}
    if len(tool_names(body)) > 1 and shell == "bash":  # opencode
        arguments["description"] = "A step of the job"
    if shell == "exec":
        arguments = f"text(await tools.exec_command({json.dumps(arguments)}))"
    return Say(text, [(f"call_{name}", shell, arguments)])


def asks_for_summary(history):
    """Some agents leave their tools in such a request. It ends with their instructions."""
    content = [message for message in history if message.get("role") != "system"][-1].get("content") or ""
    last = content if isinstance(content, str) else content[-1].get("text", "")
    if "Do not call a tool" in last:  # ours, in place
        return True
    return "summary" in last.lower() and "mark-" not in last and "Job " not in last
