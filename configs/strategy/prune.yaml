# Clears old tool outputs, then arguments and thinking, then prose, and only then drops turns.
_target_: context_trials.strategies.prune.Prune
trigger: 0.85
target: 0.5
every: null  # also act after this many turns without a cut
at_steps: false  # also act at each new request
keep_turns: 2
bulky_chars: 200
upto: turns  # the last stage: outputs, arguments, prose or turns
errors: clear  # or keep, remove, rewind
duplicates_first: false
output_stub: ${prompts.prune.output_stub}
text_stub: ${prompts.prune.text_stub}
dead_end: ${prompts.prune.dead_end}
