"""The delay that `serve` adds before a reply's first byte, beside that of litellm's own proxy.

    python -m venv /tmp/litellm && /tmp/litellm/bin/pip install 'litellm[proxy]'
    python benchmarks/serve.py --litellm /tmp/litellm/bin/litellm

Everything runs on loopback. The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import json
import os
import random
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

import httpx

from context_trials.harness.proxy.sessions import OPENAI_TOKENIZER

TOKENS, RESULTS, STREAMS = 100_000, 100, 64
TARGET = 1 / 3  # of litellm's delay
SOURCE = Path(argparse.__file__).read_text()
ROUTE = "/v1/chat/completions"
KEY = f"sk-{secrets.token_hex(32)}"  # litellm's proxy requires one
HEADERS = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
ENVIRONMENT = {
    "LITELLM_MASTER_KEY": KEY,
    # Without these, litellm fetches tables from the network.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
    "CONTEXT_TRIALS_STATE": "state",  # in the temporary folder
}


class Provider(ThreadingHTTPServer):
    """Sends a first event at once, and the rest when `go_on` is set."""

    daemon_threads, request_queue_size = True, 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.go_on, self.open_streams = threading.Event(), set[Handler]()
        self.go_on.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: Provider

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.server.open_streams.add(self)
        try:
            self.event({"choices": [{"index": 0, "delta": {"role": "assistant", "content": "OK"}}]})
            while not self.server.go_on.wait(0.2):
                self.chunk(": still here\n\n")
            self.event({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
            self.event({"choices": [], "usage": {"prompt_tokens": TOKENS, "completion_tokens": 1}})
            self.chunk("data: [DONE]\n\n")
            self.chunk("")
        except ConnectionError:
            self.close_connection = True
        finally:
            self.server.open_streams.remove(self)

    def event(self, fields: dict[str, object]) -> None:
        head = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "gpt-4o"}
        self.chunk(f"data: {json.dumps(head | fields)}\n\n")

    def chunk(self, text: str) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(text), text.encode()))

    def log_message(self, *_: object) -> None:
        pass


@cache
def result_chars() -> int:
    return round(len(SOURCE) / OPENAI_TOKENIZER.count(SOURCE) * TOKENS / RESULTS)


def conversation(seed: int, more_turns: int = 0) -> bytes:
    """About `TOKENS` of source code in tool results, and then some short turns."""
    rng = random.Random(seed)
    source, chars = SOURCE, result_chars()
    messages: list[dict[str, object]] = [{"role": "user", "content": f"Task {seed}"}]
    for number in range(RESULTS + more_turns):
        start = rng.randrange(len(source) - chars)
        text = source[start : start + (chars if number < RESULTS else 200)]
        call = {"id": f"c{number}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{number}", "content": text})
    body = {
        "model": "gpt-4o",
        "messages": messages,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    return json.dumps(body).encode()


@contextmanager
def started(command: list[str], port: int, folder: str) -> Iterator[subprocess.Popen[bytes]]:
    with (Path(folder) / f"{port}.log").open("w+") as log:
        process = subprocess.Popen(command, cwd=folder, env=os.environ | ENVIRONMENT, stdout=log, stderr=log)
        try:
            while process.poll() is None:
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            else:
                sys.exit(f"{command[0]} did not start:\n{Path(log.name).read_text()[-2000:]}")
            yield process
        finally:
            process.terminate()
            process.wait()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def first_byte_ms(http: httpx.Client, url: str, body: bytes) -> float:
    start = time.perf_counter()
    with http.stream("POST", url + ROUTE, content=body, headers=HEADERS) as response:
        chunks = response.raise_for_status().iter_raw()
        next(chunks)
        elapsed = time.perf_counter() - start
        list(chunks)
    time.sleep(0.25)  # what a proxy does after a reply must not slow the next contender
    return 1000 * elapsed


def added_delays(urls: dict[str, str], bodies: list[bytes]) -> dict[str, float]:
    """The median for each proxy, less that of the direct call. The first three requests warm them up."""
    with httpx.Client(timeout=120) as http:
        rounds = [{name: first_byte_ms(http, url, body) for name, url in urls.items()} for body in bodies]
    medians = {name: median(times[name] for times in rounds[3:]) for name in urls}
    return {name: ms - medians["direct"] for name, ms in medians.items()}


async def hold_and_hang_up(url: str, provider: Provider, bodies: list[bytes]) -> int:
    """How many streams were open at the provider at once, each with its first event at the client."""
    provider.go_on.clear()
    async with httpx.AsyncClient(timeout=300, limits=httpx.Limits(max_connections=None)) as http:
        requests = [http.build_request("POST", url + ROUTE, content=body, headers=HEADERS) for body in bodies]
        responses = await asyncio.gather(*(http.send(request, stream=True) for request in requests))
        streams = [response.raise_for_status().aiter_raw() for response in responses]
        await asyncio.gather(*map(anext, streams))
        return len(provider.open_streams)


def open_files(process: subprocess.Popen[bytes]) -> int:
    return len(list(Path(f"/proc/{process.pid}/fd").iterdir()))


def megabytes(process: subprocess.Popen[bytes]) -> int:
    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") // 2**20


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--litellm", required=True, help="the litellm command, with the proxy extra installed"
    )
    parser.add_argument("--requests", type=int, default=15, help="for each median")
    arguments = parser.parse_args()
    provider, our_port, their_port = Provider(), free_port(), free_port()
    urls = {
        "direct": provider.url,
        "serve": f"http://127.0.0.1:{our_port}",
        "litellm": f"http://127.0.0.1:{their_port}",
    }
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory())
        target = {"model": "openai/gpt-4o", "api_base": f"{provider.url}/v1", "api_key": "unused"}
        config = {"model_list": [{"model_name": "gpt-4o", "litellm_params": target}]}
        (Path(folder) / "litellm.yaml").write_text(json.dumps(config))
        flags = f"--config litellm.yaml --host 127.0.0.1 --port {their_port} --telemetry False"
        cleanup.enter_context(started([arguments.litellm, *flags.split()], their_port, folder))
        settings = f"strategy=prune window=200000 upstream={provider.url} port={our_port}"
        command = [sys.executable, "-m", "context_trials.harness.cli.main", "serve", *settings.split()]
        ours = cleanup.enter_context(started(command, our_port, folder))

        numbers = range(arguments.requests + 3)
        cases = {
            "the next turn of a conversation": [conversation(0, turns) for turns in numbers],
            "a conversation seen for the first time": [conversation(1 + seed) for seed in numbers],
        }
        print(
            f"Milliseconds added before the first byte, at {TOKENS:,} tokens (median of {arguments.requests})"
        )
        met = True
        for name, bodies in cases.items():
            delays = added_delays(urls, bodies)
            ratio = delays["serve"] / delays["litellm"]
            figures = f"serve {delays['serve']:6.1f}  litellm {delays['litellm']:6.1f}"
            print(f"  {name:40} {figures}  ratio {ratio:.2f}")
            met &= ratio <= TARGET

        files = open_files(ours)
        bodies = [conversation(1000 + seed) for seed in range(STREAMS)]
        for _ in range(2):
            held = asyncio.run(hold_and_hang_up(urls["serve"], provider, bodies))
            time.sleep(2)
            left, leaked = len(provider.open_streams), open_files(ours) - files
            print(
                f"{held} streams open at once. After hanging up: {left} open at the provider, "
                f"{leaked:+} open files, {megabytes(ours)} MB"
            )
            met &= held == STREAMS and not left and leaked <= 0
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
