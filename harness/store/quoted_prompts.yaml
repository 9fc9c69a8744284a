# The default prompts of formats 1 and 2, by strategy. migration.py finds an arm by these exact words.
Prune:  # also of format 3
  output_stub: "[Output shown earlier and since cleared. Call the tool again if you need it.]"
  text_stub: "[cleared]"
Compact:
  prompt: |-
    <history>
    {history}
    </history>

    This history is about to be deleted, and your summary will be all that the assistant has of it. Keep what
    the user asked for, every rule and fact that they stated, decisions and their reasons, files that were
    changed, values that were found, and work that is unfinished. Copy names, paths and numbers exactly. Where
    something was corrected, keep the latest value. Carry forward what an earlier summary holds.
    Reply with the summary alone, in at most {words} words.
  fields_prompt: |-
    <history>
    {history}
    </history>

    This history is about to be deleted, and your summary will be all that the assistant has of it. Copy names,
    paths and numbers exactly. Where something was corrected, keep the latest value. Carry forward what an
    earlier summary holds. Use these fields, write "none" in an empty one, and use at most {words} words.

    Intent: (what the user asked for)
    Artifacts: (files that were read or changed, and values that were found)
    Hard constraints: (every rule and fact that the user stated)
    Next step:

Handoff:
  goal_prompt: |-
    <request>
    {request}
    </request>
    <work_so_far>
    {history}
    </work_so_far>

    In one or two sentences, state the next goal: what is still to be done to finish the request.
  prompt: |-
    <goal>
    {goal}
    </goal>
    <history>
    {history}
    </history>

    Write the brief that your colleague needs to reach the goal. Nothing else of the history carries over. Copy
    names, paths and numbers exactly. Use these fields, write "none" in an empty one, and use at most {words} words.

    Goal:
    Constraints: (rules and facts from the user that still hold, and values found that the goal depends on)
    Changed files:
    Blocker: (the exact text of the error in the way)
    Rejected options: (and why)
    Relevant files:
    Next step:
