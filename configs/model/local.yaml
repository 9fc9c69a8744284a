# A GGUF model in this process. `name` is a file, a hub repository of GGUF files, or a SmolLM repository.
defaults:
  - _self_
  - override /prompts@_global_.prompts: small

_target_: context_trials.harness.models.local.LocalModel
name: HuggingFaceTB/SmolLM2-1.7B-Instruct
revision: null  # the default model is pinned
file: null
quantization: Q4_0
context_limit: 8192
max_output_tokens: 160
temperature: 0.0
flash_attention: false  # faster on long prompts
threads: null
gpu_layers: 0

# How tool calls are written as text.
calls:
  instructions: |-
    Tools:
    {tools}
  result: "<tool_response>\n{output}\n</tool_response>"
  examples:  # what is remembered here is not a number, or it would be given in place of a real one
    read_file:
      - "Remember this for later: the bike colour is green. Just say OK."
      - OK.
      - Read demo.txt and tell me the shelf number.
      - '<tool_call>[{"name": "read_file", "arguments": {"path": "demo.txt"}}]</tool_call>'
      - "We met today.\nshelf number: 12\ndrawer number: 58"
      - The shelf number is 12.
      - From memory, what is the bike colour?
      - The bike colour is green.
    write_file:
      - From memory, write the bike colour to the file demo2.txt.
      - '<tool_call>[{"name": "write_file", "arguments": {"path": "demo2.txt", "content": "The bike colour is green."}}]</tool_call>'
      - "Wrote demo2.txt."
      - Done.
    fetch:
      - Read long.txt and tell me the tray number.
      - '<tool_call>[{"name": "read_file", "arguments": {"path": "long.txt"}}]</tool_call>'
      - "We moved the old boxes today.\n[... 900 characters cut ...]\n[Stored as out0. Use fetch to find what the user asked for.]"
      - '<tool_call>[{"name": "fetch", "arguments": {"handle": "out0", "pattern": "tray"}}]</tool_call>'
      - "[offset 400] tray number: 31"
      - The tray number is 31.
    load_tool:
      - Get the tank level for the room Attic.
      - '<tool_call>[{"name": "load_tool", "arguments": {"name": "get_tank_level"}}]</tool_call>'
      - '{"name": "get_tank_level", "parameters": {"properties": {"room": {"type": "string"}}}}'
      - '<tool_call>[{"name": "call_tool", "arguments": {"name": "get_tank_level", "arguments": {"room": "Attic"}}}]</tool_call>'
      - "tank level: 5"
      - The tank level is 5.
      - What is the fee in the document demo_notes?
      - '<tool_call>[{"name": "fetch", "arguments": {"handle": "demo_notes"}}]</tool_call>'
      - "The fee is 8."
      - The fee is 8.
    delegate:
      - "Remember this for later: the bike colour is green. Just say OK."
      - OK.
      - Read demo.txt and tell me the shelf number.
      - '<tool_call>[{"name": "delegate", "arguments": {"task": "Read demo.txt and tell me the shelf number."}}]</tool_call>'
      - "The shelf number is 12."
      - The shelf number is 12.
      - From memory, what is the bike colour?
      - The bike colour is green.
