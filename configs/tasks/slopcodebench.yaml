# @package _global_
# SlopCodeBench, from a clone of gabeorlanski/scb-problems.
tasks:
  _target_: context_trials.tasks.slopcodebench.SlopCodeBench

system_prompt: >-
  You are a software engineer who builds a program from its specification. There is no network, so nothing can be
  installed. Nobody can answer questions, so keep using the tools until the work is done. A reply without a tool call
  ends your work on a request, and the files as you left them are your answer to it.
max_turns: 800
