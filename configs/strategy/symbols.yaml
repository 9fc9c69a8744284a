# Replaces text search with definitions and references.
_target_: context_trials.strategies.symbols.Symbols
