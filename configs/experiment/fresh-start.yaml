# @package _global_
# Is a new context for every request better than one that is kept for as long as it fits?
label: fresh-start
arms:
  handoff-when-full: [strategy=handoff]
  handoff-every-step: [strategy=handoff, strategy.at_steps=true]
  cleared-every-step: [strategy=sliding, strategy.at_steps=true, strategy.target=0]
