"""What `ApiModel` sends to each service, and what it works out before any call."""

import copy
import os
from contextlib import nullcontext
from dataclasses import replace

import httpx
import pytest
from fake_server import Say
from routes import ASK, CALL, ROUTES, connect, turn

from context_trials import ApiModel, Message, ToolCall, View
from context_trials.harness.core.errors import BadInput, Rejected

HAIKU_4_5 = "anthropic/claude-haiku-4-5"
BEDROCK = "bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0"
THINKING_CALL = Say(None, CALL, thinking="Look.", thinking_tokens=500)
WRITTEN_CALL = Message("assistant", calls=(ToolCall("c", "read_file", "{}"),))


def prepare(name, **settings):
    return ApiModel(name=name, **{"api_key": "test", "context_limit": 32000, **settings}).prepare()


def budget(tokens):
    return {"params": {"thinking": {"type": "enabled", "budget_tokens": tokens}}}


@pytest.mark.parametrize("name", [HAIKU_4_5, BEDROCK, "vertex_ai/claude-haiku-4-5"])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reasoning_effort": "high"}, "budget of 4096 tokens.*max_output_tokens=4096"),
        ({"reasoning_effort": "low", "max_output_tokens": 256}, "budget of 1024 tokens"),
        ({"params": {"reasoning_effort": "high"}}, "budget of 4096 tokens"),
        (budget(5000), "model.params.thinking.*budget of 5000 tokens"),
    ],
)
def test_a_thinking_budget_that_leaves_no_room_is_bad_input(name, settings, message):
    with pytest.raises(BadInput, match=message):
        prepare(name, **settings)


def test_a_thinking_budget_under_the_minimum_is_bad_input():
    with pytest.raises(BadInput, match="at least 1024, not 500"):
        prepare(HAIKU_4_5, **budget(500))


@pytest.mark.parametrize(
    ("name", "settings", "sent"),
    [
        (HAIKU_4_5, {"reasoning_effort": "high", "max_output_tokens": 8192}, 4096),
        (HAIKU_4_5, {"reasoning_effort": "medium"}, 2048),
        (HAIKU_4_5, budget(1024), 1024),
        ("messages", {"reasoning_effort": "high"}, None),  # Haiku 5.5 has no budget
    ],
)
def test_a_thinking_budget_that_fits_is_sent(server, name, settings, sent):
    connect(server, name, **settings).complete(ASK, 0)
    assert server.requests[0]["thinking"].get("budget_tokens") == sent


@pytest.mark.parametrize("route", [*list(ROUTES)[1:4], "openrouter/google/gemini-3.8-flash"])
def test_signed_thinking_goes_back_and_the_server_counts_it(server, route):
    model = connect(server, route)
    server.script = [THINKING_CALL]
    server.count_like(model.name)
    message = model.complete(ASK, 0).message
    stored = copy.deepcopy(message)
    reply = model.complete(turn(message), 0)
    assert [counted.thinking for counted in server.counted] == [0, 500]
    assert reply.usage.input == server.counted[1].tokens and message == stored


def test_reasoning_details_go_back_on_the_message_itself(server):
    model = connect(server, "openrouter/google/gemini-3.8-flash")
    server.script = [THINKING_CALL]
    message = model.complete(ASK, 0).message
    model.complete(turn(message), 0)
    sent = server.requests[1]["messages"][2]
    assert sent["reasoning_details"] == message.thinking["provider_specific_fields"]["reasoning_details"]
    assert sent["reasoning_details"][0].keys() == {"type", "data", "id", "index"}
    assert "reasoning_details" not in sent.get("provider_specific_fields", {})


@pytest.mark.parametrize("name", ["deepseek/deepseek-v4-flash", "openai/deepseek-v4-flash"])
@pytest.mark.parametrize(("thinking", "sent"), [({}, " "), ({"reasoning_content": "Look."}, "Look.")])
def test_every_assistant_message_to_deepseek_has_reasoning_content(server, name, thinking, sent):
    connect(server, name).complete(turn(replace(WRITTEN_CALL, thinking=thinking)), 0)
    assert server.requests[0]["messages"][2]["reasoning_content"] == sent


def test_other_servers_get_no_padding_and_no_strict_flag(server):
    connect(server, "chat").complete(turn(WRITTEN_CALL), 7)
    (request,) = server.requests
    assert "reasoning_content" not in request["messages"][2] and request["seed"] == 7
    assert "strict" not in request["tools"][0]["function"] and "include" not in request


def test_the_responses_route_gets_loose_schemas_and_no_seed(server):
    connect(server, "responses").complete(ASK, 7)
    (request,) = server.requests
    assert request["tools"][0]["strict"] is False and "seed" not in request
    assert request["include"] == ["reasoning.encrypted_content"]


def test_at_openais_own_address_tools_alone_choose_the_responses_route():
    assert ApiModel(name="openai/gpt-6-luna")._uses_responses == {True: True, False: False}


@pytest.mark.parametrize(
    ("name", "route"),
    [
        ("gpt-5.5", "chat/completions"),
        ("gpt-oss-120b", "chat/completions"),
        ("gpt-5.6-sol", "responses"),
        ("gpt-6.3-astra", "responses"),
        ("gpt-7-unlisted", "responses"),
    ],
)
def test_behind_a_gateway_too_tools_go_to_responses_from_gpt_5_6_on(server, name, route):
    assert connect(server, f"openai/{name}").complete(ASK, 0).message.content == "OK"
    assert (server.paths, server.requests[0]["model"]) == ([f"/v1/{route}"], name)


def test_a_request_without_tools_sends_no_reasoning_items_to_chat_completions(server):
    model = connect(server, "responses")
    server.script = [Say(thinking_tokens=500)]
    message = model.complete(ASK, 0).message
    model.complete(View("", (*ASK.messages, message, Message("user", "More."))), 0)
    assert server.paths[1].endswith("/chat/completions")
    assert server.requests[1]["messages"][1] == {"role": "assistant", "content": "OK"}


@pytest.mark.parametrize("name", ["hosted_vllm/Mistral-Small", "hosted_vllm/gemma-3-27b-it"])
@pytest.mark.parametrize(
    ("between", "contents"),
    [
        ((), ["Summary.\n\nGo."]),
        ((Message("assistant", "A."), Message("assistant", "B.")), ["Summary.", "A.\n\nB.", "Go."]),
        ((WRITTEN_CALL, Message("tool", "x", call_id="c")), ["Summary.", None, "x", "OK.", "Go."]),
    ],
)
def test_roles_alternate_on_the_wire(server, name, between, contents):
    view = View("", (Message("user", "Summary."), *between, Message("user", "Go.")), ASK.tools)
    connect(server, name).complete(view, 0)
    assert [message.get("content") for message in server.requests[0]["messages"]] == contents


def test_claude_gets_two_user_messages_as_two_blocks_of_one(server):
    connect(server, "messages").complete(View("", (Message("user", "Summary."), Message("user", "Go."))), 0)
    (message,) = server.requests[0]["messages"]
    assert [block["text"] for block in message["content"]] == ["Summary.", "Go."]


@pytest.mark.parametrize(
    ("name", "bound", "keeps"),
    [
        ("anthropic/claude-haiku-5-5", True, True),
        ("anthropic/claude-sonnet-4-6", True, True),
        ("anthropic/claude-opus-5", True, True),
        ("anthropic/claude-haiku-latest", True, True),
        ("anthropic/my-model", True, True),
        ("anthropic/claude-opus-4-5-20251101", False, True),
        (HAIKU_4_5, False, False),
        (BEDROCK, False, False),
        ("openrouter/anthropic/claude-sonnet-4.5", False, False),
        ("anthropic/claude-sonnet-4-20250514", False, False),
        ("anthropic/claude-3-7-sonnet-20250219", False, False),
        ("openai/gpt-6-luna", False, True),
        ("deepseek/deepseek-v4-flash", False, True),
    ],
)
def test_the_rules_for_thinking_follow_the_name(name, bound, keeps):
    info = prepare(name)
    assert (info.thinking_bound, info.keeps_old_thinking, info.estimated_counts) == (bound, keeps, True)
    assert ApiModel(name=name).thinking_bound == bound  # with no key


@pytest.mark.parametrize(
    ("name", "variable"),
    [
        ("openai/my-model", "OPENAI_BASE_URL"),
        ("openai/my-model", "OPENAI_API_BASE"),
        ("anthropic/my-model", "ANTHROPIC_BASE_URL"),
        ("deepseek/my-model", "DEEPSEEK_API_BASE"),
        ("hosted_vllm/my-model", "HOSTED_VLLM_API_BASE"),
        ("ollama_chat/my-model", "OLLAMA_API_BASE"),
    ],
)
def test_the_server_that_the_environment_names_is_recorded_without_its_secrets(monkeypatch, name, variable):
    def at(address, **settings):
        monkeypatch.setenv(variable, address)
        return prepare(name, **settings)

    monkeypatch.setenv("GROQ_API_BASE", "http://another.invalid")
    unset, first = prepare(name), at("http://me:one@a.invalid/v1")
    assert unset.server == "" != first.server and unset.hash == first.hash
    assert first.server == at("http://me:two@a.invalid/v1/").server != at("http://me:one@b.invalid/v1").server
    assert at("http://a.invalid/v1", api_base="http://c.invalid").server == ""


def test_the_hash_by_which_released_folders_resume_is_unchanged():
    assert prepare("anthropic/claude-haiku-5-5").hash == "64a7a61a00cd7e033aed"
    assert prepare("openai/gpt-6-luna", reasoning_effort="high").hash == "18102f269983ac42ebf8"


@pytest.fixture
def no_aws(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".aws").mkdir()
    return tmp_path / ".aws"


def test_bedrock_runs_with_a_bearer_token(no_aws, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "test")
    assert prepare(BEDROCK, api_key=None).name == BEDROCK


@pytest.mark.parametrize(
    ("file", "text"),
    [("credentials", "[default]\naws_access_key_id = a"), ("config", "[default]\nsso_session = work")],
)
def test_bedrock_runs_with_a_default_profile(no_aws, file, text):
    (no_aws / file).write_text(text)
    assert prepare(BEDROCK, api_key=None).name == BEDROCK


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "AWS_BEARER_TOKEN_BEDROCK"),
        ("[default]\nregion = us-east-1\n[profile other]\nsso_session = work", "AWS_BEARER_TOKEN_BEDROCK"),
        ("no section", "not a valid AWS settings file"),
    ],
)
def test_bedrock_without_credentials_is_bad_input(no_aws, text, message):
    (no_aws / "config").write_text(text)
    with pytest.raises(BadInput, match=message):
        prepare(BEDROCK, api_key=None)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        (BEDROCK, {"aws_profile_name": "work"}),
        ("vertex_ai/gemini-3.8-flash", {"vertex_project": "p", "vertex_location": "global"}),
        ("anthropic/claude-haiku-5-5", {"api_key": "test"}),
    ],
)
def test_credentials_in_params_pass_the_key_check(no_aws, name, params):
    assert prepare(name, api_key=None, params=params).name == name


@pytest.mark.parametrize(("route", "refusals"), [("messages", 1), (HAIKU_4_5, 0)])
def test_the_server_binds_only_newer_claudes_blocks(server, route, refusals):
    model = connect(server, route, reasoning_effort="low")
    server.script = [THINKING_CALL]
    edited = replace(turn(model.complete(ASK, 0).message), system="Be long.")
    with pytest.raises(Rejected) if refusals else nullcontext():
        model.complete(edited, 0)
    assert len(server.refusals) == refusals


def test_the_server_lets_haiku_4_5_stop_thinking_without_an_error(server):
    server.script = [THINKING_CALL]
    reply = connect(server, HAIKU_4_5, reasoning_effort="low").complete(turn(WRITTEN_CALL), 0)
    assert "thinking_blocks" not in reply.message.thinking and server.thinking_went_off == [0]


USER, ANSWER = {"role": "user", "content": "Go."}, {"role": "assistant", "content": "OK"}
GEMINI_TURN = [
    {"role": "user", "parts": [{"text": "Go."}]},
    {"role": "model", "parts": [{"functionCall": {"name": "f", "args": {}}}]},
    {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {}}}]},
]


@pytest.mark.parametrize(
    ("path", "body", "reason"),
    [
        ("/chat/completions", {"model": "gemma-3", "messages": [USER, USER]}, "alternate"),
        (
            "/chat/completions",
            {"model": "deepseek-v4-flash", "messages": [USER, ANSWER, USER], "tools": [{}]},
            "reasoning_content",
        ),
        (
            "/messages",
            {"model": "claude-haiku-4-5", "messages": [USER], "max_tokens": 4096, **budget(4096)["params"]},
            "greater than budget_tokens",
        ),
        ("/responses", {"input": [USER, {"type": "function_call_output", "call_id": "c"}]}, "no tool call"),
        ("/responses", {"input": [USER, {"type": "reasoning", "id": "rs_1"}, ANSWER]}, "not stored"),
        ("/m:generateContent", {"contents": GEMINI_TURN}, "thought_signature"),
    ],
)
def test_the_server_refuses_what_the_harness_takes_care_not_to_send(server, path, body, reason):
    response = httpx.post(server.url + path, json=body, trust_env=False)
    assert response.status_code == 400 and reason in response.text
