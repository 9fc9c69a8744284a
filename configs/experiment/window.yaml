# @package _global_
# Does the best strategy change with the window? The suite's own, and three others.
label: window
sweep:
  - strategy=full,none,sliding,prune,compact,handoff,lazy-load,subagent
  - window_scale=0.5,0.7,1,1.4
