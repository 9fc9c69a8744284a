"""The vendors' own strategies, through litellm, against a fake server with the documented shapes."""

import json
import re
from pathlib import Path

import pytest
from fake_server import FakeServer, Raw, Say
from fake_server.server_side import CuttingServer
from histories import history
from scripted import filler, table

from context_trials import ApiModel, BadInput, Message, View, apply_strategy, open_episode
from context_trials.harness.cli.main import main
from context_trials.harness.context.clearing import CLEARED
from context_trials.harness.core.messages import ProviderEdit
from context_trials.harness.core.pricing import Usage
from context_trials.strategies.provider_side import AnthropicCompact

HAIKU, LUNA = "anthropic/claude-haiku-5-5", "openai/gpt-6-luna"
MODELS = {"anthropic-clear": HAIKU, "anthropic-compact": HAIKU, "openai-compact": LUNA}
CODE = r"The code is \d+"
each_arm = pytest.mark.parametrize("arm", MODELS)


def agent(body):
    """Reads the file that a request names, and knows the code only while it can see it."""
    sent = body.get("messages") or body["input"]
    last, thought = json.dumps(sent[-1]), {"thinking_tokens": 15}
    if "tool_result" in last or "function_call_output" in last:
        return Say("Done.", **thought)
    if path := re.findall(r"Read (\w+)", last):
        return Say(None, [(f"call_{path[-1]}", "read_file", {"path": path[-1]})], **thought)
    return Say([*re.findall(CODE, json.dumps(sent)), "I do not know."][0], **thought)


@pytest.fixture
def server():
    with CuttingServer() as running:
        running.script = agent
        running.summarise = lambda text: " ".join(["Notes.", *re.findall(CODE, text)[:1]])
        yield running


@pytest.fixture
def run(server, capsys):
    """The code is told or read, then eight files are read, and then it is asked for."""

    def run(arm, *words, where="told", status=0):
        files = {f"f{n}": filler(250) for n in range(8)} | {"secret": "The code is 4711."}
        first = "The code is 4711." if where == "told" else "Read secret"
        steps = [{"prompt": text} for text in (first, *(f"Read f{n}" for n in range(8)))]
        steps.append({"prompt": "What is the code?", "expect": "4711", "needs": ["The code is 4711"]})
        Path("t.jsonl").write_text(
            json.dumps({"id": "t", "steps": steps, "files": files, "tools": ["read_file"]})
        )
        strategy = [] if words and words[0].startswith("strategy=") else [f"strategy={arm}"]
        provider, name = MODELS[arm].split("/")
        model = [*server.overrides(provider, name), "model.reasoning_effort=low"]
        settings = ["tasks=file", "tasks.path=t.jsonl", "sandbox=host", "window=2400", "out=out"]
        assert main(["run", *model, *settings, *strategy, *words]) == status, capsys.readouterr().err
        assert server.refusals == []
        return (
            {row["arm"]: row for row in table("out/episodes.csv")} if status == 0 else capsys.readouterr().err
        )

    return run


@each_arm
def test_it_holds_the_window_bills_every_iteration_resumes_and_verifies(run, server, cli, arm):
    row = run(arm, "model.prices.input=1", "model.prices.output=2")[arm]
    assert (row["stop_reason"], row["success"], row["cut_off_replies"]) == ("done", "1", "0")
    assert int(row["reductions"]) >= 1
    assert int(row["peak_tokens"]) == max(counted.tokens for counted in server.counted) <= 2400 - 256
    paid = sum(counted.tokens + 2 * counted.output for counted in server.counted) / 1e6
    assert float(row["billed_usd"]) == pytest.approx(paid, abs=1e-6)
    assert int(row["model_calls"]) == len(server.requests) == int(row["turns"]) + len(server.compacted)

    calls = len(server.requests)
    Path("out/episodes.jsonl").write_text("")  # so that the episode is played again, from its journal
    assert (
        run(arm, "model.prices.input=1", "model.prices.output=2")[arm] == row
        and len(server.requests) == calls
    )
    assert "Replayed: 1 episodes" in cli("verify", "out")[1]
    assert "cut the view from" in cli("show", "out", f"t/{arm}")[1]


def test_clearing_keeps_what_the_user_said_where_sliding_loses_it(run):
    rows = run("anthropic-clear", "strategy=sliding,anthropic-clear")
    assert [row["success"] for row in rows.values()] == ["0", "1"]
    episode = open_episode("out", "t/anthropic-clear")
    first = episode.reductions[0]  # it is shown before the very turn that it was made for
    assert first.removed and {message.content for message in first.written} == {CLEARED}
    assert CLEARED not in [message.content for message in episode.view(first.turn - 1).messages]


def test_a_summary_in_the_same_stack_is_asked_of_the_history_that_the_provider_has_cached(run, server):
    words = "strategy=anthropic-clear+compact", "strategy.every=3", "strategy.target=0.1"
    assert run("anthropic-clear", *words)["anthropic-clear+compact"]["stop_reason"] == "done"
    asked = [body for body in server.requests if "Do not call a tool" in json.dumps(body["messages"][-1])]
    assert asked and all("context_management" in body for body in asked)


def test_two_of_them_in_one_stack_are_refused(run, server):
    said = run("anthropic-clear", "strategy=anthropic-clear+anthropic-compact", status=2)
    assert "only one of the provider's own" in said and server.requests == []


def test_clearing_loses_what_only_a_tool_said_and_the_cause_is_named(run):
    row = run("anthropic-clear", where="read")["anthropic-clear"]
    assert (row["stop_reason"], row["success"], row["cause"]) == ("done", "0", "evicted")


def test_a_server_that_does_not_clear_ends_the_episode_as_an_overflow(run, server):
    server.clears = False
    row = run("anthropic-clear")["anthropic-clear"]
    assert (row["stop_reason"], row["reductions"]) == ("overflow", "0")
    assert sum(counted.tokens > 2400 for counted in server.counted) == 1


def test_results_that_may_not_be_cleared_are_never_sent_past_the_window(run, server):
    assert run("anthropic-clear", "strategy.keep_results=9")["anthropic-clear"]["stop_reason"] == "overflow"
    assert max(counted.tokens for counted in server.counted) <= 2400 - 256


@pytest.mark.parametrize("arm", ["anthropic-compact", "openai-compact"])
@pytest.mark.parametrize("remembers", [True, False])
def test_compaction_keeps_what_a_tool_said_only_if_the_summary_does(run, server, arm, remembers):
    if not remembers:
        server.summarise = lambda text: "Some files were read."
    row = run(arm, "window=1700", where="read")[arm]
    assert (row["stop_reason"], row["success"]) == ("done", str(int(remembers)))
    assert len(server.compacted) >= 2
    last_sent = json.dumps(server.requests[-1])
    assert server.issued[-1].get("encrypted_content", server.issued[-1].get("signature")) in last_sent


def test_openai_is_asked_to_compact_the_very_prefix_that_it_has_cached(run, server):
    run("openai-compact", "window=1700")
    for place, request in enumerate(server.requests):
        if request in server.compacted:
            turn, compaction = server.requests[place - 1 : place + 1]
            shared = min(len(turn["input"]), len(compaction["input"]))
            assert turn["input"][:shared] == compaction["input"][:shared] and shared > 4
            assert turn["tools"] == compaction["tools"]
    assert len(server.compacted) >= 2


@pytest.mark.parametrize("arm", ["anthropic-compact", "openai-compact"])
def test_a_compaction_that_fails_is_paid_for_and_tried_again(run, server, arm):
    server.summarise = lambda text: None
    row = run(arm)[arm]
    assert row["stop_reason"] == "strategy_error" and len(server.compacted) == 3
    assert int(row["input_tokens"]) == sum(counted.tokens for counted in server.counted)


@pytest.mark.parametrize(
    ("arm", "model"),
    [
        ("anthropic-compact", "anthropic/claude-haiku-4-5"),
        ("anthropic-clear", LUNA),
        ("openai-compact", HAIKU),
        ("openai-compact", "openai/my-model"),
    ],
)
def test_a_model_that_lacks_the_feature_is_refused_before_any_call(run, server, arm, model):
    said = run(arm, f"model.name={model}", "model.reasoning_effort=null", status=2)
    assert f"cannot run with {model}: it needs an" in said and server.requests == []


def test_each_iteration_of_a_compaction_is_billed_with_its_own_cache_reads():
    iteration = {"type": "compaction", "input_tokens": 100, "output_tokens": 30}
    iteration |= {"cache_read_input_tokens": 2000, "cache_creation_input_tokens": 50}
    usage = {"input_tokens": 0, "output_tokens": 0, "iterations": [iteration, iteration]}
    block = {"type": "compaction", "content": "Notes.", "signature": "s"}
    body = {"id": "m", "type": "message", "role": "assistant", "model": "m", "stop_reason": "compaction"}
    with FakeServer() as server:
        server.script = [Raw(body | {"content": [block], "usage": usage})]
        view = View("", (Message("user", "Hello."),), provider_edit=ProviderEdit("compact"))
        reply = ApiModel(name=HAIKU, api_base=server.url).complete(view, 0)
    assert Usage() + reply.usage == Usage(input=4300, cache_read=4000, cache_write=100, output=60)


@pytest.mark.parametrize("name", [LUNA, "openai/responses/my-model"])
def test_openai_is_sent_its_item_in_a_thread_with_no_tools_or_reasoning(server, name):
    model = ApiModel(name=name, api_base=server.base("openai"), context_limit=8000)
    assert "openai-compact" in model.prepare().features
    older = Message("user", "Read it."), Message("assistant", "The code is 4711.")
    compacted = model.complete(View("Be brief.", older, provider_edit=ProviderEdit("compact")), 0).compacted
    reply = model.complete(View("Be brief.", (*compacted, Message("user", "What is the code?"))), 0)
    assert reply.message.content == "The code is 4711" and server.refusals == []
    assert {body["model"] for body in server.requests} == {name.rpartition("/")[2]}


def test_it_is_refused_where_the_requests_are_not_ours(cli, server):
    with pytest.raises(BadInput, match="built-in agent"):
        apply_strategy(AnthropicCompact(), history("messages", 1), 8000, model=HAIKU)
    status, _, said = cli("serve", "strategy=anthropic-clear", "window=8000", f"upstream={server.url}")
    assert status == 2 and "built-in agent" in said
