"""Run by test_ray.py, where there is only loopback: a budget on Ray, with a worker killed in mid-call."""

import json
import os
import signal
import time
from pathlib import Path

from billing import Billing, short_tasks
from command_study import launch
from fake_server import FakeServer

from context_trials.harness.core.budget import Budget


def workers():
    """This script has a process namespace of its own, so these are all the driver's."""
    commands = Path("/proc").glob("[0-9]*/cmdline")
    return [int(file.parent.name) for file in commands if file.read_bytes().startswith(b"ray::Worker")]


def main():
    with FakeServer() as server:
        server.script = billing = Billing(input=10, output=50, seconds=0.3)
        words = [*short_tasks(server, 200), *billing.prices, "executor=ray", "executor.workers_per_node=2"]
        driver = launch(*words, "concurrency=8", "budget_usd=1")
        while (len(server.requests) < 10 or billing.in_flight < 6) and driver.poll() is None:
            time.sleep(0.01)
        assert driver.poll() is None, driver.communicate()[1]
        os.kill(workers()[0], signal.SIGKILL)
        _, err = driver.communicate()
        assert driver.returncode == 1 and "leaves no room" in err, err
        unanswered = Budget(folder=Path("run")).unanswered_usd
        print(json.dumps({"billed": billing.usd, "unanswered": unanswered}))


if __name__ == "__main__":
    main()
