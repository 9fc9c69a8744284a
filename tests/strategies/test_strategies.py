"""What each strategy does, beyond the contract that they share."""

import json
import re

import pytest
from scripted import Scripted, asks_for_text, call, calls, filler, play, reader, say, task

from context_trials import Compact, Handoff, LazyLoad, Prune, Sliding, Step, Subagent, Tool, ToolCall, schema
from context_trials.harness.core.model import Counter, Reply
from context_trials.harness.core.pricing import Prices, Rates

WRITERS = pytest.mark.parametrize("kind", [Compact, Handoff])
READS = task(*["Read a"] * 6, files={"a": "first\n" + filler(250)})


def lead_views(model):
    return [view for view in model.views if not asks_for_text(view)]


def writer_views(model):
    return [view for view in model.views if asks_for_text(view)]


def texts(view):
    return [message.text for message in view.messages]


def stub(path, chars):
    return f"[Cleared: {chars} characters from read_file `{path}`. Call it again if you need them.]"


def test_sliding_cuts_in_batches_so_the_prefix_is_stable_between_cuts():
    model = Scripted(reader)
    steps = [f"Read a {n}" for n in range(30)]
    played = play(model, task(*steps, files={"a": filler(80)}), Sliding(), 1500)
    pairs = zip(model.views, model.views[1:], strict=False)
    breaks = sum(new.messages[: len(old.messages)] != old.messages for old, new in pairs)
    acts = played.trace().acts
    assert 3 <= breaks == len(acts) <= 7
    assert all(act.before > 0.85 * 1400 and act.after <= 0.5 * 1400 for act in acts)


def test_prune_clears_the_largest_old_output_first_and_stops_at_the_target():
    files = {"s": "s\n" + filler(60), "l": "l\n" + filler(900), "m": "m\n" + filler(250)}
    model = Scripted(reader)
    play(model, task("Read s", "Read l", "Read m", files=files), Prune(), 1600)
    results = [m.content for m in model.views[-1].messages if m.role == "tool"]
    assert results == [files["s"], stub("l", "3,602"), files["m"]]
    assert len(model.views[-1].messages) == 11 and not writer_views(model)


def test_prune_goes_from_outputs_to_arguments_to_prose_and_only_then_drops_turns():
    def after(window):
        write = calls(("write_file", {"path": "n", "content": filler(300, "arg")}))
        model = Scripted([call("read_file", path="a"), write, say(filler(300, "say")), say()])
        steps = task("One.", filler(30), files={"a": filler(300, "out")}, tools=("read_file", "write_file"))
        trigger = 0.5 if window else 0.45  # a target below the fixed prompt raises the trigger
        prune = Prune(keep_turns=0, trigger=trigger, target=window / 2100)
        play(model, steps, prune, 2200, out=f"run{window}")
        seen = " ".join(texts(model.views[-1]))
        return [
            word for word in ("out out", "arg arg", "say say", '"path": "n"', "`n`", "One.") if word in seen
        ]

    assert after(1000) == ["arg arg", "say say", '"path": "n"', "One."]
    assert after(700) == ["say say", "`n`", "One."]
    assert after(400) == ["`n`", "One."]
    assert after(0) == []


def test_prune_spares_recent_turns_and_its_stubs_never_change():
    model = Scripted([*[call("read_file", path="a")] * 25, say()])
    play(model, task("Go.", files={"a": filler(200)}), Prune(keep_turns=2), 2500)
    stubs = {m.content for view in model.views for m in view.messages if m.role == "tool"} - {filler(200)}
    assert stubs == {stub("a", "800")}
    assert all(view.messages[i].content == filler(200) for view in model.views[2:] for i in (-1, -3))


def test_each_summary_sees_the_one_before_and_not_what_comes_next():
    notes = iter(range(100))
    model = Scripted(reader, lambda view: say(f"summary-{next(notes)}"))
    play(model, task(*(f"Read a for-{n}" for n in range(12)), files={"a": filler(250)}), Compact(), 1400)
    first, second, *_ = ("\n".join(texts(view)) for view in writer_views(model))
    assert "summary-0" in second and "for-0" in first and "for-0" not in second
    place = model.views.index(writer_views(model)[0])
    current = next(m for m in reversed(model.views[place + 1].messages) if m.role == "user")
    assert current.content not in first


@WRITERS
def test_the_request_survives_three_summaries_that_omit_it(kind):
    model = Scripted([*[call("read_file", path="a")] * 14, say()], [say("Nothing to note.")])
    request = "Find the  ÉXACT wording,\nplease."
    played = play(model, task(request, files={"a": filler(300)}), kind(), 1400)
    assert int(played.row["reductions"]) >= 3
    assert all(request in texts(view) for view in lead_views(model))


@WRITERS
@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        (say(""), "empty"),
        (say(" \n"), "empty"),
        (say("", thinking={"reasoning_content": "Hm."}), "empty"),
        (call("read_file", path="a"), "a tool call"),
        (Reply(say("Half a"), cut_off=True), "cut off"),
        (say(filler(2000)), "no shorter"),
    ],
)
def test_an_unusable_summary_is_retried_charged_and_then_a_strategy_error(kind, reply, fault):
    model = Scripted(reader, [reply])
    row = play(model, READS, kind(keep_cut_off=False), 1400).row
    assert row["stop_reason"] == "strategy_error" and fault in row["detail"]
    paid = 4 if fault == "a tool call" else 3  # one in place, and then three that quote the history
    assert len(writer_views(model)) == paid == int(row["model_calls"]) - int(row["turns"])
    assert int(row["input_tokens"]) == sum(map(Counter(model), model.views))


@WRITERS
def test_a_cut_off_summary_is_kept_and_the_record_says_so(kind):
    played = play(Scripted(reader, [Reply(say("Half a"), cut_off=True)]), READS, kind(), 1400)
    assert played.row["stop_reason"] == "done"
    assert "cut off by the output limit, and was kept" in played.trace().notes[0].text


@WRITERS
def test_the_summary_request_fits_when_one_result_carries_history_past_the_window(kind):
    files = {"a": filler(300), "huge": filler(2500, "big") + "needle"}
    script = [step for path in ("a", "a", "huge") for step in (call("read_file", path=path), say())]
    model = Scripted(script, [say("Noted.")])
    played = play(model, task("Read a", "Read a", "Read huge", files=files), kind(), 1400)
    assert played.row["stop_reason"] == "done"
    assert all(Counter(model)(view) <= 1300 for view in model.views)
    assert any("needle" in view.messages[0].content for view in writer_views(model))
    assert any("pieces" in note.text for note in played.trace().notes)


def test_a_cheaper_model_may_write_and_is_priced_at_its_own_rates():
    lead = Scripted(reader, prices=Prices(Rates(10, 0, 10, 10)))
    cheap = Scripted([say("Noted.")], prices=Prices(Rates(1, 0, 1, 1)), name="cheap")
    row = play(lead, READS, Compact(model="cheap"), 1400, helpers={"cheap": cheap}).row
    tokens = [sum(map(Counter(model), model.views)) for model in (lead, cheap)]
    assert cheap.views and not writer_views(lead)
    assert float(row["cost_usd"]) == pytest.approx((10 * tokens[0] + tokens[1]) / 1e6)


def test_at_a_step_boundary_the_brief_is_written_for_the_next_request_and_nothing_else_carries_over():
    model = Scripted(reader, [say("BRIEF")])
    play(model, task("Read a", "Read a", "The next thing.", files={"a": filler(430)}), Handoff(), 1400)
    (request,) = writer_views(model)
    assert "<goal>\nThe next thing.\n</goal>" in request.messages[-1].content
    for field in (
        "Constraints",
        "Changed files",
        "Blocker",
        "Rejected options",
        "Relevant files",
        "Next step",
    ):
        assert f"\n{field}:" in request.messages[-1].content
    assert texts(model.views[-1]) == ["Brief from the previous thread:\nBRIEF", "The next thing."]


def test_inside_a_step_the_model_states_the_goal_before_the_brief():
    model = Scripted([*[call("read_file", path="a")] * 3, say()], [say("GOAL"), say("BRIEF")])
    play(model, task("Go.", files={"a": filler(350)}), Handoff(), 1400)
    goal, brief = (view.messages[-1].content for view in writer_views(model)[:2])
    assert "state the next goal" in goal and "<goal>\nGOAL\n</goal>" in brief


def test_the_end_of_one_100_kb_line_can_be_paged_to_and_searched():
    line = "x" * 50_000 + "middle" + "y" * 50_000 + "the answer is 4711"
    pages = [{"offset": len(line) - 300}, {"offset": -18}, {"pattern": "middle"}, {}]
    model = Scripted(
        [call("read_file", path="a"), *(call("fetch", handle="out1", **p) for p in pages), say()]
    )
    caps = {"max_result_chars": 200_000, "max_turn_chars": 200_000}
    played = play(model, task("Go.", files={"a": line}), LazyLoad(), 4000, **caps)
    stub, page, tail, match, first = (m.content for m in model.views[-1].messages if m.role == "tool")
    assert "out1" in stub and "middle" not in stub
    assert (page, tail) == (line[-300:], "the answer is 4711")
    assert "xmiddley" in match and len(match) < 400
    assert re.fullmatch(r"x{1000,}\n\[more from offset \d+ of 100024\]", first)
    assert played.row["reductions"] == "1"  # the full page was not offloaded again


def test_handles_are_our_own_and_provider_ids_go_back_unchanged():
    long = "id/" + "z" * 1500
    read = say("", calls=(ToolCall(long, "read_file", '{"path": "a"}'),))
    model = Scripted([read, read, say()])
    play(model, task("Go.", files={"a": filler(900)}), LazyLoad(), 3000)
    results = [m for m in model.views[-1].messages if m.role == "tool"]
    assert [m.call_id for m in results] == [long, long]
    assert [re.search(r"handle (\S+)\.", m.content)[1] for m in results] == ["out1", "out2"]


def test_documents_and_catalogue_tools_load_on_request_and_the_prefix_never_changes():
    tool = Tool("gauge", "Read a gauge. Slow.", lambda workspace, unit: f"7 {unit}", schema(unit="string"))
    script = [
        call("fetch", handle="policy"),
        call("load_tool", name="gauge"),
        call("call_tool", name="gauge", arguments={"unit": "bar"}),
        say(),
    ]
    model = Scripted(script)
    play(model, task("Go.", catalogue=(tool,), documents={"policy": "Travel\nLimit 90."}), LazyLoad(), 4000)
    first, last = model.views[0], model.views[-1]
    assert "policy: Travel" in first.system and "gauge: Read a gauge" in first.system
    assert "Limit" not in first.system and "gauge" not in [spec.name for spec in first.tools]
    assert (first.system, first.tools) == (last.system, last.tools)
    document, loaded, result = (m.content for m in last.messages if m.role == "tool")
    assert (document, json.loads(loaded), result) == ("Travel\nLimit 90.", tool.spec.schema, "7 bar")


def with_child(child):
    def reply(view):
        if [tool.name for tool in view.tools] != ["delegate"]:
            return child.pop(0)
        return (
            say(view.messages[-1].content)
            if view.messages[-1].role == "tool"
            else call("delegate", task="Look.")
        )

    return Scripted(reply)


def test_a_child_starts_fresh_with_the_rules_and_its_calls_are_in_the_ledger():
    model = with_child([call("read_file", path="a"), call("read_file", path="b"), say("Found 42")])
    job = task(
        Step("Secret request.", expect=("42",)), files={"a": filler(300), "b": "42"}, rules=("Be brief.",)
    )
    row = play(model, job, Subagent(), 2000).row
    assert texts(model.views[1]) == ["Look."] and "Be brief." in model.views[1].system
    measures = [row[key] for key in ("success", "turns", "model_calls", "tool_calls", "reductions")]
    assert measures == ["1", "2", "5", "3", "1"]
    sizes = list(map(Counter(model), model.views))
    assert (int(row["input_tokens"]), int(row["peak_tokens"])) == (sum(sizes), sizes[3])


def test_a_childs_overflow_returns_as_a_tool_result():
    model = with_child([call("read_file", path="a")])
    row = play(model, task("Go.", files={"a": filler(3000)}), Subagent(), 2000).row
    result = model.views[-1].messages[-1]
    assert row["stop_reason"] == "done" and result.error and "ran out of context" in result.content


def test_a_child_cannot_delegate():
    model = with_child([call("delegate", task="Deeper."), say("Gave up")])
    played = play(model, task("Go."), Subagent(), 2000)
    assert "no tool 'delegate'" in model.views[2].messages[-1].content
    assert len(played.trace().transcripts) == 2


def test_children_count_against_the_turn_limit():
    model = with_child([call("read_file", path="a")] * 50)
    row = play(model, task("Go.", files={"a": "x"}), Subagent(), 5000, max_turns=6).row
    assert (row["stop_reason"], row["model_calls"]) == ("limit", "6")
