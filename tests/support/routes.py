"""A model for each format that the fake server speaks, and small views to send it."""

from dataclasses import dataclass, field, replace

from context_trials import ApiModel, Message, View
from context_trials.harness.core.messages import ToolSpec


@dataclass(frozen=True)
class Route:
    name: str
    path: str
    settings: dict = field(default_factory=dict)


ROUTES = {
    "chat": Route("openai/my-model", "/chat/completions"),
    "messages": Route("anthropic/claude-haiku-5-5", "/messages"),
    "responses": Route("openai/gpt-6-luna", "/responses", {"reasoning_effort": "medium"}),
    "gemini": Route("gemini/gemini-3.8-flash", ":generateContent"),
    "ollama": Route("ollama_chat/qwen3:8b", "/api/chat"),
}
READ_FILE = ToolSpec(
    "read_file", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}}
)
ASK = View("Be brief.", (Message("user", "Go."),), (READ_FILE,))
CALL = [("call_1", "read_file", {"path": "a"})]


def connect(server, route, **settings):
    """`route` is a key of `ROUTES`, or a model's name."""
    chosen = ROUTES.get(route) or Route(route, "")
    base = server.base(chosen.name.partition("/")[0])
    usual = {"api_base": base, "api_key": "test", "context_limit": 32000, "retries": 1, "retry_wait": 0}
    model = ApiModel(name=chosen.name, **(usual | chosen.settings | settings))
    model.prepare()
    return model


def turn(message):
    """`ASK`, answered by `message` and the results of its calls."""
    results = (Message("tool", "x", call_id=call.id) for call in message.calls)
    return replace(ASK, messages=(*ASK.messages, message, *results))
