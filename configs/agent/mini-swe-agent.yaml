# mini-swe-agent. Tested with 2.4.6. It has no compaction of its own.
_target_: context_trials.harness.agents.recipe.Recipe
name: mini-swe-agent
program: mini
install: pipx install mini-swe-agent==2.4.6
version_command: >-
  "$(dirname "$AGENT_PROGRAM")/python" -c
  'from importlib.metadata import version; print(version("mini-swe-agent"))'

setup: |
  export OPENAI_API_BASE=$OPENAI_BASE_URL LITELLM_LOCAL_MODEL_COST_MAP=True
  export MSWEA_CONFIGURED=1 MSWEA_COST_TRACKING=ignore_errors MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT=1
  client=litellm limit=max_tokens
  if [ "$AGENT_PROTOCOL" = responses ]; then client=litellm_response limit=max_output_tokens; fi
command: >-
  mini -y -l 0 -m "openai/$AGENT_MODEL" -c mini.yaml -c "model.model_kwargs.$limit=$AGENT_MAX_OUTPUT"
  --model-class "$client" -t "$(cat "$AGENT_REQUEST_FILE")"
# It cannot resume, so it stays running. The request is sent as a paste, which may hold several lines.
waiting_prompt: "or Enter to quit (/h for commands) >"
next_input: "\e[200~{request}\e[201~\r"
reply: last_message

transcripts: [.config/mini-swe-agent]
