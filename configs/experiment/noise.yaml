# @package _global_
# How large a difference does chance alone make? One arm twice, with nothing shared.
label: noise
share_prefix: false
seed_per_arm: true
arms:
  first: [strategy=compact]
  second: [strategy=compact]
