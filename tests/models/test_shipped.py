"""What we read from litellm's files must agree with what litellm itself says."""

import subprocess
import sys

from context_trials.harness.models import provider, shipped
from context_trials.harness.models.client import litellm


def test_the_table_is_litellms_with_its_aliases():
    ours, theirs = shipped._with_aliases_filled_in(), litellm().model_cost
    assert ours["claude-opus-latest"]["input_cost_per_token"] > 0
    differing = [key for key in ours if ours[key] != dict(theirs[key])]
    # litellm writes a scheduled price into its row, some time after it is imported.
    assert [key for key in differing if "scheduled_pricing" not in ours[key]] == []
    assert all(provider._listed_tiers(ours[key]) == provider._listed_tiers(theirs[key]) for key in differing)


def test_a_scheduled_price_holds_from_its_date(monkeypatch):
    changes = [
        {"effective_at": f"{year}-01-01T00:00:00Z", "input_cost_per_token": usd / 1e6}
        for year, usd in ((2999, 9), (2021, 3), (2020, 2))
    ]
    row = {"input_cost_per_token": 0.0, "output_cost_per_token": 5e-6, "scheduled_pricing": changes}
    monkeypatch.setattr(provider, "price_table", lambda: {"new-model": row})
    _, prices = provider.find_logged_prices("new-model", provider.PriceOverrides())
    assert (prices.rates.input, prices.rates.output) == (3, 5)


def test_a_listed_name_has_the_provider_that_litellm_gives_it():
    table = shipped._with_aliases_filled_in()
    names = [*table, *(f"{prefix}/{key}" for prefix in provider.PLAIN_PROVIDERS for key in table)]
    ours = {name: split for name in names if (split := provider._split_listed(name, table))}
    assert {"gpt-4o", "openai/gpt-4o", "anthropic/claude-opus-latest", "gemini/gemini-2.5-pro"} <= set(ours)
    assert ours == {name: litellm().get_llm_provider(name)[1::-1] for name in ours}


def test_every_listed_model_is_counted_as_litellm_counts_it():
    theirs = litellm().litellm_core_utils.token_counter.openai_tokenizer_encoding_name
    names = {key.rpartition("/")[2] for key in shipped._with_aliases_filled_in()} | {"gpt-9", "claude-new"}
    assert [name for name in names if shipped.encoding_name(name) != theirs(name)] == []


def test_counts_are_litellms(monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(shipped._shipped("litellm_core_utils/tokenizers")))
    tiktoken = {"type": "openai_tokenizer", "tokenizer": None}
    for model in ("gpt-4o", "gpt-4", "claude-haiku-4-5", "llama3.1"):
        for text in ("a <|endoftext|> b", "def naïve(x):\n    return '日本語 🙂'\n" * 300, "x" * 5000):
            theirs = litellm().token_counter(model=model, text=text, custom_tokenizer=tiktoken)
            assert shipped.count_tokens(model, text) == theirs


def test_prices_and_counts_need_neither_litellm_nor_openai():
    program = """
import sys
import context_trials as ct
from context_trials.harness.cli import replay, report, serve
from context_trials.harness.models.provider import PriceOverrides, find_logged_prices, find_prices

assert find_prices("anthropic/claude-haiku-4-5")
assert find_logged_prices("claude-opus-latest", PriceOverrides())[1]
for model in (None, "openai/gpt-5"):
    assert ct.Conversation(ct.Prune(), 8000, model=model).prepare([{"role": "user", "content": "Hi"}]).tokens
assert not {"litellm", "openai"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_commands_that_make_no_table_import_no_slow_library():
    program = """
import sys
from context_trials.harness.cli import main, serve

assert main.main(["run", "--show-extras"]) == 0
assert main.main(["check", "tasks=needle", "tasks.count=1", "sandbox=host"]) == 0
assert not {"litellm", "pandas", "scipy", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
