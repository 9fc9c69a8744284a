"""Gives Claude Code one request from standard input, and answers its questions as a user would.

Usage: python3 claude_client.py PROGRAM [ARGUMENT...]
"""

import json
import subprocess
import sys

STREAMS = "--input-format stream-json --output-format stream-json --verbose --permission-prompt-tool stdio"


def decide(tool, given):
    if tool == "AskUserQuestion":
        given["answers"] = {question["question"]: "USER-ANSWER" for question in given["questions"]}
    if "forbidden" in given.get("command", ""):
        return {"behavior": "deny", "message": "Not that one."}
    return {"behavior": "allow", "updatedInput": given}


def main():
    command = [*sys.argv[1:], "-p", *STREAMS.split()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as agent:

        def send(message):
            print(json.dumps(message), file=agent.stdin, flush=True)

        send({"type": "user", "message": {"role": "user", "content": sys.stdin.read()}})
        for event in map(json.loads, agent.stdout):
            if event["type"] == "control_request":
                decision = decide(event["request"]["tool_name"], event["request"]["input"])
                answer = {"subtype": "success", "request_id": event["request_id"], "response": decision}
                send({"type": "control_response", "response": answer})
            elif event["type"] == "result":
                print(event.get("result"))
                agent.stdin.close()
    return agent.returncode


if __name__ == "__main__":
    sys.exit(main())
