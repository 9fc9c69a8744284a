"""The real Codex and opencode, under their default models, through the features that people use."""

import pytest
from open_agent_sessions import codex, opencode
from outside_agents import Worker, write_session
from real_features import check_cut_and_accepted, count_cuts, in_run, installed, missing, size, through_serve
from scripted import table

from context_trials.harness.agents.session import RequestPacker, StoredSession
from context_trials.harness.store.folder import RunFolder
from context_trials.harness.store.schema import load

pytestmark = [pytest.mark.slow, pytest.mark.needs("bwrap", "node", "rg")]
SESSIONS = {"codex": codex, "opencode": opencode}
# The steps in which each instruction is in force, from the turn that first has it.
IN_FORCE = {
    "codex": {
        "REQUEST-1": [1],
        "REQUEST-2": [2],
        "REQUEST-3": [3],
        "REQUEST-4": [4],
        "FIRST-RULES": [1],
        "LATER-RULES": [2, 3, 4],
        "START-HOOK": [1, 2, 3, 4],
        "PROMPT-HOOK": [1],
        "SKILL-BODY": [2, 3, 4],
        "`read-only`": [2],
        "PLAN-MODE": [3],
        "MCP-RULES": [1, 2, 3, 4],
        "const tools: { mcp__parts__lookup": [1, 2, 3, 4],
        "<model_instructions>": [4, "subagent"],
        "functions.send_message_to_user_async": [4, "subagent"],
        "Collaboration Mode: Default": [4],
        "SUBAGENT-TASK": ["subagent"],
    },
    "opencode": {
        "REQUEST-1": [1],
        "REQUEST-2": [2],
        "FIRST-RULES": [1, 2],
        "FOLDER-RULES": [1, 2],
        "SKILL-BODY": [1, 2],
        "FIRST-TODO": [1],
        "LATER-TODO": [2],
        "# Plan Mode": [1],
        "from plan to build": [2],
        "SUBAGENT-TASK": ["subagent"],
    },
}


@pytest.mark.parametrize("strategy", ["sliding", "prune", "compact", "handoff"])
@pytest.mark.parametrize("way", ["run", "serve"])
@pytest.mark.parametrize("name", SESSIONS)
def test_every_instruction_in_force_outlives_the_cuts(cli, server, name, way, strategy):
    session = SESSIONS[name](installed(name))
    outcome = in_run(session, strategy, cli, server) if way == "run" else through_serve(session, strategy)
    model = outcome.model
    assert model.waiting == {"main": [], "subagent": []}, outcome.printed
    main = [body for step, turns in model.turns.items() if step != "subagent" for body in turns]
    if way == "serve":  # the last step changes model, and no usage has yet corrected the count for that one
        first_of_model = model.turns[len(session.steps)][0]
        assert size(first_of_model) <= 1.1 * session.window
        main.remove(first_of_model)
    check_cut_and_accepted(outcome, main, session.window)
    assert count_cuts(model.turns["subagent"]) >= 1
    lost = {
        marker: missing([body for step in steps for body in model.turns[step]], marker)
        for marker, steps in IN_FORCE[name].items()
    }
    assert {marker: turns for marker, turns in lost.items() if turns} == {}


@pytest.mark.parametrize("name", ["opencode", "mini-swe-agent"])
def test_an_agent_speaks_responses_itself_to_a_model_that_needs_it(cli, server, name):
    server.script = Worker(reads=1, numbers=5)
    agent = f"agent={name}", f"agent.program={installed(name)}"
    status, _, errors = cli(
        "run",
        *server.overrides("openai", "gpt-6.3-astra"),
        *agent,
        *write_session(2),
        "out=out",
        "budget_usd=null",
    )
    assert (status, server.refusals) == (0, []), errors
    assert table("out/episodes.csv")[0]["success"] == "1"
    folder = RunFolder("out")
    journal = folder.read_journal(folder.manifest.studies[0].unit_key("session", 0))
    (session,) = (
        load(StoredSession, data) for (kind, _), data in journal.records.items() if kind == "session"
    )
    assert "input" in RequestPacker().unpack(session.steps[0].requests[0]).body
