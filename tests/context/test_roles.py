"""What an outside agent must keep through a cut, in the shapes that real agents send."""

import json
from dataclasses import replace

import pytest
from histories import TOOLS, tool_turn

from context_trials import Compact, Conversation, Handoff, Prune, Sliding, Strategy
from context_trials.harness.api.contract import CROWDED, RandomModel, play_outside
from context_trials.harness.api.random_agent import refusal
from context_trials.harness.context.protection import Protection
from context_trials.harness.core.messages import Message, View
from context_trials.harness.replay.run import replay
from context_trials.harness.wire.protocols import CODECS, MESSAGES, RESPONSES
from context_trials.harness.wire.roles import is_reminder, roles_of_reminder


class OnlyTheEnd(Strategy):
    """A user's strategy that knows nothing of pins."""

    def due(self, view, ctx):
        return ctx.count(view) > 0.8 * ctx.budget

    def reduce(self, view, ctx):
        request = [block for block in view.blocks[:-1] if block[0].source == ctx.request.source]
        return view.with_blocks([*request, view.blocks[-1]])


STRATEGIES = [Sliding(), Prune(), Compact(), Handoff(), OnlyTheEnd()]
every_strategy = pytest.mark.parametrize("strategy", STRATEGIES, ids=lambda one: type(one).__name__)


class Agent:
    def __init__(self, strategy, *opening, protocol="messages"):
        model = RandomModel(replace(CROWDED, turns=0))
        self.conversation = Conversation(
            strategy, 3000, max_output_tokens=100, model=model, tools=TOOLS[protocol], protocol=protocol
        )
        self.protocol, self.history = protocol, []
        self.send(*(opening or [user("Go.")]))

    def send(self, *items):
        self.history += items
        self.sent = self.conversation.prepare(self.history).messages
        assert refusal(self.sent, self.protocol) is None
        return json.dumps(self.sent)

    def work(self, after_each=lambda n: ()):
        """Twelve reads, which force cuts. Returns the last request."""
        first = len(self.history)
        for n in range(first, first + 12):
            sent = self.send(
                *tool_turn(self.protocol, {f"c{n}": f"read{n}." + "line " * 400}), *after_each(n)
            )
        assert f"read{first}." not in sent
        return sent


def user(*texts):
    return {"role": "user", "content": [{"type": "text", "text": text} for text in texts]}


def system(text, **fields):
    return {"role": "system", "content": text, **fields}


def used(tool, arguments, result, *texts, call_id="t1"):
    answer = {"type": "tool_result", "tool_use_id": call_id, "content": result}
    return (
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": call_id, "name": tool, "input": arguments}],
        },
        {"role": "user", "content": [answer, *user(*texts)["content"]]},
    )


DONE = {"role": "assistant", "content": "Done."}


@every_strategy
def test_a_system_message_after_the_first_request_outlives_that_request(strategy):
    agent = Agent(strategy, user("First."), system("The folder is /app. The skills are lint and ship."))
    agent.send(DONE, user("Second."))
    sent = agent.work()
    assert system("The folder is /app. The skills are lint and ship.") in agent.sent
    assert "First." not in sent or isinstance(strategy, Prune)


@every_strategy
def test_plan_mode_stays_with_its_request_until_it_is_left(strategy):
    agent = Agent(strategy)
    agent.send(
        DONE, user("<system-reminder>\nPlan mode is active. Only read.\n</system-reminder>", "Plan it.")
    )
    agent.send(DONE, user("Think again."))
    sent = agent.work()
    assert "Only read." in sent
    assert "Plan it." in sent
    agent.send(DONE, user("Do it."), system("## Exited Plan Mode\n\nWrite."))
    agent.work()
    assert system("## Exited Plan Mode\n\nWrite.") in agent.sent
    context = agent.conversation._thread.context
    assert not any("Only read." in context.transcript[source].content for source in context.view.pinned)


@every_strategy
def test_a_finished_request_that_stays_for_its_skill_keeps_its_answer(strategy):
    ship = user("<command-message>ship</command-message>", "Base directory for this skill: /ship\n\nTag it.")
    shipped = {"role": "assistant", "content": "Version 2 is out."}
    agent = Agent(strategy)
    agent.send(DONE, ship)
    agent.work()
    agent.send(shipped, user("Now the docs."))
    sent = agent.work()
    assert sent.index("Tag it.") < sent.index("Version 2 is out.") < sent.index("Now the docs.")


@every_strategy
def test_the_latest_change_of_effort_stays(strategy):
    low, high = (system([], output_config={"effort": level}) for level in ("low", "high"))
    agent = Agent(strategy)
    agent.send(DONE, low, user("Quickly."))
    agent.work()
    assert agent.sent.index(low) < agent.sent.index(user("Quickly."))
    agent.send(DONE, high, user("Carefully."))
    agent.work()
    assert high in agent.sent
    assert low not in agent.sent or isinstance(strategy, Prune)


@every_strategy
def test_results_stay_while_they_are_in_force(strategy):
    agent = Agent(strategy)
    agent.send(*used("Skill", {"skill": "lint"}, "On.", "Base directory for this skill: /lint\n\nUse tabs."))
    agent.send(*used("AskUserQuestion", {}, "The user chose Postgres.", call_id="t2"))
    for n, item in enumerate(["old item", "new item"]):
        todos = {"todos": [{"content": item, "status": "pending"}]}
        agent.send(*used("TodoWrite", todos, "Saved.", call_id=f"todo{n}"))
    sent = agent.work()
    assert all(text in sent for text in ("Use tabs.", "Postgres", "new item"))
    assert "old item" not in sent or isinstance(strategy, Prune)
    agent.send(*used("TodoWrite", {"todos": [{"status": "completed"}]}, "Saved.", call_id="t3"))
    agent.send(DONE, user("Next."))
    sent = agent.work()
    assert "Use tabs." in sent
    assert ("new item" not in sent and "Postgres" not in sent) or isinstance(strategy, Prune)


@every_strategy
def test_a_loaded_tool_stays_loaded_and_its_text_is_no_request(strategy):
    agent = Agent(strategy)
    turn = used("ToolSearch", {}, [{"type": "tool_reference", "tool_name": "deploy"}], "Tool loaded.")
    agent.send(*turn)
    agent.work()
    assert turn[1] in agent.sent
    assert agent.conversation._thread.context.request.content == "Go."


@every_strategy
def test_an_unchanged_file_is_in_view_again(strategy):
    agent = Agent(strategy)
    agent.send(*used("Read", {"file_path": "a.py"}, "def main(): " + "pass " * 500))
    agent.send(*used("Read", {"file_path": "b.py"}, "another file", call_id="t2"))
    for call_id in ("t3", "t4"):
        assert "def main" not in agent.work()
        again = used("Read", {"file_path": "a.py"}, "File unchanged since last read.", call_id=call_id)
        assert "def main" in agent.send(*again)


def test_an_unchanged_file_that_is_in_view_is_not_repeated_or_cut_at_that_turn():
    agent = Agent(Sliding(every=2, target=0.0))
    agent.send(*used("Read", {"file_path": "a.py"}, "def main(): pass"))
    sent = agent.send(*used("Read", {"file_path": "a.py"}, "File unchanged.", call_id="t2"))
    assert sent.count("def main") == 1


@every_strategy
@pytest.mark.parametrize("opening", ["A hook says", "Stop hook feedback:\n"])
def test_reminders_do_not_pile_up(strategy, opening):
    agent = Agent(strategy, user("Go."), system("The folder is /app."))
    for _ in range(2):  # together they pass the window
        sent = agent.work(lambda n: [system(f"{opening}{n} " + "word " * 150)])
    assert "The folder is /app." in sent


@every_strategy
def test_every_correction_to_the_work_in_hand_stays(strategy):
    agent = Agent(strategy)
    for n, text in enumerate(["Use tabs.", "Leave the docs."]):
        agent.send(*tool_turn("messages", {f"t{n}": "ok"}), user(text))
    sent = agent.work()
    assert all(text in sent for text in ("Go.", "Use tabs.", "Leave the docs."))


def test_a_large_result_does_not_stay_for_sharing_a_turn_with_a_skill():
    agent = Agent(Sliding())
    turn = tool_turn("messages", {"a": "Use tabs.", "b": "bulk " * 600})
    turn[0]["content"][0]["name"] = "skill"
    agent.send(*turn)
    sent = agent.work()
    assert "Use tabs." in sent
    assert "bulk" not in sent


def test_a_summary_prompt_goes_before_a_closing_system_message():
    request = MESSAGES.read_request({"messages": [user("Go."), system("Be brief.")]})
    messages = [message.placed_at(n) for n, message in enumerate(request.view.messages)]
    body = MESSAGES.write_request(request, View("", (*messages, Message("user", "Sum up."))))
    assert body["messages"] == [user("Go."), user("Sum up."), system("Be brief.")]


@every_strategy
def test_further_outputs_of_a_call_stay_or_go_with_it(strategy):
    agent = Agent(strategy, {"role": "user", "content": "Go."}, protocol="responses")
    call, output = tool_turn("responses", {"slow": "started"})
    agent.send(call, output, output | {"output": "half way"})
    assert agent.sent == agent.history
    agent.send(*tool_turn("responses", {"quick": "ok"}), output | {"output": "nearly"})
    sent = agent.work()
    assert ("nearly" in sent) == ('"slow"' in sent)
    assert "finished" in agent.send(*tool_turn("responses", {"last": "ok"}), output | {"output": "finished"})


def agent_message(author, recipient, text):
    content = [{"type": "input_text", "text": text}]
    return {"type": "agent_message", "author": author, "recipient": recipient, "content": content}


@every_strategy
def test_a_subagents_task_is_its_request_and_a_report_is_not(strategy):
    task = agent_message("/lead", "/lead/a", "Count the files.")
    agent = Agent(strategy, task, protocol="responses")
    agent.send(DONE, agent_message("/lead/a/b", "/lead/a", "There are nine."))
    agent.work()
    assert task in agent.sent
    assert agent.conversation._thread.context.request.content == "Count the files."


def test_a_thread_that_the_provider_holds_is_not_cut():
    body = {"messages": [user("And now?")]}
    assert "provider holds" in MESSAGES.read_request(body | {"thread": {"type": "continue"}}).fault()
    assert MESSAGES.read_request(body | {"thread": {"type": "create"}}).fault() is None


def test_a_report_of_other_fields_does_not_replace_the_folder():
    folder, moved, date = (
        roles_of_reminder(f"<environment_context><{name}>{value}</{name}></environment_context>")
        for name, value in [("cwd", "/a"), ("cwd", "/b"), ("current_date", "today")]
    )
    assert folder == moved != date


def test_the_users_words_between_two_reminders_are_a_request():
    reminder = "<system-reminder>Note.</system-reminder>"
    assert is_reminder(f"{reminder}\n{reminder}")
    assert not is_reminder(f"{reminder}Fix it.{reminder}")
    assert RESPONSES.read_entries([{"role": "user", "content": ""}])[0].kind == "request"


@every_strategy
@pytest.mark.parametrize("protocol", CODECS)
def test_a_random_agent_is_cut_again_and_again_and_never_overflows(strategy, protocol):
    fitted, trace = play_outside([strategy], protocol, seed=7, turns=60)
    assert fitted == 60
    assert len(trace.acts) >= 3


def test_the_contract_notices_a_lost_instruction(monkeypatch):
    monkeypatch.setattr(Protection, "put_back", lambda self, old, new, pinned: new)
    with pytest.raises(AssertionError):
        play_outside([OnlyTheEnd()], "chat", seed=7)


@every_strategy
def test_a_tool_that_the_provider_found_stays_loaded(strategy):
    found = {"type": "tool_search_tool_result", "content": {"tool_references": []}}
    agent = Agent(strategy)
    agent.send({"role": "assistant", "content": [found]}, user("Next."))
    assert "tool_references" in agent.work()


def test_replay_keeps_what_serve_would(tmp_path):
    seen = []

    class Watching(Sliding):
        def due(self, view, ctx):
            seen.append(" ".join(message.text for message in view.messages))
            return super().due(view, ctx)

    skill = tool_turn("chat", {"s": "Use tabs."})
    skill[0]["tool_calls"][0]["function"]["name"] = "skill"
    messages = [user("First."), system("The folder is /app."), *skill, DONE, user("Second.")]
    for n in range(12):
        messages += tool_turn("chat", {f"c{n}": f"read{n}." + "line " * 400})
    log = tmp_path / "log.json"
    log.write_text(json.dumps({"model": "claude-sonnet-4-5", "messages": [*messages, DONE]}))
    replay(log, {"sliding": Watching()}, window=3000, max_output_tokens=100)
    assert "read11." in seen[-1] and "read0." not in seen[-1]
    assert "The folder is /app." in seen[-1] and "Use tabs." in seen[-1]
