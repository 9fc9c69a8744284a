"""A fake model on loopback that has any harness run the same shell commands, and notes what it answers."""

import json
import re
import sysconfig
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

OUTPUT_BYTES, PAGES = 2500, 800


class ShellServer(ThreadingHTTPServer):
    """Each episode gets `calls` replies. All but the last print a new page of real source code."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, folder: Path, calls: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls, self.pages = calls, folder / "pages.txt"
        sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
        text = "".join(file.read_text(errors="replace") for file in sources)
        self.pages.write_bytes(text.encode("ascii", "replace")[: OUTPUT_BYTES * PAGES])
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answered: list[int] = []  # the size of each request, in tokens
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def reply(self, body: bytes) -> dict[str, object]:
        # Not parsed as JSON: on a small machine the server must leave the processor to its client.
        episode, done = int(re.findall(rb"Episode (\d+)\.", body[:2000])[0]), body.count(b'"tool_call_id"')
        page = (episode * self.calls + done) % PAGES
        command = f"dd if={self.pages} bs={OUTPUT_BYTES} skip={page} count=1 status=none"
        if done + 1 >= self.calls:
            return {"role": "assistant", "content": "Done."}
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        call = {"id": f"call_{episode}_{done}", "type": "function", "function": function}
        return {"role": "assistant", "content": "Next page.", "tool_calls": [call]}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ShellServer

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        message, tokens = self.server.reply(body), len(body) // 4
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": "tool_calls" if len(message) > 2 else "stop",
        }
        usage = {"prompt_tokens": tokens, "completion_tokens": 20, "total_tokens": tokens + 20}
        about = {"id": "c", "object": "chat.completion", "created": 1, "model": "fake"}
        data = json.dumps({**about, "choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
        self.server.answered.append(tokens)

    def log_message(self, *_: object) -> None:
        pass
