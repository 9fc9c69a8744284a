# @package _global_
# Which strategy cures which way that a context goes bad?
label: failure-modes
sweep:
  - tasks.families=poisoning,distraction,confusion,clash
  - strategy=full,none,sliding,prune,compact,handoff,lazy-load,subagent
