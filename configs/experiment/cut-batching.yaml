# @package _global_
# What does masking old outputs cost, at every turn and in batches? Compare cost_usd.
label: cut-batching
sweep:
  - tasks.families=distraction,reread,chores
  - strategy.upto=outputs
arms:
  batches: [strategy=prune]
  every-turn: [strategy=prune, strategy.every=1, strategy.target=0]
  duplicates-first: [strategy=prune, strategy.duplicates_first=true]
