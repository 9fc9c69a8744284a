# @package _global_
# Early, late, by the clock or between requests? The last two also act at 95%.
label: when-to-compact
sweep:
  - strategy.target=0  # whenever an arm acts, it summarises all but the newest turn
arms:
  at-85%: [strategy=compact, strategy.trigger=0.85]
  at-60%: [strategy=compact, strategy.trigger=0.6]
  at-95%: [strategy=compact, strategy.trigger=0.95]
  every-5-turns: [strategy=compact, strategy.trigger=0.95, strategy.every=5]
  at-steps: [strategy=compact, strategy.trigger=0.95, strategy.at_steps=true]
