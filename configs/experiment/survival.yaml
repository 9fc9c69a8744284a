# @package _global_
# Does loss build up as summaries are summarised? Facts come up at the start, and are asked for after each cut.
label: survival
tasks:
  families: [survival]
  # Every strategy cuts at least four times, and at its first cut prune can still keep the conversation.
  chores: 10
  filler_lines: 33
  input_budget: 1700
max_turns: 40
probes: 8
probe_all: true
sweep:
  - strategy=full,sliding,prune,compact,handoff

# The same words for every model. They name nothing that is asked for later: no facts, numbers or files.
# They quote the history, because a small model that is asked in its own thread calls a tool instead.
prompts:
  compact:
    system: You are a note-taker.
    prompt: |-
      Conversation:
      """
      {history}
      """

      List what the assistant has learned so far, with the details that may be needed later.
  handoff:
    system: You are a note-taker.
    goal_prompt: |-
      Work so far:
      """
      {history}
      """

      The request is: {request}
      Say in one short sentence what the request asks for.
    prompt: |-
      Conversation:
      """
      {history}
      """

      The next goal is: {goal}
      List what the assistant has learned so far, with the details that may be needed later.
