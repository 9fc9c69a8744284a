# Find one fact in a long text. See docs/rot.md.
_target_: context_trials.tasks.rot.needle.Needle
name: needle
length: 2000  # tokens of the whole request
depth: null  # from 0 to 1. null: the tasks take `depths` evenly spaced ones in turn
depths: 5
count: 20
seed: 0
limit: null
ids: null

similarity: paraphrase  # of the question to the needle: literal, paraphrase or implied
distractors: 0  # up to 4
haystack: related  # related, unrelated, code, generated, a file, a folder, or a dataset's id
shuffled: false
together: false  # one text holds a needle at every depth, so its prompts share a cached prefix

# For a dataset
column: text
subset: null
split: train
