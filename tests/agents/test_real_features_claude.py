"""The real Claude Code, under its default model, through the features that people use.

It is proprietary, so this runs only where CONTEXT_TRIALS_CLAUDE_CODE is the path of a copy to test.
"""

import os
from pathlib import Path

import pytest
from claude_session import claude_code
from real_features import check_cut_and_accepted, count_cuts, in_run, missing, through_serve

PROGRAM = os.environ.get("CONTEXT_TRIALS_CLAUDE_CODE")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.needs("bwrap"),
    pytest.mark.skipif(not PROGRAM, reason="CONTEXT_TRIALS_CLAUDE_CODE does not name a copy of Claude Code"),
]
ALL = [1, 2, 3, "approved", 4, 5]
# The steps in which each instruction is in force, from the turn that first has it.
IN_FORCE = {
    "REQUEST-1": [1],
    "REQUEST-2": [2],
    "REQUEST-3": [3, "approved"],
    "REQUEST-4": [4],
    "REQUEST-5": [5],
    "FIRST-RULES": [1, 2, 3, "approved"],
    "LATER-RULES": [4, 5],
    "FOLDER-RULES": ALL,
    "Primary working directory": ALL,
    "/sub (was ": [5],
    "OUTPUT-STYLE": ALL,
    "SKILL-LIST": ALL,
    "AGENT-LIST": ALL,
    "MCP-RULES": ALL,
    "SKILL-BODY": ALL,
    "COMMAND-BODY": [4, 5],
    "START-HOOK": ALL,
    "PROMPT-HOOK-1": [1],
    "PROMPT-HOOK-2": [2],
    "PROMPT-HOOK-3": [3, "approved"],
    "PROMPT-HOOK-4": [4],
    "PROMPT-HOOK-5": [5],
    "STOP-HOOK": [1],
    '"tool_name": "mcp__parts__lookup"': ALL,
    "OPEN-TASK": ALL,
    "USER-ANSWER": [1],
    "NAMED-FILE": [2],
    "Plan mode is active": [2, 3],
    "Exited Plan Mode": ["approved", 4, 5],
    "THE-PLAN": ["approved", 4, 5],
    "named Sonnet": [5],
}


@pytest.mark.parametrize("strategy", ["sliding", "prune", "compact", "handoff"])
@pytest.mark.parametrize("way", ["run", "serve"])
def test_every_instruction_in_force_outlives_the_cuts(cli, server, way, strategy):
    session = claude_code(Path(PROGRAM))
    outcome = in_run(session, strategy, cli, server) if way == "run" else through_serve(session, strategy)
    turns = outcome.model.turns
    assert outcome.model.waiting == {"main": [], "subagent": []}, outcome.printed
    assert turns[1][0]["model"] == session.model_name
    check_cut_and_accepted(outcome, [body for step in ALL for body in turns[step]], session.window)
    assert count_cuts(turns["subagent"]) >= 1
    in_force = [*IN_FORCE.items(), *((marker, ["subagent"]) for marker in ("SUBAGENT-TASK", "SKILL-BODY"))]
    lost = {
        (marker, steps[0]): missing([body for step in steps for body in turns[step]], marker)
        for marker, steps in in_force
    }
    assert {marker: places for marker, places in lost.items() if places} == {}
    for body in (body for step in ALL for body in turns[step]):
        efforts = [message["output_config"] for message in body["messages"] if "output_config" in message]
        assert efforts[-1] == body["output_config"]
