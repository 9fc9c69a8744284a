"""What a study tests is what `serve` ships."""

import json
from pathlib import Path

import pytest
from fake_server import Say
from histories import history, request_body
from outside_agents import write_session

from context_trials import Compact, Handoff, Prune, Sliding
from context_trials.harness.wire.protocols import CODECS

MODELS = {"chat": "openai/gpt-4o", "responses": "openai/gpt-4o", "messages": "anthropic/claude-haiku-4-5"}
QUOTING = "Summarise this: {history}"  # so the summary is a request of its own, and extends no turn
STRATEGIES = {
    "sliding": (Sliding(), ["strategy=sliding"]),
    "prune": (Prune(), ["strategy=prune"]),
    "compact": (Compact(), ["strategy=compact"]),
    "handoff": (Handoff(), ["strategy=handoff"]),
    "quoting": (Compact(prompt=QUOTING), ["strategy=compact", f"strategy.prompt='{QUOTING}'"]),
}
AGENT = """
import json, os, sys
from urllib.request import Request, urlopen
url = "http://" + os.environ["OPENAI_BASE_URL"].split("/")[2] + "/v1" + sys.argv[1]
for body in json.load(open("requests.json")):
    urlopen(Request(url, json.dumps(body).encode(), {"content-type": "application/json"})).read()
"""


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(
    ("protocol", "strategy"),
    [
        ("chat", "sliding"),
        ("chat", "handoff"),
        ("messages", "prune"),
        ("messages", "compact"),
        ("messages", "quoting"),
        ("responses", "quoting"),
    ],
)
def test_one_history_gives_the_same_requests_and_the_same_cost(cli, serve, provider, protocol, strategy):
    vendor, _, model = MODELS[protocol].partition("/")
    provider.count_like(MODELS[protocol], scale=1.2)
    provider.script = lambda body: Say("So far, so good.")
    histories = [history(protocol, turns) for turns in range(14)]
    bodies = [request_body(protocol, items, model=model) for items in histories]

    built, words = STRATEGIES[strategy]
    files = {"agent.py": AGENT, "requests.json": json.dumps(bodies)}
    status, _, errors = cli(
        "run",
        *provider.overrides(vendor),
        *write_session(1, task={"files": files}),
        *("agent=command", f"agent.command=/usr/bin/python3 agent.py {CODECS[protocol].path}"),
        *(f"model.name={MODELS[protocol]}", "model.max_output_tokens=500"),
        *(*words, "window=3000", "out=out"),
    )
    assert status == 0, errors
    row = json.loads(Path("out/episodes.jsonl").read_text())
    in_run = list(provider.requests)

    served = serve(built, max_output_tokens=500)
    for items in histories:
        served.post(protocol, items, model=model).raise_for_status()
    (session,) = served.sessions.all

    assert row["reductions"] >= 2 and len(in_run) >= len(bodies) and not provider.refusals
    assert provider.requests[len(in_run) :] == in_run
    assert served.sessions.spending.spent == {"dollars": pytest.approx(row["billed_usd"])}
    assert session.meter.bill.cost_usd == pytest.approx(row["cost_usd"])
