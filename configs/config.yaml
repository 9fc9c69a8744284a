defaults:
  - _self_
  - prompts: standard
  - model: local
  - strategy: none
  - tasks: workday
  - sandbox: bubblewrap
  - executor: local
  - experiment: null

window: null  # tokens, input and reserved output together. null: the suite's, or else the model's limit
window_scale: 1  # multiplies the window's input budget
trials: 1
seed: 0
out: null  # null: results/scratch/LABEL-SUITE-MODEL
label: null
concurrency: 4
budget_usd: null  # for the whole run folder
dry_run: false

# Every arm is held to these.
system_prompt: ${prompts.system}
pin_first: 0
max_turns: 100
max_model_calls: null
max_result_chars: 30000
max_turn_chars: 90000
episode_budget_usd: null
share_prefix: true
seed_per_arm: false
probes: 0  # the most facts to ask for on side branches, after each step in which a strategy acted

tools: []  # your own, offered in every task
helpers: {}  # settings for summarising and judging models, by name

# Set by an experiment.
sweep: []  # overrides, which yours replace
arms: {}  # overrides, by the name of the arm
