"""SWE-agent's trajectories: a list of chat messages, with usage only for the whole run."""

import json
from collections.abc import Iterator
from dataclasses import replace

from context_trials.harness.logs.builder import text_of
from context_trials.harness.logs.formats.chat import ChatReader
from context_trials.harness.logs.log import Log, counted_call
from context_trials.harness.wire.content import Json


def is_trajectory(record: Json) -> bool:
    return record.keys() >= {"history", "trajectory"} or record.keys() == {"attempts"}


def read(name: str, trajectory: Json) -> Iterator[Log]:
    """A run that retries has several attempts, and repeats the best of them at the top."""
    attempts = trajectory.get("attempts") or [trajectory]
    for number, attempt in enumerate(attempts):
        log = _read_attempt(f"{name}#attempt-{number + 1}" if number else name, attempt)
        yield replace(log, parent=name) if number else log


def _read_attempt(name: str, attempt: Json) -> Log:
    config = attempt.get("replay_config") or {}
    config = json.loads(config) if isinstance(config, str) else config
    model = str(((config.get("agent") or {}).get("model") or {}).get("name") or "")
    reader = ChatReader(model, users_are_tools=True)
    stats = (attempt.get("info") or {}).get("model_stats") or {}

    def read_message(message: Json) -> None:
        if message.get("is_demo"):  # it is in every request, like the system prompt
            reader.system.append(text_of(message["content"]))
        else:
            reader.read({**message, "tool_call_id": (message.get("tool_call_ids") or [None])[0]})

    reader.read_each(_sent(attempt["history"], stats.get("api_calls")), read_message)
    sent, received, usd = (stats.get(key) for key in ("tokens_sent", "tokens_received", "instance_cost"))
    total = counted_call(model, sent, None, None, received, usd)
    return reader.to_log(name, agent="swe-agent", total=total if total.usage else None)


def _sent(history: list[Json], calls: int | None) -> list[Json]:
    """At a limit or an error, the agent ends the history with a reply that no model wrote."""
    replies = [
        place
        for place, message in enumerate(history)
        if isinstance(message, dict) and message.get("role") == "assistant" and not message.get("is_demo")
    ]
    return history[: replies[-1]] if calls == len(replies) - 1 and replies else history
