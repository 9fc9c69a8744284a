"""Summaries that are asked for in the live thread: what is sent, what it costs, and when it is quoted."""

import pytest
from agent_logs import SONNET, chat, one
from cached import Cached
from scripted import call, play, say, task

from context_trials import Compact, Handoff, Message
from context_trials.harness.core.errors import Rejected
from context_trials.harness.core.messages import shared_prefix
from context_trials.harness.core.pricing import Prices, Rates

RULES = {
    "breakpoints": Prices(Rates(3, 15, 0.3, 3.75), "breakpoints"),
    "implicit": Prices(Rates(3, 15, 0.3, 3.75), "implicit"),
    "automatic": Prices(Rates(3, 15, 0.3, 3), "automatic", cache_step=128),
}
READS = task("Go.", files={"a": "text"})


class RoundNumbers(Cached):
    """The first prompt is 2,000 tokens, each turn adds 1,000, and an instruction or a summary is 100."""

    def count(self, part):
        if isinstance(part, Message):
            if "<history>" in part.content:
                return 100 + 1000 * part.content.count("Tool result")
            return {"system": 1400, "tool": 900}.get(part.role, 100)
        return 0 if isinstance(part, str) else 500

    def overhead(self, tools):
        return 0


def four_reads(strategy, writer=None, rule="breakpoints", window=6600, **options):
    turns = [*[call("read_file", path="a")] * 4, say("Done.")]
    model = RoundNumbers(turns, writer or [say("Notes.")], prices=RULES[rule])
    return model, play(model, READS, strategy, window, **options)


# The turns are 2,000, 3,000, 4,000 and 5,000 tokens. The summary's request is 6,100, and the last turn 3,100.
# Of those 23,200, what is not read is written. The dollars are for reads, writes and 600 tokens of output.
BY_HAND = pytest.mark.parametrize(
    ("rule", "read", "dollars"),
    [
        ("breakpoints", 2000 + 3000 + 4000 + 5000 + 1900, 0.00477 + 0.027375 + 0.009),
        ("implicit", 2000 + 3000 + 4000 + 5000 + 1900, 0.00477 + 0.027375 + 0.009),
        ("automatic", 1920 + 2944 + 3968 + 4992 + 1792, 0.0046848 + 0.022752 + 0.009),
    ],
)


@BY_HAND
def test_the_history_is_read_from_the_cache_at_the_cost_worked_by_hand(rule, read, dollars):
    model, played = four_reads(Compact(), rule=rule)
    assert [c.usage.input for c in played.trace().calls] == [2000, 3000, 4000, 5000, 6100, 3100]
    assert shared_prefix(model.views[3].parts, model.views[4].parts) == len(model.views[3].parts)
    (episode,) = played.folder.records()
    assert episode["priced_read_tokens"] == read
    assert episode["cost_usd"] == pytest.approx(dollars)


@BY_HAND
def test_replay_prices_it_the_same_way(rule, read, dollars):
    # GPT-4.1 has the automatic rule, with hits in steps of 128 tokens.
    model = {"breakpoints": SONNET, "implicit": "gpt-6-luna", "automatic": "gpt-4.1"}[rule]
    options = {"prices": vars(RULES[rule].rates), "max_output_tokens": 500, "summary_tokens": 90}
    row, _ = one(chat(5, model=model), strategies={"compact": Compact()}, window=7000, **options)
    # What a log does not show of its system prompt and tools is read again after the cut.
    assert read <= row.cache_read_tokens <= read + 128
    assert row.input_tokens == pytest.approx(14_000 + 6100 + 3100, abs=60)
    assert row.cost_usd == pytest.approx(dollars, rel=0.02)


def test_quoting_costs_more_with_a_cache_and_less_without_one():
    def cost(in_place, prices):
        turns = [*[call("read_file", path="a")] * 4, say("Done.")]
        model = RoundNumbers(turns, [say("Notes.")], prices=prices)
        out = f"{in_place}-{prices.cache}"
        return float(play(model, READS, Compact(in_place=in_place), 6600, out).row["cost_usd"])

    uncached = Prices(Rates(3, 15, 3, 3))
    assert cost(True, RULES["breakpoints"]) < cost(False, RULES["breakpoints"])
    assert cost(True, uncached) > cost(False, uncached)


def test_handoff_asks_for_the_goal_and_the_brief_in_the_thread():
    model, played = four_reads(Handoff())
    assert [c.purpose for c in played.trace().calls[4:6]] == ["goal", "brief"]
    last_turn = model.views[3].parts
    assert [shared_prefix(last_turn, view.parts) for view in model.views[4:6]] == [len(last_turn)] * 2


def test_the_newest_turn_is_left_out_of_a_request_that_would_not_fit_with_it():
    _, played = four_reads(Compact(), window=6100)
    assert played.trace().calls[4].usage.input == 5100 and not played.trace().notes


@pytest.mark.parametrize(
    ("strategy", "writer", "window", "why"),
    [
        (Compact(prompt="Shorten {history}"), None, 6600, "its prompt holds {history}"),
        (Compact(model="cheap"), None, 6600, "a helper model writes it"),
        (Handoff(), None, 6100, "the request would not fit the window"),
        (Compact(), [call("read_file", path="a"), say("Notes.")], 6600, "the model called a tool"),
        (Compact(), [Rejected("no"), say("Notes.")], 6600, "the provider rejected its request: no"),
    ],
)
def test_the_history_is_quoted_on_record(strategy, writer, window, why):
    helpers = {"cheap": RoundNumbers([say("Notes.")], name="cheap")}
    _, played = four_reads(strategy, writer, window=window, helpers=helpers)
    trace = played.trace()
    assert trace.notes[0].text.endswith(f"the history was quoted: {why}")
    quoted = trace.view(list(trace.prompts())[-2][1])
    assert not quoted.tools and "Tool result: text" in quoted.messages[0].content
    assert (played.row["stop_reason"], played.row["reductions"]) == ("done", "1")
