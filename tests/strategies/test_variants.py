"""The settings and stacks that the experiments are made of."""

import pytest
from scripted import Scripted, call, calls, filler, play, reader, say, task

from context_trials import Compact, Prune, Sliding, Subagent, Tool, schema
from context_trials.harness.config.build import build_request
from context_trials.harness.config.sweep import expand
from context_trials.harness.core.settings import fingerprint
from context_trials.strategies.history import History
from context_trials.strategies.notes import Notes
from context_trials.strategies.preload import Preload
from context_trials.strategies.symbols import Symbols
from context_trials.strategies.tool_loading import ToolLoading

SOURCES = {
    "app/main.py": "import os, app.plain as p\nfrom . import near\nfrom .deep.leaf import (\n    grow,\n)\n",
    "app/near.py": "def close(a,\n          b=(1, 2)) -> int:\n    return grow(a)  # grow it\n",
    "app/deep/leaf.py": "from app import far\nclass Leaf(Base):\n    async def grow(self):\n        pass\n",
    "app/plain.py": "Grow = 1\ndef flat(): return 'grow'\n# grow\nx = ['a', grow]\n",
    "app/far.py": "def distant():\n    pass\n",
    ".env": "SECRET=1\n",
    "notes.md": "grow\n",
}


def results(model):
    return [message.content for message in model.views[-1].messages if message.role == "tool"]


def reading(workspace):
    return "read"


def test_a_plus_stacks_strategies_and_a_setting_goes_to_the_layers_that_have_it():
    words = ["strategy=lazy-load+prune+compact", "strategy.trigger=0.6", "strategy.stack.prune.target=0.2"]
    (arm,) = build_request(expand(words)).studies[0].arms
    _, prune, compact = arm.stack
    assert (prune.trigger, prune.target, compact.trigger, compact.target) == (0.6, 0.2, 0.6, 0.5)
    assert arm.name == "lazy-load+prune+compact" and compact.wrapper.startswith("Notes from earlier")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("strategy=prune+nothing", "unknown strategy 'nothing'"),
        ("strategy=prune+", "unknown strategy ''"),
        ("strategy=prune+prune", "names a strategy twice"),
        ("strategy=rules+sliding strategy.fields=true", "none of these strategies has that setting"),
        ("strategy=prune strategy.errors=forget", "strategy.errors"),
        ("seed_per_arm=true", "share_prefix=false"),
        ("window_scale=0", "window_scale"),
        ("model=openai/gpt-4o tasks=repo probes=1 dry_run=true", "has any to ask"),
        ("tasks=repo tasks.hops=12", "must be under modules"),
    ],
)
def test_bad_settings_are_refused(cli, words, message):
    status, _, said = cli("run", *words.split())
    assert status == 2 and message in said


def test_a_prompt_is_in_the_hash_only_while_it_is_in_use():
    assert (
        fingerprint(Compact(fields_prompt="a")) == fingerprint(Compact()) != fingerprint(Compact(fields=True))
    )
    assert fingerprint(Compact(fields=True, fields_prompt="a")) != fingerprint(Compact(fields=True))


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ("clear", ["stub", "stub", "stub", "stub"]),
        ("keep", ["error", "error", "error", "stub"]),
        ("remove", ["stub"]),
        ("rewind", ["line", "stub", "stub"]),
    ],
)
def test_what_prune_leaves_of_two_failed_turns_and_one_that_half_failed(errors, expected):
    missing = {"path": "x" * 150}
    half = calls(("read_file", missing), ("read_file", {"path": "a"}))
    model = Scripted([call("read_file", **missing), call("read_file", **missing), half, say()])
    strategy = Prune(errors=errors, at_steps=True, target=0.01, upto="outputs", keep_turns=0)
    play(model, task("One.", "Two.", files={"a": filler(99)}), strategy, 5000)
    kinds = {"[Cleared:": "stub", "Error:": "error", "[A": "line"}
    firsts = (message.content.partition(" ")[0] for message in model.views[-1].messages)
    assert [kinds[word] for word in firsts if word in kinds] == expected


def test_duplicates_go_before_a_larger_output_and_the_newest_copy_stays():
    files = {"big": "b\n" + filler(400), "same": "s\n" + filler(200)}
    steps = task("Read big", *["Read same"] * 4, files=files)
    model, stub = Scripted(reader), Prune().output_stub.format(call="read_file `same`", chars=802)
    play(model, steps, Prune(duplicates_first=True, target=0.8, keep_turns=0), 1700)
    assert results(model) == [files["big"], stub, stub, stub, files["same"]]


def test_upto_stops_the_cascade_even_if_the_view_then_overflows():
    talk = task(*[filler(200)] * 8)
    assert play(Scripted([say()]), talk, Prune(upto="prose"), 1000).row["stop_reason"] == "overflow"
    assert play(Scripted([say()]), talk, Prune(), 1000, out="whole").row["stop_reason"] == "done"


def test_a_scheduled_summary_that_is_no_shorter_is_paid_for_once_and_not_used():
    model = Scripted([say()], [say(filler(60))])
    row = play(model, task("One.", "Two."), Compact(at_steps=True, target=0, wrapper="{text}"), 5000).row
    assert (row["stop_reason"], row["reductions"], row["model_calls"]) == ("done", "0", "3")


def test_notes_and_the_original_history_outlive_a_cut():
    find = call("search_history", pattern="door")
    script = [call("write_note", text="gate 77"), say(), find, find, call("read_notes"), say()]
    model = Scripted(script)
    stack = [Notes(), History(), Sliding(at_steps=True, target=0)]
    play(model, task("The door is 42.", "What was it?"), stack, 5000)
    assert model.views[-1].messages[0].content == "What was it?"
    assert results(model) == ["User: The door is 42.", "User: The door is 42.", "gate 77\n"]


def test_a_mask_follows_the_request_and_a_refused_tool_does_not_run():
    tools = tuple(Tool(f"get_{name}", f"Get the {name}.", reading) for name in ("tide_table", "wind", "tide"))
    model = Scripted([call("get_wind"), call("get_tide"), say(), call("get_wind"), say()])
    play(
        model,
        task("Get the tide.", "And the wind?", catalogue=tools),
        ToolLoading(schemas="masked", at_a_time=1),
    )
    assert results(model) == ["Error: get_wind cannot be called now. These can: get_tide", "read", "read"]


def test_a_tool_joins_the_prefix_once_and_signed_thinking_does_not_outlive_that():
    add = calls(("add_tool", {"name": "tide"}), thinking={"thinking_blocks": ["signed"]})
    model = Scripted([add, add, call("add_tool", name="nothing"), say()])
    catalogue = (Tool("tide", "The tide.", reading, schema()),)
    play(model, task("Go.", catalogue=catalogue), ToolLoading(schemas="prefix"))
    assert [tool.name for tool in model.views[-1].tools] == ["read_file", "add_tool", "tide"]
    assert [bool(m.thinking) for m in model.views[-1].messages if m.calls] == [False, True, False]
    assert "no tool 'nothing'" in results(model)[-1]


def test_named_files_come_whole_and_their_direct_imports_as_signatures():
    model = Scripted([say()])
    play(model, task("Fix app/main.py, e.g. with gone.py.", files=SOURCES), Preload(files="named"))
    assert model.views[0].system.split("\n\nDocument ")[1:] == [
        f"app/main.py:\n{SOURCES['app/main.py']}",
        "app/plain.py (signatures only):\ndef flat(): ...",
        "app/near.py (signatures only):\ndef close(a,\n          b=(1, 2)) -> int: ...",
        "app/deep/leaf.py (signatures only):\nclass Leaf(Base): ...\n    async def grow(self): ...",
    ]


def test_the_whole_repository_leaves_out_hidden_files_and_overflows_when_too_large():
    model = Scripted([say()])
    play(model, task("Go.", files=SOURCES), Preload())
    assert {name for name, text in SOURCES.items() if f"{name}:\n{text}" not in model.views[0].system} == {
        ".env"
    }
    large = task("Go.", files={f"f{number}": filler(300) for number in range(50)})
    assert play(model, large, Preload(), 1000, out="large").row["stop_reason"] == "overflow"


def test_symbol_search_passes_over_comments_strings_prose_and_another_letter_case():
    asks = [("find_definition", "Leaf.grow"), ("find_references", "grow"), ("find_references", "a|b")]
    model = Scripted([calls(*((name, {"symbol": symbol}) for name, symbol in asks)), say()])
    play(model, task("Go.", files=SOURCES, tools=("read_file", "search")), Symbols())
    places = [[line.partition(": ")[0] for line in text.splitlines()] for text in results(model)]
    assert places == [["app/deep/leaf.py:3"], ["app/main.py:4", "app/near.py:3", "app/plain.py:4"], ["Error"]]
    assert "search" not in [tool.name for tool in model.views[0].tools]


def delegating(strategy, report, lead_call):
    def turns(view):
        if not any(tool.name.startswith("delegate") for tool in view.tools):
            return say(report)
        return lead_call if view.messages[-1].content == "Go." else say()

    model = Scripted(turns)
    play(model, task("The door is 42.", "Go.", files={"a.txt": "one\ntwo\nthree\n"}), strategy)
    return model


@pytest.mark.parametrize("trace", [False, True])
def test_a_child_sees_the_leads_history_only_when_told_to(trace):
    (request,) = delegating(Subagent(trace=trace), "Done.", call("delegate", task="Look.")).views[2].messages
    assert ("door is 42" in request.content) == trace and request.content.count("Look.") == 1


@pytest.mark.parametrize(
    ("report", "result"),
    [
        ("It is at a.txt:2-3, a.txt:1 and gone.txt:4.", "a.txt:2-3\ntwo\nthree\n\na.txt:1-1\none\n"),
        ("It is two.", "Error: the helper cited no lines of a file."),
    ],
)
def test_only_cited_lines_come_back_from_a_child_that_returns_ranges(report, result):
    assert results(delegating(Subagent(ranges=True), report, call("delegate", task="Look."))) == [result]


def test_each_part_has_a_child_that_sees_no_other():
    model = delegating(Subagent(split=True), "Done.", call("delegate_parts", tasks=["A.", "B."]))
    assert [[m.content for m in view.messages] for view in model.views[2:4]] == [["A."], ["B."]]
    assert results(model) == ["Helper 1: Done.\nHelper 2: Done."]


def test_a_lead_that_may_delegate_keeps_its_tools():
    model = delegating(Subagent(optional=True), "", call("read_file", path="a.txt"))
    assert [tool.name for tool in model.views[0].tools] == ["read_file", "delegate"]
    assert results(model) == ["one\ntwo\nthree\n"]
