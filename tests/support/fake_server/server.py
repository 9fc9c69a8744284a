"""The HTTP server. A request's path picks its format."""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain

from fake_server import chat, gemini, messages, ollama, responses, streams
from fake_server.rules import Refused
from fake_server.script import Fail, Hang, Raw, Say

ROUTES = {
    "/chat/completions": chat,
    "/messages": messages,
    "/responses": responses,
    ":generateContent": gemini,
    "/api/chat": ollama,
}


class FakeServer(ThreadingHTTPServer):
    """`script` is a list of replies, whose last repeats, or a function from a request's body to one."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script = [Say()]
        self.requests, self.refusals = [], []
        self.paths, self.headers = [], []  # of each request. The headers have their names in lower case
        self.clients = set()  # the address and port of every connection that brought a request
        self.thinking_went_off = []  # the places in `requests` where Claude silently stopped thinking
        self.meter, self.counted = None, []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # some tests kill their client
            super().handle_error(request, address)

    def count_like(self, model, scale=1.3):
        """Count `scale` times what we do for `model`, plus the thinking kept. Each count joins `counted`."""
        from fake_server.counting import Meter  # it needs litellm, which the default mode does without

        self.meter = Meter(model, scale)

    def refuse_sender(self, wire, body, path, headers):
        """Some requests are refused only for a kind of login, or under a header."""
        try:
            if wire in (messages, responses):
                wire.check_sender(body, path, headers)
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return Fail(400, str(refusal))
        return None

    def answer(self, wire, body):
        """What the script says to do, with its token counts filled in."""
        try:
            wire.check(body)
            counted = self.meter.request(wire.read(body)) if self.meter else None
            if counted:
                self.counted.append(counted)
            if wire is messages and messages.thinking_went_off(body):
                self.thinking_went_off.append(len(self.requests) - 1)
            reply = self.next_reply(body)
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return Fail(400, str(refusal))
        if not isinstance(reply, Say):
            return reply
        if counted:
            reply = self.meter.reply(reply)
            counted.output = reply.total_output
        tokens = counted.tokens if counted else len(json.dumps(body)) // 4
        return Raw(wire.reply(body, reply, reply.prompt_tokens or tokens))

    def next_reply(self, body):
        if callable(self.script):
            return self.script(body)
        return self.script.pop(0) if len(self.script) > 1 else self.script[0]

    def base(self, provider):
        """The `api_base` for one of litellm's providers."""
        return self.url if provider in ("anthropic", "ollama_chat") else f"{self.url}/v1"

    def overrides(self, wire="openai", name="my-model"):
        base = self.base(wire)
        settings = (
            f"name={wire}/{name} api_base={base} context_limit=32000 max_output_tokens=256 retry_wait=0"
        )
        return ["model=api", *(f"model.{setting}" for setting in settings.split())]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        wire = next((wire for ending, wire in ROUTES.items() if path.endswith(ending)), None)
        if wire is None:
            self.send(404, {"error": "no such route"}, {})
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.paths.append(path)
        self.server.headers.append(headers)
        self.server.clients.add(self.client_address)
        self.server.requests.append(body)
        reply = self.server.refuse_sender(wire, body, path, headers) or self.server.answer(wire, body)
        if isinstance(reply, Hang):
            time.sleep(reply.seconds)
            self.close_connection = True
        elif isinstance(reply, Fail):
            self.send(reply.status, wire.error(reply), reply.headers)
        elif body.get("stream") and (as_events := streams.BY_ROUTE.get(path.rpartition("/")[2])):
            self.stream(as_events(body, reply.body))
        else:
            self.send(200, reply.body, {})

    def stream(self, events):
        self.send_response(200)
        if not self.path.startswith(responses.CHATGPT_BACKEND):  # which may stream with no type
            self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in chain(events, [b""]):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))

    def send(self, status, payload, headers):
        data = json.dumps(payload).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
