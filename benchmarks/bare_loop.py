"""The least that an agent loop can do: call litellm, run the command, keep nothing."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import litellm

PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
BASH = {"type": "function", "function": {"name": "bash", "description": "Run.", "parameters": PARAMETERS}}


def episode(url: str, number: int) -> None:
    messages = [{"role": "system", "content": "Work."}, {"role": "user", "content": f"Episode {number}."}]
    while True:
        reply = litellm.completion("openai/bare", messages, tools=[BASH], api_base=url, api_key="none")
        message = reply.choices[0].message
        messages.append(message.model_dump(exclude_none=True))
        if not message.tool_calls:
            return
        for call in message.tool_calls:
            command = ["bash", "-c", json.loads(call.function.arguments)["command"]]
            output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
            messages.append({"role": "tool", "tool_call_id": call.id, "content": output})


if __name__ == "__main__":
    url, episodes, at_once = sys.argv[1:]
    with ThreadPoolExecutor(int(at_once)) as pool:
        list(pool.map(lambda number: episode(url, number), range(int(episodes))))
