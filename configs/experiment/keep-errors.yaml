# @package _global_
# Does an agent repeat a mistake once it has been pruned away?
label: keep-errors
sweep:
  - tasks.families=dead_end
arms:
  keep: [strategy=prune, strategy.errors=keep]
  remove: [strategy=prune, strategy.errors=remove]
  rewind: [strategy=prune, strategy.errors=rewind]
