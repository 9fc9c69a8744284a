# Replaces older history with a summary, and keeps the recent turns.
_target_: context_trials.strategies.compact.Compact
trigger: 0.85
target: 0.5
every: null  # also act after this many turns without a cut
at_steps: false  # also act at each new request
model: null  # a cheaper model to do the writing
length: 0.15
fields: false  # fixed fields in place of prose
attempts: 3
keep_cut_off: true
retry: ${prompts.writing.retry}
system: ${prompts.compact.system}
prompt: ${prompts.compact.prompt}
fields_prompt: ${prompts.compact.fields_prompt}
wrapper: ${prompts.compact.wrapper}
