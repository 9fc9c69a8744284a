# @package _global_
# Where should the schemas of many tools go? The window is the model's limit.
label: tool-loading
sweep:
  - tasks.families=toolbox
  - tasks.input_budget=null
  - tasks.catalogue=10,50,200
arms:
  up-front: [strategy=none]
  masked: [strategy=tools, strategy.schemas=masked]
  added-to-prefix: [strategy=tools, strategy.schemas=prefix]
  in-results: [strategy=tools, strategy.schemas=results]
