"""A whole agent for `agent=command`: one shell tool, and a history in HOME. It speaks Chat Completions.

With COMPACT_AT set, it summarises its own history once the model reports that many tokens.
"""

import json
import os
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

HISTORY = Path.home() / "history.json"
SYSTEM = {"role": "system", "content": "You are a tiny agent."}
PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}}
TOOLS = [
    {"type": "function", "function": {"name": "bash", "description": "Run it.", "parameters": PARAMETERS}}
]


def ask(messages, **more):
    body = {"model": os.environ["AGENT_MODEL"], "messages": messages, "user": "tiny", **more}
    connection = HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
    headers = {"Authorization": "Bearer dummy", "X-Session-Id": os.environ.get("THREAD", "lead")}
    connection.request("POST", "/v1/chat/completions", json.dumps(body), headers)
    answer = json.load(connection.getresponse())
    if "error" in answer:
        sys.exit(answer["error"]["message"])
    return answer["choices"][0]["message"], answer["usage"]["total_tokens"]


def main():
    request = {"role": "user", "content": sys.stdin.read()}
    messages = json.loads(HISTORY.read_text()) if HISTORY.exists() and "--continue" in sys.argv else [SYSTEM]
    messages.append(request)
    while True:
        message, tokens = ask(messages, tools=TOOLS)
        messages.append(message)
        HISTORY.write_text(json.dumps(messages))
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
            messages = [SYSTEM, {"role": "user", "content": summary["content"]}, request]


if __name__ == "__main__":
    main()
