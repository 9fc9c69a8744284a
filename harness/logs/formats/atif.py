"""ATIF, Harbor's interchange format: a step for each message, and a reply's results inside its step."""

from collections.abc import Iterator
from typing import Any

from context_trials.harness.logs.builder import MISSING, LogBuilder, text_of, tool_call
from context_trials.harness.logs.formats.chat import add_observation
from context_trials.harness.logs.log import Log, counted_call
from context_trials.harness.wire.codec import read_tool
from context_trials.harness.wire.content import Json


def is_trajectory(record: Json) -> bool:
    return str(record.get("schema_version")).startswith("ATIF") and "steps" in record


def read(name: str, trajectory: Json, parent: str = "") -> Iterator[Log]:
    """The agent's own log, then its subagents'."""
    agent, steps = trajectory.get("agent") or {}, trajectory["steps"]
    metered = any(isinstance(step, dict) and step.get("metrics") for step in steps)
    lead, side_chain, system = LogBuilder(), LogBuilder(), []

    def read_step(step: Json) -> None:
        builder = side_chain if (step.get("extra") or {}).get("is_sidechain") else lead
        text = text_of(step.get("message"))
        if step["source"] == "agent":
            _add_step(builder, step, text, agent.get("model_name"), metered)
        elif step["source"] == "system" and not builder.entries:
            system.append(text)
        else:
            managed = (step.get("extra") or {}).get("context_management") or {}
            results = (step.get("observation") or {}).get("results") or ()
            text = "\n".join([text, *(text_of(result.get("content")) for result in results)])
            builder.add_user(text, step["source"] == "system", managed.get("boundary") == "replace")

    lead.read_each(steps, read_step)
    program = str(agent.get("name") or "")
    tools = tuple(map(read_tool, agent.get("tool_definitions") or ()))
    if any(entry.call for entry in side_chain.entries):
        if not any(entry.call for entry in lead.entries):
            lead = side_chain
        else:
            yield side_chain.finish(f"{name}#side-chain", agent=program, parent=name)
    yield lead.finish(name, "\n\n".join(system) or MISSING, tools=tools, agent=program, parent=parent)
    for number, subagent in enumerate(trajectory.get("subagent_trajectories") or (), 1):
        yield from read(f"{name}#subagent-{number}", subagent, name)


def _add_step(builder: LogBuilder, step: Json, text: str, model: Any, metered: bool) -> None:
    metrics, entries = step.get("metrics") or {}, builder.entries
    used = step.get("tool_calls") or ()
    calls = [tool_call(call["tool_call_id"], call["function_name"], call.get("arguments")) for call in used]
    call = counted_call(
        step.get("model_name") or model,
        metrics.get("prompt_tokens"),
        metrics.get("cached_tokens"),
        (metrics.get("extra") or {}).get("cache_creation_input_tokens"),
        metrics.get("completion_tokens"),
        metrics.get("cost_usd"),
        at=builder.time(step.get("timestamp")),
        id=str(step.get("timestamp") or ""),
        history_only=bool(step.get("is_copied_context")) or step.get("llm_call_count") == 0,
    )
    earlier = (n for n in reversed(range(len(entries))) if entries[n].message.role != "tool")
    last = next(earlier, None)
    if metered and not metrics and not call.history_only and last is not None and entries[last].call:
        # Some writers give each tool call a step of its own, which repeats the thinking and adds a caption.
        builder.extend_reply("", calls, last)
    elif call.usage or text or calls:
        builder.add_reply(call, text, calls, step.get("reasoning_content") or "")
    for result in (step.get("observation") or {}).get("results") or ():
        if calls:
            builder.add_result(result.get("source_call_id"), text_of(result.get("content")))
        elif entries:
            add_observation(builder, text_of(result.get("content")))
