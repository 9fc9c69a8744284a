"""Gives Codex's last conversation one request in plan mode, which `codex exec` does not offer.

It speaks to the app server, as Codex's own terminal and editors do. Arguments: the program, and the model.
"""

import json
import subprocess
import sys

program, model = sys.argv[1:]
server = subprocess.Popen([program, "app-server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def wait_for(field, value):
    for line in server.stdout:
        message = json.loads(line)
        if message.get(field) == value:
            assert "error" not in message, message
            return message
    raise SystemExit("the app server stopped")


def call(method, **params):
    print(json.dumps({"id": method, "method": method, "params": params}), file=server.stdin, flush=True)
    return wait_for("id", method)["result"]


call("initialize", clientInfo={"name": "test", "version": "1"}, capabilities={"experimentalApi": True})
thread = call("thread/list", sourceKinds=["exec"])["data"][0]["id"]
call("thread/resume", threadId=thread, sandbox="danger-full-access", approvalPolicy="never")
mode = {"mode": "plan", "settings": {"model": model, "developer_instructions": "PLAN-MODE"}}
call(
    "turn/start", threadId=thread, input=[{"type": "text", "text": sys.stdin.read()}], collaborationMode=mode
)
turn = wait_for("method", "turn/completed")["params"]["turn"]
assert turn["status"] == "completed", turn
server.stdin.close()
server.wait()
