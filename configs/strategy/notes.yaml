# A notes file that the agent keeps. For a stack, such as notes+sliding.
_target_: context_trials.strategies.notes.Notes
note: ${prompts.notes.note}
