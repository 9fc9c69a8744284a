# @package _global_
# What should a lead and its children owe each other? Each arm changes one term of `required`.
label: subagent-contract
sweep:
  - tasks.families=parts,rule,reread,log
arms:
  required: [strategy=subagent]
  optional: [strategy=subagent, strategy.optional=true]
  whole-trace: [strategy=subagent, strategy.trace=true]
  line-ranges: [strategy=subagent, strategy.ranges=true]
  child-per-part: [strategy=subagent, strategy.split=true]
