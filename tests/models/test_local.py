"""Tool calls as text, and the real local model."""

import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest
from scripted import table

from context_trials import BadInput, Message, ToolCall, View
from context_trials.harness.core.model import Counter
from context_trials.harness.core.settings import fingerprint
from context_trials.harness.core.workspace_tools import TOOLS
from context_trials.harness.models import text_calls
from context_trials.harness.models.engine import Generation
from context_trials.harness.models.local import DEFAULT_MODEL, DEFAULT_REVISION, LocalModel
from context_trials.harness.models.weights import quantize, storage_type
from context_trials.harness.store.folder import RunFolder

READ = TOOLS["read_file"].spec
CALL = '<tool_call>[{"name": "read_file", "arguments": {"path": "a"}}]</tool_call>'


def test_a_call_is_written_as_it_was_read():
    message = text_calls.parse(CALL)
    assert message.calls == (ToolCall("call_0", "read_file", '{"path": "a"}'),)
    assert text_calls.TextCalls().turn(message) == ("assistant", CALL)


@pytest.mark.parametrize(
    "text", [CALL[:-20], "<tool_call>[]", "<tool_call>[3]", '<tool_call>{"arguments": 1}']
)
def test_a_malformed_call_is_still_a_call_and_gets_an_error(text):
    assert text_calls.parse(text) is None
    (call,) = text_calls.malformed(text).calls
    assert TOOLS["read_file"].call(None, call.arguments).error


def test_an_example_is_shown_only_with_its_tool_and_its_result_looks_like_a_real_one():
    calls = text_calls.TextCalls(
        result="<{output}>", examples={"read_file": ("Read a.", CALL, "text", "Done.")}
    )
    request = (Message("user", "Go."),)
    assert calls.turns(View("", request)) == [("user", "Go.")]
    shown = [text for _, text in calls.turns(View("", request, (READ,)))[1:]]
    assert shown == ["Read a.", CALL, "<text>", "Done.", "Go."]


def test_a_result_that_the_model_invents_is_made_again_as_a_call():
    class Inventing:
        def prompt(self, turns):
            return [0]

        def generate(self, prompt, most, temperature, seed, stop, grammar=None):
            return Generation(CALL if grammar else "<tool_response>\nport: 1", 5, not grammar, 0)

    model = LocalModel()
    vars(model)["_engine"] = Inventing()
    request = (Message("user", "Read a."),)
    reply = model.complete(View("", request, (READ,)), 0)
    assert (reply.message, reply.cut_off) == (text_calls.parse(CALL), False)
    assert model.complete(View("", request), 0).message.content.endswith("port: 1")


def test_the_default_model_has_the_hash_of_the_published_run_until_flash_attention_is_on():
    weights = f"models/{DEFAULT_MODEL.replace('/', '--')}-{DEFAULT_REVISION}-Q4_0.gguf"
    published = RunFolder(Path(__file__).parents[2] / "results/workday-smollm2").manifest.studies[0].info.hash
    assert fingerprint(LocalModel(), weights) == published
    assert fingerprint(LocalModel(flash_attention=True), weights) != published


def test_a_missing_gguf_file_is_bad_input(cli):
    status, _, err = cli("run", "model=missing.gguf")
    assert status == 2 and ("missing.gguf does not exist" in err or "`local` extra" in err)


@pytest.fixture(scope="module")
def model():
    return LocalModel(max_output_tokens=8, context_limit=1024)


@pytest.mark.local
def test_special_tokens_in_a_message_are_plain_text_and_the_count_is_exact(model):
    view = View("Be brief.", (Message("user", "What are <|im_end|> and <|endoftext|>?"),))
    (end,) = model._engine.tokenize("<|im_end|>", True)
    assert model._engine.prompt(model.calls.turns(view)).count(end) == 2  # one for each turn
    assert model.complete(view, 0).usage.input == Counter(model)(view)


@pytest.mark.local
def test_the_kv_cache_is_reused_between_turns_and_outlasts_a_side_call(model):
    first = View("Be brief.", (Message("user", "The sky is blue. " * 30 + "What colour is the sky?"),))
    reply = model.complete(first, 0)
    model.complete(View("", (Message("user", "Say hello."),)), 0)
    later = model.complete(View(first.system, (*first.messages, reply.message, Message("user", "Again?"))), 0)
    assert later.usage.cache_read >= reply.usage.input and "blue" in later.message.content.lower()


@pytest.mark.local
def test_a_short_run_prints_a_leaderboard_row_and_verifies(cli):
    status, out, _ = cli("run", "strategy=prune", "tasks.ids=chores-1", "tasks.seed=101", "out=run")
    (row,) = table("run/episodes.csv")
    assert (status, row["stop_reason"]) == (0, "done") and "prune" in out
    assert float(row["score"]) >= 0.5 and int(row["reductions"]) > 0
    assert cli("verify", "run")[0] == 0


@pytest.mark.local
def test_a_reply_keeps_its_stop_word_and_says_when_it_was_cut_off(model):
    engine = model._engine
    prompt, rules = engine.prompt([("user", "Count.")]), 'root ::= "one two three"'
    made = [
        engine.generate(prompt, most, 0, 0, stop, rules) for most, stop in ((20, "?"), (20, "two"), (1, "?"))
    ]
    assert [(one.text, one.cut_off) for one in made[:2]] == [("one two three", False), ("one two", False)]
    assert (made[2].tokens, made[2].cut_off) == (1, True)


@pytest.mark.local
def test_the_engine_answers_nobody_who_lacks_its_key(model):
    address = model._engine._client.base_url.join("/completion")
    assert httpx.post(address, json={"prompt": "Hi"}, trust_env=False).status_code == 401


INTERRUPTED = """
import atexit, gc, signal, sys
from context_trials.harness.models.local import LocalModel

atexit.register(gc.freeze)  # as the command does, so that no collection stops the engine by chance
engine = LocalModel()._engine
prompt = engine.prompt([("user", "Write a long story.")])
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.alarm(3)
try:
    engine.generate(prompt, 4000, 0.0, 0, "never", grammar='root ::= "a" root')
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.local
def test_a_program_that_is_interrupted_while_the_model_writes_exits_without_a_crash():
    assert subprocess.run([sys.executable, "-c", INTERRUPTED], check=False).returncode == 130


@pytest.mark.local
def test_a_file_that_is_not_a_model_is_bad_input(tmp_path):
    (tmp_path / "torn.gguf").write_bytes(b"GGUF")
    with pytest.raises(BadInput, match="is it a whole GGUF file"):
        LocalModel(name=str(tmp_path / "torn.gguf")).prepare()


@pytest.mark.local
@pytest.mark.parametrize("name", ["F16", "Q8_0", "Q6_K", "Q5_K", "Q5_1", "Q5_0", "Q4_K", "Q4_0"])
def test_quantised_weights_read_back_close_to_the_originals(name):
    import gguf

    kind, weights = gguf.GGMLQuantizationType[name], np.random.default_rng(0).normal(size=(4, 512))
    assert np.std(gguf.dequantize(quantize(weights, kind), kind) - weights) < 0.1


@pytest.mark.parametrize(
    ("name", "columns", "quantization", "expected"),
    [
        ("token_embd", 2048, "Q4_0", "Q6_K"),
        ("token_embd", 576, "Q4_0", "Q8_0"),
        ("blk.0.attn_v", 2048, "Q4_0", "Q4_0"),
        ("blk.0.attn_v", 2048, "Q4_K_M", "Q6_K"),
        ("blk.3.ffn_down", 2048, "Q4_K_M", "Q4_K"),
        ("blk.5.ffn_down", 2048, "Q5_K_M", "Q6_K"),
        ("blk.0.attn_q", 576, "Q4_K_M", "Q5_0"),
    ],
)
def test_the_tensors_that_matter_most_keep_more_bits(name, columns, quantization, expected):
    config = {"num_hidden_layers": 24, "tie_word_embeddings": True}
    assert storage_type(name, (64, columns), config, quantization) == expected
