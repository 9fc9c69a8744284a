# @package _global_
# What can each strategy still answer or fetch, of the facts that it removed?
label: recovery
probes: 2
sweep:
  - strategy=sliding,prune,compact,handoff,lazy-load,subagent
