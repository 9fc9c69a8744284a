"""A provider that keeps its own ledger, and a study of many short tasks to run against it."""

import json
import random
import threading
import time
from pathlib import Path

from fake_server import Fail, Hang, Say

UNBILLED = (Fail(429), Fail(500), Fail(503))
BILLED = (Hang(), Fail(504))  # the model answered, and the reply was lost on its way


class Billing:
    """A script for the fake server. It counts up to a token a byte, and may write any prompt to its cache."""

    def __init__(self, seed=0, input=1.0, output=5.0, faults=(), fault_rate=0.0, seconds=0.01):
        self.input, self.output, self.faults, self.fault_rate = input, output, faults, fault_rate
        self.seconds, self.random = seconds, random.Random(seed)
        self.usd, self.in_flight, self.most_in_flight = 0.0, 0, 0
        self._lock = threading.Lock()

    @property
    def prices(self):
        rates = {"input": self.input, "output": self.output, "cache_write": 1.25 * self.input}
        return [f"model.prices.{name}={rate}" for name, rate in rates.items()]

    def __call__(self, body):
        with self._lock:
            fault = self.random.choice(self.faults) if self.random.random() < self.fault_rate else None
            if fault in UNBILLED:
                return fault
            prompt = int(len(json.dumps(body["messages"])) * self.random.choice([0.25, 0.6, 1]))
            written = self.random.choice([0, prompt])
            output = int(body["max_tokens"] * self.random.choice([0.1, 0.7, 1]))
            self.usd += ((prompt + 0.25 * written) * self.input + output * self.output) / 1e6
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        time.sleep(self.seconds)
        with self._lock:
            self.in_flight -= 1
        # Anthropic's protocol, which alone reports cache writes.
        return fault or Say(prompt_tokens=prompt, cache_write=written, output_tokens=output)


def short_tasks(server, count, wire="anthropic", words=300):
    rows = ({"prompt": f"Task {n}. " + "ab " * words, "expect": "OK", "tools": []} for n in range(count))
    Path("tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return ["run", *server.overrides(wire), "tasks=file", "tasks.path=tasks.jsonl", "out=run"]
