"""A whole agent for `agent=command`: one shell tool, and a history in HOME. It speaks Chat Completions.

With COMPACT_AT set, it summarises its own history once the model reports that many tokens. With PATIENCE, it
waits only so many seconds for a reply, and asks TRIES times. With --stay it takes a request from each line.
"""

import json
import os
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

HISTORY = Path.home() / "history.json"
PATIENCE = float(os.environ.get("PATIENCE", 600))
SYSTEM = {"role": "system", "content": "You are a tiny agent."}
PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}}
TOOLS = [
    {"type": "function", "function": {"name": "bash", "description": "Run it.", "parameters": PARAMETERS}}
]


def ask(messages, **more):
    for attempt in range(int(os.environ.get("TRIES", 1))):
        try:
            return ask_once(messages, **more, **({"metadata": {"try": str(attempt)}} if attempt else {}))
        except TimeoutError:
            continue
    sys.exit("timed out")


def ask_once(messages, **more):
    body = {"model": os.environ["AGENT_MODEL"], "messages": messages, "user": "tiny", **more}
    connection = HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2], timeout=PATIENCE)
    headers = {"Authorization": "Bearer dummy", "X-Session-Id": os.environ.get("THREAD", "lead")}
    if "tools" not in body:
        headers["X-Summary"] = "yes"
    connection.request("POST", "/v1/chat/completions", json.dumps(body), headers)
    with closing(connection):
        answer = json.load(connection.getresponse())
    if "error" in answer:
        sys.exit(answer["error"]["message"])
    return answer["choices"][0]["message"], answer["usage"]["total_tokens"]


def main():
    messages = json.loads(HISTORY.read_text()) if HISTORY.exists() and "--continue" in sys.argv else [SYSTEM]
    if "--stay" not in sys.argv:
        work(messages, sys.stdin.read())
        return
    work(messages, Path(os.environ["AGENT_REQUEST_FILE"]).read_text())
    while True:
        work(messages, input("Next?"))


def work(messages, prompt):
    request = {"role": "user", "content": prompt}
    messages.append(request)
    while True:
        message, tokens = ask(messages, tools=TOOLS)
        messages.append(message)
        HISTORY.write_text(json.dumps(messages))
        if "REREAD" in os.environ:
            messages[:] = json.loads(HISTORY.read_text())
        if not message.get("tool_calls"):
            print(message["content"])
            return
        for call in message["tool_calls"]:
            command = json.loads(call["function"]["arguments"])["command"]
            done = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
            output = done.stdout + done.stderr
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output or "(nothing)"})
        if tokens >= float(os.environ.get("COMPACT_AT", "inf")):
            summary, _ = ask([*messages, {"role": "user", "content": "Summarise this."}])
            messages[:] = [SYSTEM, {"role": "user", "content": summary["content"]}, request]


if __name__ == "__main__":
    main()
