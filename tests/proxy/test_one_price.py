"""A provider's usage has one price, in `run`, `serve` and `replay` alike. Each is worked by hand."""

import pytest
from fake_server import Raw
from histories import history, request_body

from context_trials import Message, Unmanaged, View
from context_trials.harness.context.meter import Meter, Models
from context_trials.harness.logs.log import read_calls
from context_trials.harness.models.api import ApiModel
from context_trials.harness.models.provider import find_prices
from context_trials.harness.models.raw_client import Passthrough
from context_trials.harness.store.journal import Journal
from context_trials.harness.wire.protocols import CODECS

HAIKU, SONNET = "claude-haiku-4-5", "claude-sonnet-4-5"
VIEW = View("", (Message("user", "Hello."),))


def writes(hour, minutes=0):
    lifetimes = {"ephemeral_1h_input_tokens": hour, "ephemeral_5m_input_tokens": minutes}
    counts = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": hour + minutes}
    return counts | {"cache_creation": lifetimes}


def iteration(kind, written):
    return {"type": kind, "input_tokens": 0, "output_tokens": 1000, "cache_creation_input_tokens": written}


COMPACTED = [iteration("compaction", 180_000), iteration("message", 40_000)]
FOR_AN_HOUR = [writes(180_000) | {"type": "compaction"}, writes(40_000) | {"type": "message"}]
CASES = {
    "one-hour writes": (HAIKU, writes(100_000), 0.20),
    "both lifetimes": (HAIKU, writes(60_000, 40_000), 0.12 + 0.05),
    "web searches": (HAIKU, writes(100_000) | {"server_tool_use": {"web_search_requests": 3}}, 0.23),
    # Neither is past 200,000 tokens, though together they are: 220,000 at $3.75 and 2,000 at $15.
    "iterations": (SONNET, writes(0, 40_000) | {"iterations": COMPACTED}, 0.825 + 0.03),
    "iterations kept for an hour": (SONNET, writes(40_000) | {"iterations": FOR_AN_HOUR}, 1.32),
}
each_case = pytest.mark.parametrize(("name", "usage", "usd"), CASES.values(), ids=CASES)


def reply(name, usage):
    body = {"id": "m", "type": "message", "role": "assistant", "model": name, "stop_reason": "end_turn"}
    return Raw(body | {"content": [{"type": "text", "text": "OK"}], "usage": usage})


@each_case
@pytest.mark.parametrize("passed_through", [True, False], ids=["passed through", "litellm"])
def test_in_run(provider, name, usage, usd, passed_through):
    provider.script = [reply(name, usage)]
    model = ApiModel(name=f"anthropic/{name}", api_base=provider.url)
    meter = Meter(Models({None: model}, {None: model.prepare()}), Journal())

    def pass_through():
        body = request_body("messages", history("messages", 0))
        return Passthrough(model).send(CODECS["messages"], body, {}, VIEW)[0]

    meter.call(VIEW, "turn", None, 0, "nobody", send=pass_through if passed_through else None)
    (paid,) = (record["usd"] for (kind, _), record in meter.journal.records.items() if kind == "answer")
    assert (paid, meter.bill.billed_usd, meter.bill.cost_usd) == pytest.approx((usd, usd, usd))


@each_case
def test_in_serve(serve, provider, name, usage, usd):
    provider.script = [reply(name, usage)]
    served = serve(Unmanaged())
    served.post("messages", history("messages", 0), model=name)
    assert served.sessions.spending.spent == {"dollars": pytest.approx(usd)}


@each_case
def test_in_a_log(name, usage, usd):
    prices = find_prices(f"anthropic/{name}")
    assert sum(prices.cost(call.usage) for call in read_calls(usage, name)) == pytest.approx(usd)


def test_openai_bills_a_search_but_not_the_opening_of_a_page():
    calls = [{"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page")]
    usage = CODECS["responses"].read_reply({"output": calls, "usage": {"input_tokens": 10_000}}).usage
    assert find_prices("openai/gpt-4o").cost(usage) == pytest.approx(0.025 + 0.01)
