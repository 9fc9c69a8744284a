"""A summary that quotes the history is a request of our own, in the manner of the client's."""

import pytest
from fake_server.responses import CHATGPT_BACKEND, LITE_HEADER
from histories import ABSENT, history

from context_trials import Compact

QUOTING = Compact(prompt="Summarise this: {history}")
LITE_FIELDS = {"reasoning": {"context": "all_turns"}, "parallel_tool_calls": False, "store": False}


def test_codex_with_a_chatgpt_login_gets_its_summary(serve, provider):
    served = serve(QUOTING, upstream=provider.url + CHATGPT_BACKEND)
    fields = LITE_FIELDS | {"max_output_tokens": ABSENT}
    response = served.post("responses", history("responses", 9), {LITE_HEADER: "true"}, **fields)
    summary, turn = provider.requests
    assert (response.status_code, provider.refusals) == (200, [])
    assert "Summarise this" in str(summary["input"]) and "end0" not in str(turn)
    assert LITE_HEADER in provider.headers[0]


@pytest.mark.parametrize(
    ("protocol", "given", "sent"),
    [
        ("responses", {"max_output_tokens": ABSENT}, {}),
        ("responses", {"max_output_tokens": 999}, {"max_output_tokens": 100}),
        ("chat", {"max_tokens": ABSENT}, {}),
        ("chat", {"max_tokens": 999}, {"max_tokens": 100}),
        ("chat", {"max_tokens": ABSENT, "max_completion_tokens": 999}, {"max_completion_tokens": 100}),
        ("messages", {"max_tokens": 999}, {"max_tokens": 100}),
    ],
)
def test_it_has_an_output_limit_only_if_the_client_sends_one(serve, provider, protocol, given, sent):
    serve(QUOTING).post(protocol, history(protocol, 9), **given)
    summary, _ = provider.requests
    assert {name: value for name, value in summary.items() if name.startswith("max_")} == sent
