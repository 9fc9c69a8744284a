# @package _global_
# rot-agent for a hosted model. It sends hundreds of millions of input tokens: raise budget_usd.
defaults:
  - override /tasks: workday-rot

tasks:
  input_budget: 32000
  chores: 30
  digits: 6
  distractors: 4
  hops: 1

max_turns: 400

sweep:
  - tasks.length=12000,24000,48000,96000
  - strategy=full,none,sliding,prune,compact,handoff,lazy-load,subagent
