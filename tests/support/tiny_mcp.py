"""An MCP server on standard input and output, with instructions and one tool."""

import json
import sys

TOOL = {
    "name": "lookup",
    "description": "Looks up a part.",
    "inputSchema": {"type": "object", "properties": {}},
}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "parts", "version": "1"},
        "instructions": "MCP-RULES",
    },
    "tools/list": {"tools": [TOOL]},
    "tools/call": {"content": [{"type": "text", "text": "MCP-RESULT"}]},
}

for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        answer = {"jsonrpc": "2.0", "id": request["id"], "result": RESULTS.get(request["method"], {})}
        print(json.dumps(answer), flush=True)
