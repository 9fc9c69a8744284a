# A generated Python package, and a question whose answer lies at the end of a chain of imports.
_target_: context_trials.tasks.repo.Repo
name: repo
seed: 0
count: 8
limit: null
ids: null
modules: 12
functions: 3  # in each module
hops: 1  # imports between the named file and the value
