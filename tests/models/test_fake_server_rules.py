"""The fake server refuses what the services refuse, and no more. Other tests rely on both."""

import httpx
import pytest
from fake_server import FakeServer, Say
from fake_server.responses import CHATGPT_BACKEND, LITE_HEADER

USER, REPLY = {"role": "user", "content": "Go on."}, {"role": "assistant", "content": "Done."}
SYSTEM = {"role": "system", "content": "Only plan."}
EFFORT = {"role": "system", "content": [], "output_config": {"effort": "low"}}
CALL = {"type": "function_call", "call_id": "a", "name": "run", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "ok"}


@pytest.fixture
def strict():
    with FakeServer() as server:
        yield server


def refusal(server, path, body, headers=None):
    response = httpx.post(server.url + path, json=body, headers=headers)
    assert response.status_code in (200, 400)
    return response.json()["error"]["message"] if response.status_code == 400 else None


def claude(*messages, **fields):
    return {"model": "claude-opus-5-6", "max_tokens": 100, "messages": list(messages), **fields}


def codex(*items, **fields):
    return {"model": "gpt-6.3-astra", "input": [USER, *items], "store": False, **fields}


@pytest.mark.parametrize(
    ("messages", "is_legal"),
    [
        ([USER, SYSTEM], True),
        ([USER, SYSTEM, EFFORT, REPLY, USER], True),
        ([EFFORT, USER, REPLY, EFFORT, USER], True),
        ([SYSTEM, USER], False),
        ([USER, SYSTEM, USER], False),
        ([USER, SYSTEM, EFFORT, USER], False),
        ([USER, REPLY, SYSTEM], False),
    ],
)
def test_a_system_message_with_text_has_one_legal_place(strict, messages, is_legal):
    reason = refusal(strict, "/v1/messages", claude(*messages))
    assert reason is None if is_legal else "system message" in reason


def test_thinking_is_bound_to_an_effort_message_before_it(strict):
    strict.script = [Say(thinking="Hm.")]
    content = httpx.post(strict.url + "/v1/messages", json=claude(USER, EFFORT)).json()["content"]
    thought = {"role": "assistant", "content": content}
    assert refusal(strict, "/v1/messages", claude(USER, EFFORT, thought, USER)) is None
    assert "different conversation" in refusal(strict, "/v1/messages", claude(USER, thought, USER))


def test_a_tool_reference_needs_its_tool(strict):
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "find", "input": {}}]}
    found = [{"type": "tool_reference", "tool_name": "fetch"}]
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": found}]}
    tools = [{"name": "find"}, {"name": "fetch", "defer_loading": True}]
    assert refusal(strict, "/v1/messages", claude(USER, call, result, tools=tools)) is None
    assert "reference" in refusal(strict, "/v1/messages", claude(USER, call, result, tools=tools[:1]))


def test_a_subscription_serves_only_its_own_agent(strict):
    token = {"Authorization": "Bearer sk-ant-oat01-dummy"}
    assert refusal(strict, "/v1/messages", claude(USER, system="A prompt of Claude Code's."), token) is None
    assert refusal(strict, "/v1/messages", claude(USER, system="Summarise."), {"x-api-key": "dummy"}) is None
    assert "credential" in refusal(strict, "/v1/messages", claude(USER, system="Summarise."), token)


def test_responses_lite_needs_both_of_its_fields(strict):
    lite, context = {LITE_HEADER: "true"}, {"context": "all_turns"}
    assert refusal(strict, "/v1/responses", codex(reasoning=context, parallel_tool_calls=False), lite) is None
    assert "parallel_tool_calls" in refusal(strict, "/v1/responses", codex(reasoning=context), lite)
    assert "all_turns" in refusal(strict, "/v1/responses", codex(parallel_tool_calls=False), lite)


def test_the_chatgpt_backend_takes_no_output_limit(strict):
    assert refusal(strict, "/v1/responses", codex(max_output_tokens=100)) is None
    assert refusal(strict, f"{CHATGPT_BACKEND}/responses", codex()) is None
    assert "max_output" in refusal(strict, f"{CHATGPT_BACKEND}/responses", codex(max_output_tokens=100))


def test_responses_takes_a_second_output_and_a_message_between_agents(strict):
    task = {"type": "agent_message", "content": [{"type": "input_text", "text": "Look."}]}
    assert refusal(strict, "/v1/responses", codex(task, CALL, OUTPUT, REPLY, USER, OUTPUT)) is None
    assert "no tool call" in refusal(strict, "/v1/responses", codex(OUTPUT))


@pytest.mark.parametrize(
    ("model", "fields", "is_legal"),
    [
        ("gpt-5.5", {}, True),
        ("gpt-5.6-sol", {}, False),
        ("gpt-6.3-astra", {}, False),
        ("gpt-5.6-sol", {"reasoning_effort": "none"}, True),
    ],
)
def test_new_gpt_models_take_no_tools_in_chat_completions(strict, model, fields, is_legal):
    body = {"model": model, "messages": [USER], "tools": [{"function": {"name": "run"}}], **fields}
    reason = refusal(strict, "/v1/chat/completions", body)
    assert reason is None if is_legal else "/v1/responses" in reason
