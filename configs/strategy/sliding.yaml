# Drops the oldest whole turns.
_target_: context_trials.strategies.sliding.Sliding
trigger: 0.85
target: 0.5
every: null  # also act after this many turns without a cut
at_steps: false  # also act at each new request
