"""A session for Claude Code that uses what people use, with a marker in every instruction."""

import json
import re
from collections import defaultdict
from pathlib import Path

from fake_server import Say
from outside_agents import SUMMARY
from real_features import Session

SUPPORT = Path(__file__).parent
DOT = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
# About 3,600 tokens each. A word that was cut keeps coming back, as it does when a file is read again.
WORDS = ("fish", "bird", "tree")
READS = [("Bash", {"command": f"cat {word}"}) for word in WORDS]  # plan mode allows this one


def hook(command, tool=""):
    return [{"matcher": tool, "hooks": [{"type": "command", "command": command}]}]


AFTER_WRITE = {"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": "WRITE-HOOK"}}
SETTINGS = {
    "outputStyle": "terse",
    "hooks": {
        "SessionStart": hook("echo START-HOOK"),
        "UserPromptSubmit": hook("echo PROMPT-HOOK-$(wc -l < ~/.steps)"),
        "PostToolUse": hook(f"echo '{json.dumps(AFTER_WRITE)}'", "Write"),
        "Stop": hook("[ -f ~/stopped ] && exit; touch ~/stopped; printf 'STOP-%s' HOOK >&2; exit 2"),
    },
}
FILES = {
    "~/.claude/settings.json": json.dumps(SETTINGS),
    "~/.claude/output-styles/terse.md": "---\nname: terse\ndescription: Short.\n---\nOUTPUT-STYLE",
    "~/.claude/skills/tidy/SKILL.md": "---\nname: tidy\ndescription: SKILL-LIST\n---\nSKILL-BODY",
    "~/.claude/skills/ship/SKILL.md": "---\nname: ship\ndescription: Ships.\n---\nCOMMAND-BODY",
    "~/.claude/agents/part.md": "---\nname: part\ndescription: AGENT-LIST\nskills: [tidy]\n---\nAGENT-PROMPT",
    "~/tiny_mcp.py": (SUPPORT / "tiny_mcp.py").read_text(),
    "~/mcp": json.dumps({"mcpServers": {"parts": {"command": "python3", "args": ["${HOME}/tiny_mcp.py"]}}}),
    "~/client.py": (SUPPORT / "claude_client.py").read_text(),
    "CLAUDE.md": "FIRST-RULES",
    "sub/CLAUDE.md": "FOLDER-RULES",
    "sub/note.txt": "A note",
    "named.txt": "NAMED-FILE",
}
FIRST_SETUP = "\n".join(
    [
        *(f"mkdir -p $(dirname {path}); cat > {path} <<'END'\n{text}\nEND" for path, text in FILES.items()),
        *(f"printf '{word} %.0s' {{1..2900}} | tee {word} > sub/{word}" for word in WORDS),
        f"echo {DOT} | base64 -d > dot.png",
    ]
)


class Model:
    """Makes each step's calls, and then ends the step. `turns` has the requests, by step."""

    def __init__(self, steps, subagent):
        self.waiting = {
            "main": [(step, call) for step, calls in steps.items() for call in calls],
            "subagent": [("subagent", call) for call in subagent],
        }
        self.turns, self.plan_file = defaultdict(list), ""

    def __call__(self, body):
        last = [message for message in body["messages"] if message["role"] != "system"][-1]
        if not body.get("tools") or "Do not call a tool" in json.dumps(last):
            return Say(SUMMARY)
        step, call = self.waiting["subagent" if "AGENT-PROMPT" in str(body["system"]) else "main"].pop(0)
        self.turns[step].append(body)
        if found := re.search(r"[\w/.-]+/plans/[\w-]+\.md", json.dumps(body["messages"])):
            self.plan_file = found[0]
        if call is None:
            return Say("Done", thinking_tokens=5)
        given = json.loads(json.dumps(call[1]).replace("PLAN_FILE", self.plan_file))
        return Say(None, [(f"toolu_{step}_{len(self.turns[step])}", call[0], given)], thinking_tokens=5)


def claude_code(program):
    setup = f"""
if [ ! -f ~/.steps ]; then
{FIRST_SETUP}
fi
export ENABLE_TOOL_SEARCH=true CLAUDE_CODE_ENABLE_TODO_TOOLS=1
function ask {{ python3 ~/client.py ${{AGENT_PROGRAM:-{program}}} --mcp-config ~/mcp "$@"; }}
"""
    steps = [
        ("REQUEST-1", "ask --permission-mode default"),
        ("REQUEST-2, about @named.txt", "ask --continue --permission-mode plan"),
        ("REQUEST-3", "ask --continue --permission-mode plan --effort low"),
        ("/ship REQUEST-4", "echo LATER-RULES > CLAUDE.md; ask --continue --permission-mode acceptEdits"),
        ("REQUEST-5", "ask --continue --fork-session --permission-mode default --model sonnet"),
    ]
    options = [{"label": label, "description": label} for label in ("This", "That")]
    question = {"question": "Which?", "header": "Choice", "multiSelect": False, "options": options}
    tools = "mcp__parts__lookup,TaskCreate,TaskUpdate,AskUserQuestion,ExitPlanMode"
    skill, note = ("Skill", {"skill": "tidy"}), ("Read", {"file_path": "sub/note.txt"})
    task = {"description": "A part", "prompt": "SUBAGENT-TASK", "subagent_type": "part"}
    calls = {  # None ends a turn
        1: [
            note,
            skill,
            ("ToolSearch", {"query": f"select:{tools}", "max_results": 5}),
            ("mcp__parts__lookup", {}),
            ("TaskCreate", {"subject": "OPEN-TASK", "description": "It stays open."}),
            ("AskUserQuestion", {"questions": [question]}),
            ("Bash", {"command": "touch forbidden"}),
            ("Read", {"file_path": "dot.png"}),
            None,  # the Stop hook sends it back to work
            *READS,
            note,
            skill,
            *READS,
            None,
        ],
        2: [*READS, None],
        3: [*READS, ("Write", {"file_path": "PLAN_FILE", "content": "THE-PLAN"}), ("ExitPlanMode", {})],
        "approved": [*READS, None],
        4: [("Agent", task | {"run_in_background": False}), *READS, None],
        5: [("Bash", {"command": "cd sub"}), *READS, None],
    }
    model = Model(calls, [*READS, *READS, None])
    return Session("claude-code", program, "anthropic", "claude-opus-5-6", 32_000, setup, steps, model)
