# The lead only delegates. Each child starts with a fresh context.
_target_: context_trials.strategies.subagent.Subagent
optional: false  # the lead keeps its own tools
trace: false  # a child sees the lead's history
ranges: false  # a child returns lines of files, not prose
split: false  # a child for each part of a task
note: ${prompts.subagent.note}
child_note: ${prompts.subagent.child_note}
optional_note: ${prompts.subagent.optional_note}
trace_note: ${prompts.subagent.trace_note}
trace_wrapper: ${prompts.subagent.trace_wrapper}
ranges_note: ${prompts.subagent.ranges_note}
split_note: ${prompts.subagent.split_note}
