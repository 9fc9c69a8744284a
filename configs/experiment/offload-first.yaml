# @package _global_
# Should a summary be the first resort, or the last?
label: offload-first
arms:
  summarise: [strategy=compact]
  offload-clear-summarise: [strategy=lazy-load+prune+compact, strategy.upto=arguments]
