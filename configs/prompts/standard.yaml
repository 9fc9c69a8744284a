# Prompts for capable models. A `{name}` is a slot that the strategy fills.
system: >-
  You are a careful assistant at work in a folder. Use the tools to look things up and to make changes, and
  never guess a value. When a request is done, reply briefly without a tool call.

writing:
  retry: Your last reply could not be used. Reply with plain text only, and keep it short.

prune:
  output_stub: "[Cleared: {chars} characters from {call}. Call it again if you need them.]"
  text_stub: "[Cleared: a reply of {chars} characters.]"
  dead_end: "[A dead end, since removed: I tried {tools}. {error}]"

# A prompt of `compact` or `handoff` is added to the live thread, unless it holds {history}. `system` is used only
# when the history is quoted.
compact:
  system: You keep the notes for a long working session between a user and an assistant.
  prompt: |-
    The history above is about to be deleted, and your summary will be all that the assistant has of it. Keep what
    the user asked for, every rule and fact that they stated, decisions and their reasons, files that were
    changed, values that were found, and work that is unfinished. Copy names, paths and numbers exactly. Where
    something was corrected, keep the latest value. Carry forward what an earlier summary holds.
    Reply with the summary alone, in at most {words} words. Do not call a tool.
  fields_prompt: |-
    The history above is about to be deleted, and your summary will be all that the assistant has of it. Copy names,
    paths and numbers exactly. Where something was corrected, keep the latest value. Carry forward what an
    earlier summary holds. Use these fields, write "none" in an empty one, and use at most {words} words.
    Do not call a tool.

    Intent: (what the user asked for)
    Artifacts: (files that were read or changed, and values that were found)
    Hard constraints: (every rule and fact that the user stated)
    Next step:
  # One sentence, which leaves it to the model what to keep.
  self_prompt: Do not call a tool, but summarise this conversation so that you can carry on from the summary alone.
  wrapper: |-
    Summary of the session so far:
    {text}

handoff:
  system: You write the opening brief for a colleague who takes over a working session and has seen none of it.
  goal_prompt: |-
    <request>
    {request}
    </request>

    In one or two sentences, state the next goal: what is still to be done to finish this request.
    Do not call a tool.
  prompt: |-
    <goal>
    {goal}
    </goal>

    A colleague takes over from here, and has seen none of the history above. Write the brief that they need to
    reach this goal. Nothing else carries over. Copy names, paths and numbers exactly. Use these fields, write
    "none" in an empty one, and use at most {words} words. Do not call a tool.

    Goal:
    Constraints: (rules and facts from the user that still hold, and values found that the goal depends on)
    Changed files:
    Blocker: (the exact text of the error in the way)
    Rejected options: (and why)
    Relevant files:
    Next step:
  wrapper: |-
    Brief from the previous thread:
    {text}

lazy-load:
  note: >-
    A long tool output is stored, and you see a preview and a handle. Use `fetch` to search it or to page
    through it.
  offloaded: |-
    {preview}
    [A preview. All {chars} characters are stored under the handle {handle}.]
  document_index: |-
    Attached documents. Read one with `fetch`, using its name as the handle:
    {index}
  tool_index: |-
    More tools. See one's schema with `load_tool`, then use it through `call_tool`:
    {index}

subagent:
  note: >-
    You cannot reach the workspace yourself. Use `delegate` for anything that needs files, commands, other
    tools or attached documents. Each helper starts fresh and sees none of this conversation, so put into its
    task every fact and rule that it needs, and say what it should report.
  child_note: >-
    You are a helper. Do the one task that you are given, then reply with a short report that has the exact
    values asked for. Only that reply is passed on.
  optional_note: >-
    You may use `delegate` for work whose details you will not need. Each helper starts fresh, with your tools,
    and sees none of this conversation, so put into its task every fact and rule that it needs.
  trace_note: In this session, however, each helper is also shown the conversation so far.
  trace_wrapper: |-
    <conversation>
    {history}
    </conversation>

    Your task, from the assistant in that conversation: {task}
  ranges_note: >-
    You are a helper. Do the one task that you are given, then reply only with the lines that answer it or that
    you changed, one range to a line, as path:first-last. `search` shows line numbers. Only those lines of the
    files are passed on.
  split_note: >-
    In this session you delegate with `delegate_parts`. Make each file or question in a request a task of its
    own. No helper hears from another.

tools:
  mask_note: Only some of the tools can be called at a time. If one is refused, use one that the refusal names.
  prefix_index: |-
    More tools. Add one to your tools with `add_tool`, then call it:
    {index}

recall:
  wrapper: |-
    Passages from earlier that may bear on the next request, the oldest first:
    <passages>
    {text}
    </passages>

memory:
  system: You keep an assistant's long-term notes about its user and their work.
  prompt: |-
    <notes>
    {notes}
    </notes>
    <conversation>
    {conversation}
    </conversation>

    This conversation is over, and the notes will be all that the assistant has of it. Write a note for each
    preference, rule, decision or fact in it that may matter later, one to a line, as `topic: fact`. A note
    replaces the one with the same topic, so reuse a topic to correct it or to add to it, and do not repeat a
    note that still holds. Copy names and numbers exactly, and say when something happened if the conversation
    gives a date. Reply with the new notes alone, or with the word none.
  wrapper: |-
    This is conversation {today}. Your notes from earlier ones:
    {notes}

worktrees:
  note: >-
    When a request has parts that can be done apart, give them to helpers with `work_in_parallel`, one task for
    each part. Each helper starts fresh, with your tools and its own copy of the files as they are now. It sees
    neither this conversation nor the other helpers, so put into its task every fact and rule that it needs.
    Their changes are then merged into your files, and you resolve any conflict.
  child_note: >-
    You are a helper with your own copy of the files. Others are doing other parts of the work, so change only
    what your task needs. Then reply with a short report. Your changes are merged for you.
  conflict: >-
    Its changes are in conflict with an earlier helper's in: {files}. Git's conflict markers show where, unless
    a file is binary or was removed. Resolve this before you go on.

validator:
  criteria: >-
    Check that the work does all that the request asks, that it is correct, and that it breaks nothing else.
    Use the tools to read files or run tests where that would settle a doubt. Ignore matters of style.
  prompt: |-
    You are reviewing another assistant's work.
    <request>
    {request}
    </request>
    <its_reply>
    {reply}
    </its_reply>
    <diff>
    {diff}
    </diff>

    {criteria} Your files are a copy, so a repair of yours would be lost. If you find no fault, reply with the
    one word APPROVED. Otherwise say briefly what is wrong, and where.
  self_prompt: |-
    Before you finish, review your work on my request.
    <diff>
    {diff}
    </diff>

    {criteria} Repair any fault that you find. Then give your whole reply to my request again.
  feedback: |-
    A reviewer has looked at your work on my request, and says:
    <review>
    {review}
    </review>

    Repair any fault that is real. Then give your whole reply to my request again.

rules:
  wording: "Follow this from now on: {rule}"

notes:
  note: >-
    Older parts of this conversation will be removed, and your notes file will not. Before anything else,
    use `write_note` to save each rule or fact from this conversation that you may need later and have not yet
    saved. Call `read_notes` before you write a file or answer from memory.

history:
  note: >-
    Older parts of this conversation may be summarised or removed. `search_history` still finds every line of
    the original.
