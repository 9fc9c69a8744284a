"""Our overhead beside a bare litellm loop, mini-swe-agent and inspect_ai.

Run it with `make bench`, which installs the peers into an environment of their own. The exit status is 1 if
a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from shell_server import ShellServer

PEERS = {"bare": "bare.py", "mini": "mini_swe.py", "inspect": "inspect_loop.py"}
EVERYONE = (*PEERS, "ours")
OUR_BIN, PEER_BIN = Path(sys.prefix) / "bin", Path(sys.prefix) / "peers/bin"
# No contender may wait for a download. inspect_ai's tokenizer is among those that litellm ships.
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "TIKTOKEN_CACHE_DIR": f"{sysconfig.get_path('purelib')}/litellm/litellm_core_utils/tokenizers",
}
QUIET_SECONDS = 60  # a peer that has lost a connection waits ten minutes for the reply
Figures = dict[str, float]


@dataclass(frozen=True)
class Measured:
    cpu: float  # seconds, the commands' included
    span: float  # from the first request to the last reply
    megabytes: float
    answered: int


def command(who: str, server: ShellServer, folder: Path, episodes: int, at_once: int) -> list[object]:
    if who in PEERS:
        script = Path(__file__).resolve().parent / "peers" / PEERS[who]
        return [PEER_BIN / "python", script, server.url, folder / "out", episodes, at_once]
    rows = ({"prompt": f"Episode {n}.", "tools": ["bash"], "expect": "Done"} for n in range(episodes))
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    sandbox = (
        ["sandbox=host"] if who == "ours" else ["sandbox=bubblewrap", f"sandbox.readable={server.pages}"]
    )
    model = [
        "model=api",
        "model.name=openai/ours",
        f"model.api_base={server.url}",
        "model.context_limit=9999999",
    ]
    prices = ["model.prices.input=1", "model.prices.output=5", "model.prices.cache_read=0.1"]
    rest = (
        f"tasks=file tasks.path=tasks.jsonl out=out system_prompt=Work. max_turns=1000 concurrency={at_once}"
    )
    return [OUR_BIN / "context-trials", "run", *model, *prices, *sandbox, *rest.split()]


def start(words: list[object], folder: Path) -> subprocess.Popen[bytes]:
    env = {"PATH": os.defpath, "HOME": str(folder), "TMPDIR": str(folder), **OFFLINE}
    with (folder / "log").open("wb") as log:
        return subprocess.Popen(list(map(str, words)), cwd=folder, env=env, stdout=log, stderr=log)


def finish(process: subprocess.Popen[bytes], folder: Path) -> float:
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{process.args!r} failed:\n{(folder / 'log').read_text()[-2000:]}")
    return usage.ru_utime + usage.ru_stime


def stalls(process: subprocess.Popen[bytes], server: ShellServer) -> bool:
    """Wait for the process to end, and kill it if it goes quiet first. An ended one is left for `finish`."""
    while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if server.answered and time.monotonic() - server.answered[-1][1] > QUIET_SECONDS:
            process.kill()
            process.wait()
            return True
        time.sleep(0.2)
    return False


def measure(
    who: str, episodes: int, calls: int, at_once: int, latency: float = 0, kill: bool = False, again: int = 3
) -> Measured:
    with tempfile.TemporaryDirectory() as name, ShellServer(folder := Path(name), calls, latency) as server:
        words = command(who, server, folder, episodes, at_once)
        if kill:
            process = start(words, folder)
            while len(server.answered) < episodes * calls // 2 and process.poll() is None:
                time.sleep(0.002)
            process.kill()
            process.wait()
        process = start(words, folder)
        excused = who in PEERS and not kill and again > 0
        stalled = excused and stalls(process, server)
        cpu = 0 if stalled else finish(process, folder)
        server.shutdown()
        if stalled or (excused and len(server.answered) > episodes * calls):
            print(f"{who} lost a connection. The wait is not overhead, so it runs again.", file=sys.stderr)
            return measure(who, episodes, calls, at_once, latency, again=again - 1)
        if not kill and len(server.answered) != episodes * calls:
            sys.exit(f"{who} made {len(server.answered)} calls, not {episodes * calls}")
        span = max(end for _, end in server.answered) - min(came for came, _ in server.answered)
        size = sum(file.stat().st_size for file in (folder / "out").rglob("*") if file.is_file())
        return Measured(cpu, span, size / 1e6, len(server.answered))


def per_call(who: str) -> Figures:
    return {"CPU per call, ms": 1000 * (measure(who, 16, 50, 4).cpu - measure(who, 1, 1, 1).cpu) / 799}


def per_turn(who: str) -> Figures:
    """By the clock, since the CPU time of a command under bubblewrap is not counted to its parent."""
    return {"one turn, ms": 1000 * measure(who, 1, 50, 1).span / 50}


def crowd(who: str) -> Figures:
    return {"128 at once, s": measure(who, 128, 6, 128, latency=1).span}


def long_episode(who: str) -> Figures:
    run = measure(who, 1, 500, 1)
    return {"500 turns, CPU s": run.cpu, "500 turns, MB": run.megabytes}


def help_text(who: str) -> Figures:
    program = OUR_BIN / "context-trials" if who == "ours" else PEER_BIN / who
    with tempfile.TemporaryDirectory() as name:
        began = time.monotonic()
        finish(start([program, "--help"], Path(name)), Path(name))
        return {"--help, s": time.monotonic() - began}


def killed(who: str) -> Figures:
    return {"paid again": measure(who, 12, 21, 4, latency=0.05, kill=True).answered - 252}


WORK: dict[Callable[[str], Figures], tuple[str, ...]] = {
    per_call: EVERYONE,
    per_turn: ("ours", "bubblewrap"),
    crowd: EVERYONE,
    long_episode: EVERYONE,
    help_text: EVERYONE[1:],
    killed: EVERYONE[1:],
}
TARGETS: dict[str, Callable[[Figures], float]] = {
    "CPU per call, ms": lambda f: min(f["mini"], f["inspect"], 1.2 * f["bare"]),
    "128 at once, s": lambda f: 0.8 * min(f["mini"], f["inspect"]),
    "500 turns, CPU s": lambda f: 1.15 * f["bare"],
    "500 turns, MB": lambda f: 1.5 * f["inspect"],
    "--help, s": lambda f: f["mini"],
    "paid again": lambda f: 4,  # the calls in flight
}


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=[work.__name__ for work in WORK], nargs="+")
    arguments = parser.parse_args()
    seen: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    # Interleaved, since the same run can take twice as long a minute later.
    for _ in range(arguments.rounds):
        for work, contenders in WORK.items():
            for who in contenders if work.__name__ in (arguments.only or [work.__name__]) else ():
                for name, figure in work(who).items():
                    seen[name][who].append(figure)
                    print(f"{name}: {who} {figure:.2f}", file=sys.stderr)
    columns, missed = (*EVERYONE, "bubblewrap"), False
    print(f"| median of {arguments.rounds} |", *(f"{who} |" for who in columns), "target |")
    print("| --- " * (len(columns) + 2) + "|")
    for name, runs in seen.items():
        figures = {who: median(values) for who, values in runs.items()}
        verdict = ""
        if name in TARGETS:
            target = TARGETS[name](figures)
            missed |= figures["ours"] > target
            verdict = f"{target:.3g}, {'missed' if figures['ours'] > target else 'met'}"
        cells = (f"{figures[who]:.3g} |" if who in figures else "|" for who in columns)
        print(f"| {name} |", *cells, f"{verdict} |")
    return missed


if __name__ == "__main__":
    sys.exit(main())
