"""What Claude Code 2.1.358 was seen to put in a history. Only the words that mark each shape are its own."""

import json

import pytest
from fake_server import Say

import context_trials as ct
from context_trials.harness.wire.protocols import CODECS


def text(words):
    return {"type": "text", "text": words}


def wrapped(words):
    return text(f"<system-reminder>\n{words}\n</system-reminder>\n")


class History:
    def __init__(self):
        self.messages = []
        self.ask("The first request")

    def ask(self, *blocks, system=""):
        if self.messages:
            self.messages.append({"role": "assistant", "content": "Done"})
        self.add([text(block) if isinstance(block, str) else block for block in blocks], system)

    def call(self, *beside, system="", tool="Bash", output="ok", error=False):
        name = f"call{len(self.messages)}"
        use = {"type": "tool_use", "id": name, "name": tool, "input": {}}
        self.messages.append({"role": "assistant", "content": [use]})
        self.add(
            [{"type": "tool_result", "tool_use_id": name, "content": output, "is_error": error}, *beside],
            system,
        )

    def add(self, blocks, system):
        self.messages.append({"role": "user", "content": blocks})
        if system:
            self.messages.append({"role": "system", "content": system})

    def work(self):
        for _ in range(12):
            self.call(output="word " * 400)


@pytest.fixture
def sent(serve, provider):
    """What the provider gets of a history, after enough further work to force a cut."""
    provider.script = [Say()]
    served = serve(ct.Sliding())

    def sent(history):
        history.work()
        body = {"model": "my-model", "max_tokens": 100, "messages": history.messages}
        body["tools"] = [{"name": "Bash", "input_schema": {"type": "object"}}]
        assert served.http.post("/v1/messages", json=body).status_code == 200
        assert len(provider.requests[-1]["messages"]) < len(history.messages) - 10
        return json.dumps(provider.requests[-1])

    return sent


# Too long to be kept merely as something that we do not recognise.
BULK = "and so on " * 260
ADDED_TO = [
    "The following skills are available now:\n\n- {}",
    "The following deferred tools are now available. Search for them:\n{}",
    "New agent types are here:\n- {}",
    "The following MCP servers have something to say:\n\n## {}",
    "SessionStart:resume hook success: {}",
    "# Environment update\n - Another folder: {}",
]
REPLACED = [
    "# Environment update\n - Primary working directory: /{}",
    "You are powered by the model {}.",
    "Today's date is {}.",
    "# Output Style: {}",
    "A session-scoped Stop hook is now active: {}",
    "While auto mode is active:\n\n{}",
    "Attribution for git commits: {}",
    "Contents of /my work/CLAUDE.md (the project's):\n\n{}",
]


@pytest.mark.parametrize("shape", ADDED_TO + REPLACED)
def test_a_standing_section_stays_until_one_replaces_it(sent, shape):
    history = History()
    history.call(system=shape.format("EARLIER") + "\n\nThe user hasn't heard from you lately.")
    history.call(system=shape.format(f"LATER {BULK}"))
    history.ask("The second request")
    request = sent(history)
    assert "LATER" in request
    assert ("EARLIER" in request) == (shape in ADDED_TO)


@pytest.mark.parametrize(
    "add",
    [
        lambda history: history.ask("Go", system="UserPromptSubmit hook success: MARKER"),
        lambda history: history.ask("Go", system="## Re-entering Plan Mode\n\nMARKER"),
        lambda history: history.ask(wrapped("Stop hook feedback:\n[check]: MARKER")),
        lambda history: history.ask(
            wrapped("Result of calling the Read tool:\n1\tMARKER"),
            wrapped("Result of calling the Read tool:\n1\tAnother file"),
            "See @one and @two",
        ),
        lambda history: history.call(
            output="No. To tell you how to proceed, the user said:\nMARKER", error=True
        ),
        lambda history: history.call(text("The user sent a new message meanwhile:\nMARKER")),
    ],
    ids=["prompt hook", "planning again", "stop hook", "named files", "refusal", "queued message"],
)
def test_what_comes_with_a_request_lasts_as_long_as_it_does(sent, add):
    history = History()
    history.ask("The second request")
    add(history)
    assert "MARKER" in sent(history)
    history.ask("The third request")
    assert "MARKER" not in sent(history)


@pytest.mark.parametrize(
    "section",
    [
        "The user hasn't heard from you. MARKER",
        "MARKER output style is active. Keep to it.",
        "The task tools haven't been used.\n\nHere are the existing tasks:\n\n#1. MARKER\n#2. Another",
        "[SYSTEM NOTIFICATION]\nA job ended.\n\n<task-notification>\nMARKER\n</task-notification>",
        "PostToolUse:Write hook additional context: MARKER",
    ],
)
def test_a_passing_section_is_cut_unless_an_unknown_one_shares_its_message(sent, section):
    history = History()
    history.call(system=section)
    history.ask("The second request")
    assert "MARKER" not in sent(history)
    history.call(system=f"{section}\n\nSomething NEW.")
    assert "NEW" in sent(history)


@pytest.mark.parametrize(
    "block",
    [
        text("Skill /tidy is already loaded above."),
        text("Base directory for this skill: /skills/tidy\n\nTidy up."),
        text("[Image: original 3000x3000, shown smaller.]"),
        wrapped("Contents of /shop/sub/CLAUDE.md:\n\nBe brief."),
    ],
)
def test_what_stands_beside_a_result_is_not_taken_for_the_request(sent, block):
    history = History()
    history.call(block)
    history.ask("The second request")
    history.call(block)
    history.call()
    history.ask("The third request")
    history.call(block)
    assert kinds(history).count("request") == 3
    assert "The third request" in sent(history)


def entries(history):
    return CODECS["messages"].read_request({"model": "my-model", "messages": history.messages}).entries


def kinds(history):
    return [entry.kind for entry in entries(history)]


def test_a_local_command_is_no_part_of_the_request_but_a_skill_s_command_is():
    history = History()
    history.ask(
        "<local-command-caveat>For the record.</local-command-caveat>\n",
        "<command-name>/effort</command-name>\n  <command-message>effort</command-message>\n"
        "  <command-args>low</command-args>\n",
        "<local-command-stdout>It is low now.</local-command-stdout>\n",
        "The second request",
    )
    command = "<command-message>ship</command-message>\n<command-name>/ship</command-name>"
    history.ask(command)
    requests = [entry.message.content for entry in entries(history) if entry.kind == "request"]
    assert requests == ["The first request", "The second request", command]
