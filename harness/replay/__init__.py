"""Price each strategy on the logs of other agents, with the recorded actions held fixed."""
