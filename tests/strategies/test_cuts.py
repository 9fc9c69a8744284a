"""What every cut owes the agent: room until the next one, stubs that say what went, and what is pinned."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest
from scripted import Scripted, asks_for_text, call, calls, filler, play, reader, say, task

from context_trials import Compact, Handoff, Prune, Sliding, ToolCall
from context_trials.harness.context.context import AgentContext
from context_trials.harness.context.meter import Meter, Models
from context_trials.harness.core.strategy import Setup
from context_trials.harness.core.tool import Result
from context_trials.harness.store.journal import Journal
from context_trials.strategies.langchain_middleware import LangChainClear, LangChainSummary
from context_trials.strategies.strands_managers import StrandsSliding, StrandsSummary

EACH = pytest.mark.parametrize("kind", [Sliding, Prune, Compact, Handoff])
TURNS = 60


def writes_all_that_is_asked(view):
    words = view.messages[-1].content.partition("at most ")[2].partition(" words")[0]
    return say(filler(int(int(words or 12) / 0.6) - 5, "sum"))


def work(strategy, fixed, result, reserved, where="system"):
    """Reads in one step, at a window of 32,000. Gives the turns that broke the cache, and the episode."""
    turns = [*[call("read_file", path="a")] * TURNS, say()]
    model = Scripted(turns, writes_all_that_is_asked, reserved=reserved)
    prompts = {"system": "Be careful.", "request": "Go."} | {where: filler(fixed, "fix")}
    job = task(prompts["request"], files={"a": filler(result)})
    row = play(model, job, strategy, 32_000, system_prompt=prompts["system"], max_turns=200).row
    assert row["stop_reason"] == "done"
    return cache_breaks(model), row


def cache_breaks(model):
    views = [view for view in model.views if not asks_for_text(view)]
    return sum(new.messages[: len(old.messages)] != old.messages for old, new in pairwise(views))


@EACH
@pytest.mark.parametrize("reserved", [1000, 8000])
@pytest.mark.parametrize("where", ["system", "request"])
def test_with_half_the_window_fixed_at_most_one_turn_in_four_breaks_the_cache(kind, reserved, where):
    breaks, row = work(kind(), 16_000, 960, reserved, where)
    assert 3 <= breaks <= TURNS / 4 and "no room" not in row["warnings"]


@EACH
def test_a_fixed_prompt_of_19_700_tokens_and_results_of_2_200_are_cut_in_batches(kind):
    breaks, row = work(kind(), 19_700, 2200, reserved=1000)
    assert breaks <= TURNS / 3 and "no room" not in row["warnings"]


@EACH
def test_a_window_with_no_room_is_named_once_with_the_remedy(kind):
    _, row = work(kind(), 19_700, 2200, reserved=8000)
    assert row["warnings"].count("no room to work") == 1 and "window=48000" in row["warnings"]


def test_handoff_does_not_start_afresh_at_every_request_beside_a_large_fixed_prompt():
    model = Scripted(reader, [say("Brief.")], reserved=1000)
    job = task(*["Read a"] * 20, files={"a": filler(960)})
    play(model, job, Handoff(), 32_000, system_prompt=filler(21_000))
    assert 2 <= cache_breaks(model) <= 4


def test_after_twelve_writes_no_call_holds_a_stub_and_each_write_is_still_told():
    content = filler(300, "new")
    signed = {"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "s"}]}
    writes = [
        calls(("write_file", {"path": f"f{n}.py", "content": content}), thinking=signed) for n in range(12)
    ]
    model = Scripted([*writes, say()])
    assert play(model, task("Go.", tools=("write_file",)), Prune(), 2100).row["stop_reason"] == "done"
    for view in model.views:
        assert view.fault() is None
        made = [made for message in view.messages for made in message.calls]
        assert all(json.loads(one.arguments)["content"] == content for one in made)
    told = [message for message in model.views[-1].messages[1:] if message.role != "tool"]
    assert [f"f{n}.py" in message.text for n, message in enumerate(told)] == [True] * 12
    assert told[0].role == "user" and not told[0].has_thinking
    assert (
        told[0].text == "[Cleared: your call of write_file `f0.py`, with 1,262 characters of input. It ran.]"
    )


def context(strategy, window=3000):
    model = Scripted([say("Noted.")])
    meter = Meter(Models({None: model}, {None: model.info}), Journal())
    return AgentContext(meter, [strategy], Setup("Be careful."), window, None)


def add_turn(ctx, *results, error=False):
    ctx.add_reply(calls(*(("read_file", {"path": "a"}) for _ in results)))
    for number, text in enumerate(results):
        ctx.add_result(f"c{number}", Result(text, error))


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ('{"offset": 3, "path": "src/a.py"}', "run `src/a.py`"),
        ('{"command": ["sh", "-c", "ls\\npwd"]}', "run `sh -c ls pwd`"),
        (json.dumps({"command": "x" * 150}), f"run `{'x' * 80}…`"),
        ("no JSON", "run `no JSON`"),
        ("{}", "run"),
    ],
)
def test_a_stub_names_the_tool_its_short_argument_and_the_size_and_never_changes(arguments, told):
    ctx = context(Prune(every=1, target=0, keep_turns=0, upto="outputs"))
    ctx.add_request("Go.")
    ctx.add_reply(say("", calls=(ToolCall("c0", "run", arguments),)))
    ctx.add_result("c0", Result(filler(300)))
    for _ in range(3):
        add_turn(ctx, filler(300))
        stub = ctx.next_view().messages[2].content
        assert stub == f"[Cleared: 1,200 characters from {told}. Call it again if you need them.]"


@pytest.mark.parametrize(
    "strategy",
    [
        *(kind() for kind in (Sliding, Prune, Compact, Handoff, LangChainClear, StrandsSliding)),
        *(Prune(errors=errors, target=0) for errors in ("remove", "rewind")),
        LangChainSummary(keep_messages=2),
        StrandsSummary(keep_messages=2),
    ],
    ids=lambda strategy: type(strategy).__name__,
)
def test_a_strategy_leaves_what_is_pinned_word_for_word_and_in_order(strategy):
    ctx = context(strategy)
    ctx.add_request("First.")
    add_turn(ctx, filler(200), filler(200, "skl"), error=True)
    ctx.add_reminder("A standing instruction.")
    for _ in range(6):
        add_turn(ctx, filler(400))
    ctx.add_reply(say())
    ctx.add_request("Second.")
    ctx.add_reminder("Plan mode is on.")
    add_turn(ctx, filler(100))
    kept = ("skl", "A standing", "Second", "Plan mode")
    pinned = [message for message in ctx.transcript if message.content.startswith(kept)]
    view = replace(ctx.view, pinned=frozenset(message.source for message in pinned))
    cut = strategy.reduce(view, ctx)
    assert cut.fault() is None and ctx.count(cut) < ctx.count(view)
    assert [message for message in cut.messages if message.source in view.pinned] == pinned
    sources = [message.source for message in cut.messages if message.source is not None]
    assert sources == sorted(sources)
    if isinstance(strategy, Prune) and strategy.target == 0:
        assert [message.content[:9] for message in cut.messages if message.source == 2] == ["[Cleared:"]


@pytest.mark.parametrize("tokens", range(100, 1500, 50))
def test_an_old_request_stays_or_goes_with_its_reminder_and_outlasts_its_turns(tokens):
    ctx = context(Sliding())
    ctx.add_request("First.")
    ctx.add_reminder(f"Plan mode. {filler(100)}")
    for _ in range(3):
        add_turn(ctx, filler(200))
        ctx.add_reminder(f"A nudge. {filler(60)}")
    ctx.add_reply(say("Done."))
    ctx.add_request("Second.")
    left = {message.source for message in Sliding(target=tokens / 2900).reduce(ctx.view, ctx).messages}
    assert (0 in left) == (1 in left) == (len(left) > 1)


def test_handoff_writes_for_the_request_and_not_for_a_reminder_that_follows_it():
    ctx = context(Handoff(), 1500)
    ctx.add_request("First.")
    add_turn(ctx, filler(1100))
    ctx.add_reply(say())
    ctx.add_request("Second.")
    ctx.add_reminder("Plan mode is on.")
    Handoff().reduce(ctx.view, ctx)
    (asked,) = ctx._meter.models.live[None].views
    assert "<goal>\nSecond.\n</goal>" in asked.messages[-1].content


def test_removing_a_failed_call_keeps_the_signature_that_gemini_put_on_it():
    ctx = context(Prune())
    ctx.add_request("Go.")
    signature = {"extra_content": {"google": {"thought_signature": "s"}}}
    ctx.add_reply(say("", calls=(ToolCall("c0", "run", "{}", signature), ToolCall("c1", "run", "{}"))))
    ctx.add_result("c0", Result("No.", error=True))
    ctx.add_result("c1", Result("Yes."))
    add_turn(ctx, "Last.")
    cut = Prune(errors="remove", keep_turns=1).reduce(ctx.view, ctx)
    assert cut.messages[1].calls == (ToolCall("c1", "run", "{}", signature),)
