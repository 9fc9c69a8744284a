# @package _global_
# The published needle sweep: one needle to a text, up to the local model's limit less its reserved output.
defaults:
  - override /tasks: needle

tasks:
  similarity: literal
  haystack: generated
  count: 16
  depths: 4

sweep:
  - tasks.length=250,500,1000,2000,4000,8000
  - tasks.distractors=0,4
