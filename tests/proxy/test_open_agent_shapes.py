"""What Codex and opencode put in a history, in our own words. The real ones run in tests/agents."""

import json
from itertools import count

import pytest

import context_trials as ct

NUMBERS = count()


def said(role, *texts):
    return [{"role": role, "content": [{"type": "input_text", "text": text} for text in texts]}]


def tagged(tag, text, role="developer"):
    return said(role, f"<{tag}>{text}</{tag}>")


def called(name, arguments, output):
    call_id = f"call_{next(NUMBERS)}"
    if name == "exec":
        call = {"type": "custom_tool_call", "input": arguments}
    else:
        call = {"type": "function_call", "arguments": json.dumps(arguments)}
    result = {"type": f"{call['type']}_output", "call_id": call_id, "output": f"{output}{' and so on' * 30}"}
    return [call | {"call_id": call_id, "name": name}, result]


def from_agent(author, recipient, text):
    content = [{"type": "input_text", "text": text}]
    return [{"type": "agent_message", "author": author, "recipient": recipient, "content": content}]


def reads(label):
    return [item for n in range(8) for item in called("bash", {"n": n}, f"{label}-{n} " + "line " * 500)]


def todo(word, status="pending"):
    return called("todowrite", {"todos": [{"content": word, "status": status}]}, "Saved")


def plan(word):
    return called("exec", f"await tools.update_plan({{plan: [{{step: '{word}', status: 'pending'}}]}})", "{}")


def rules(text):
    return said("user", f"# AGENTS.md instructions for /shop\n\n<INSTRUCTIONS>\n{text}\n</INSTRUCTIONS>")


DONE = [{"role": "assistant", "content": [{"type": "output_text", "text": "Done"}]}]
FOLDER_RULES = "\n<system-reminder>\nInstructions from: sub/AGENTS.md\nKEEP\n</system-reminder>"
# KEEP outlives later requests. STALE has been replaced.
STANDING = {
    "a change of model": tagged("model_instructions", "STALE") + tagged("model_instructions", "KEEP"),
    "plan mode": tagged("collaboration_mode", "STALE") + tagged("collaboration_mode", "KEEP"),
    "two instructions in one message, of which one is replaced": said(
        "developer",
        "<permissions instructions>Read only</permissions instructions>",
        "<collaboration_mode>KEEP</collaboration_mode>",
    )
    + tagged("permissions instructions", "Anything"),
    "an edited AGENTS.md": rules("STALE") + rules("KEEP"),
    "a part of the environment": tagged("environment_context", "<cwd>KEEP</cwd>", "user")
    + tagged("environment_context", "<current_date>Today</current_date>", "user"),
    "withdrawn tools": said("developer", "The following tools are no longer available:\n- KEEP")
    + said("developer", "The following tools are no longer available:\n- other"),
    "a skill that the user names": tagged("skill", "\n<name>tidy</name>\nKEEP\n", "user"),
    "a skill that the model opens": called(
        "exec", "text(await tools.exec_command({cmd: 'cat skills/tidy/SKILL.md'}))", "KEEP"
    ),
    "a tool search in a script": called("exec", "text(ALL_TOOLS.filter(t => /part/.test(t.name)))", "KEEP"),
    "a to-do list in a script": plan("STALE") + plan("KEEP"),
    "a goal that the model sets": called("exec", "await tools.goals__create_goal({objective: 'KEEP'})", "{}"),
    "a reminder of the goal": [
        item
        for word in ("STALE", "KEEP")
        for item in said("user", f'<codex_internal_context source="goal">{word}</codex_internal_context>')
    ],
    "opencode's skill": called("skill", {"name": "tidy"}, "KEEP"),
    "opencode's to-do list": todo("STALE") + todo("KEEP"),
    "a folder's own rules": [
        called("read", {"filePath": "sub/a"}, "")[0] | {"call_id": "read"},
        {
            "type": "function_call_output",
            "call_id": "read",
            "output": "text " * 99 + FOLDER_RULES,
        },
    ],
}
# None of these is a new request, although most come in the user's name.
MID_REQUEST = {
    "a hook's output": said("developer", "KEEP"),
    "a hook that will not let it stop": said("user", '<hook_prompt hook_run_id="1">KEEP</hook_prompt>'),
    "the user's answer": tagged("send_user_message_question_reply", "KEEP", "user"),
    "the user's answer in a script": called(
        "exec", "await tools.message_user__request_user_input(q)", "KEEP"
    ),
    "the user's own command": tagged("user_shell_command", "ls", "user"),
    "a subagent's report": from_agent("/lead/part", "/lead", "It is done"),
    "opencode's question": called("question", {}, "KEEP"),
    "opencode's background subagent": said("user", '<task id="ses_1" state="completed">\nDone\n</task>'),
    "opencode's note of the user's command": said("user", "The following tool was executed by the user"),
}


def check_sent(serve, provider, strategy, shape, history):
    assert serve(strategy).post("responses", history).status_code == 200
    sent = json.dumps(provider.requests[-1])
    assert len(sent) < len(json.dumps(history)) / 3
    assert "THE-REQUEST" in sent
    assert ("KEEP" in sent) == ("KEEP" in json.dumps(shape))
    if isinstance(strategy, ct.Sliding):
        assert "STALE" not in sent


@pytest.fixture(params=[ct.Sliding, ct.Prune])
def strategy(request):
    return request.param()


@pytest.mark.parametrize("name", STANDING)
def test_a_standing_instruction_outlives_its_request(serve, provider, strategy, name):
    history = said("user", "First") + DONE + said("user", "Second") + reads("early") + STANDING[name] + DONE
    history += said("user", "THE-REQUEST") + reads("late")
    check_sent(serve, provider, strategy, STANDING[name], history)


@pytest.mark.parametrize("name", MID_REQUEST)
def test_what_comes_during_a_request_does_not_displace_it(serve, provider, strategy, name):
    history = said("user", "First") + DONE + said("user", "THE-REQUEST") + reads("early")
    check_sent(serve, provider, strategy, MID_REQUEST[name], history + MID_REQUEST[name] + reads("late"))


def test_a_subagent_keeps_its_task_after_the_history_that_it_inherits(serve, provider, strategy):
    task = said("developer", "You are the child. KEEP") + from_agent("/lead", "/lead/part", "THE-REQUEST")
    check_sent(serve, provider, strategy, task, said("user", "First") + reads("early") + task + reads("late"))
