"""SlopCodeBench: the agent writes a program, and extends it as its specification grows."""

from context_trials.tasks.slopcodebench.suite import SlopCodeBench

__all__ = ["SlopCodeBench"]
