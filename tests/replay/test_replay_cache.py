"""What a log shows of its cache, in every arm."""

import pytest
from agent_logs import FULL, Transcript, chat, one, save, session

from context_trials import Sliding
from context_trials.harness.replay.run import replay

ARMS = {**FULL, "sliding": Sliding()}


def costs(log, **options):
    return replay(save(log, "log.jsonl"), ARMS, window=21_000, max_output_tokens=1000, **options).table


def test_the_start_is_as_warm_for_every_arm():
    cold, warm = costs(session("a", 12)), costs(session("a", 12, {0: 4000}))
    saved = (cold["cost_usd"] - warm["cost_usd"]).tolist()
    assert saved == pytest.approx([4000 * (3.75 - 0.3) / 1e6] * 2)


def test_a_miss_costs_each_arm_what_that_arm_could_have_read():
    hit, missed = costs(session("a", 12)), costs(session("a", 12, {10: 0}))
    sent = replay("log.jsonl", ARMS, window=21_000, max_output_tokens=1000).turns.query("turn == 10")
    assert sent["input_tokens"].nunique() == 2
    assert (hit["cache_read_tokens"] - missed["cache_read_tokens"]).tolist() == sent["input_tokens"].tolist()


def test_a_hit_after_a_pause_and_a_change_of_folder_is_a_hit():
    usage = {"cache_read_input_tokens": 2000, "cache_creation_input_tokens": 995}
    log = Transcript().user(version="2.0.9").reply(2000)
    log.user("More.", 7200, version="2.0.9", cwd="/other").reply(3000, usage=usage)
    result = replay(save(log, "log.jsonl"), FULL)
    assert result.table.cache_read_tokens[0] == 2000 and result.breaks.empty


def test_each_write_is_priced_at_its_own_lifetime():
    log = session("a", 20)
    log[1]["message"]["usage"]["cache_creation"] = {"ephemeral_1h_input_tokens": 5000}
    row, _ = one(log, "log.jsonl")
    read = sum(5000 + 2000 * turn for turn in range(19))
    by_hand = (5000 * 6 + 19 * 2000 * 3.75 + read * 0.3 + 2000 * 15) / 1e6
    assert (row.cost_usd, row.recorded_usd) == pytest.approx((by_hand, by_hand))


def test_another_model_or_rule_does_not_get_the_log_s_misses():
    log = session("a", 4, {2: 0})
    assert costs(log).cache_read_tokens[0] == 5000 + 9000
    for options in ({"price_as": "claude-sonnet-4-6"}, {"prices": {"cache": "breakpoints"}}):
        assert costs(log, **options).cache_read_tokens[0] == 5000 + 7000 + 9000


def test_the_held_out_error_shows_a_miss_that_the_first_half_did_not_foretell():
    (about,) = replay(save(session("a", 8, {6: 0}), "log.jsonl"), FULL).logs.itertuples()
    assert about.full_usd == pytest.approx(about.recorded_usd)
    gap = about.held_out_recorded_usd - about.held_out_simulated_usd
    assert gap == pytest.approx(15_000 * (3.75 - 0.3) / 1e6)


def test_a_log_s_own_price_level_holds_for_every_arm():
    log = chat(3, model="gpt-4o")
    for message in log["messages"][2::2]:
        usd = (message["usage"]["prompt_tokens"] * 2.5 + 1000) / 2e6  # half the list price
        message["usage"] |= {"prompt_tokens_details": {"cached_tokens": 0}, "cost": usd}
    row, notes = one(log)
    assert row.cost_usd == pytest.approx(row.recorded_usd) and "scaled: 0.50" in notes


def test_the_recorded_cost_is_divided_as_worked_by_hand():
    log = session("a", 3, {2: 0})
    log[4]["timestamp"] = "2026-03-01T13:00:00+00:00"
    result = replay(save(log, "log.jsonl"), FULL)
    spent = result.spending.set_index("part")["recorded_usd"]
    assert spent.sum() == pytest.approx(result.table.recorded_usd[0])
    assert spent["cache miss: a long pause"] == pytest.approx(7000 * (3.75 - 0.3) / 1e6)
    opening = spent["fixed prompt"] + spent["requests and reminders"]
    assert opening == pytest.approx(5000 * (3.75 + 2 * 0.3) / 1e6)
    assert spent["output of Read"] + spent["replies"] == pytest.approx((4000 * 3.75 + 600 + 4500) / 1e6)
