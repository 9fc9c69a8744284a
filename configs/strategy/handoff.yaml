# Starts a new thread from a brief that is written for the next goal.
_target_: context_trials.strategies.handoff.Handoff
trigger: 0.85
boundary_trigger: 0.7
every: null  # also act after this many turns without a cut
at_steps: false  # also act at each new request
model: null  # a cheaper model to do the writing
length: 0.15
attempts: 3
keep_cut_off: true
retry: ${prompts.writing.retry}
system: ${prompts.handoff.system}
goal_prompt: ${prompts.handoff.goal_prompt}
prompt: ${prompts.handoff.prompt}
wrapper: ${prompts.handoff.wrapper}
