# @package _global_
# Should the code be in the prompt, or be fetched, and by what kind of search?
defaults:
  - override /tasks: repo

label: preload-or-fetch
arms:
  text-search: [strategy=none]
  whole-repository: [strategy=preload, strategy.files=all]
  named-files: [strategy=preload, strategy.files=named]
  symbol-search: [strategy=symbols]
