# @package _global_
# Where must a rule stand to outlive compaction?
label: where-rules-live
sweep:
  - tasks.families=standing
arms:
  system-prompt: [strategy=compact]
  conversation: [strategy=rules+compact]
  pinned: [strategy=rules+compact, strategy.pinned=true]
  notes-file: [strategy=rules+notes+compact]
