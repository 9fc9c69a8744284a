"""The CPU that a model call costs in our loop, beside a bare litellm loop: `make bench`.

Both run the same shell commands against one fake server on loopback. Use an idle machine. The exit status is
1 if the target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from shell_server import ShellServer

TARGET = 1.1  # times the bare loop
EPISODES, CALLS, AT_ONCE = 16, 50, 4
# Neither loop may wait for a download.
OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}


def command(who: str, url: str, folder: Path, episodes: int) -> list[object]:
    if who == "bare":
        return [sys.executable, Path(__file__).resolve().parent / "bare_loop.py", url, episodes, AT_ONCE]
    rows = ({"prompt": f"Episode {n}.", "tools": ["bash"], "expect": "Done"} for n in range(episodes))
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = (
        f"model=api model.name=openai/ours model.api_base={url} model.context_limit=9999999 "
        "model.prices.input=1 model.prices.output=5 model.prices.cache_read=0.1 budget_usd=null sandbox=host "
        f"tasks=file tasks.path=tasks.jsonl out=out system_prompt=Work. max_turns=1000 concurrency={AT_ONCE}"
    )
    return [Path(sys.prefix) / "bin/context-trials", "run", *settings.split()]


def cpu_seconds(who: str, episodes: int, calls: int) -> float:
    """Of one whole process, with the commands that it runs."""
    with tempfile.TemporaryDirectory() as name, ShellServer(folder := Path(name), calls) as server:
        words = [str(word) for word in command(who, server.url, folder, episodes)]
        env = {"PATH": os.defpath, "HOME": name, "TMPDIR": name, **OFFLINE}
        with (folder / "log").open("wb") as log:
            process = subprocess.Popen(words, cwd=folder, env=env, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        server.shutdown()
        if status:
            sys.exit(f"{who} failed:\n{(folder / 'log').read_text()[-2000:]}")
        if len(server.answered) != episodes * calls:
            sys.exit(f"{who} made {len(server.answered)} calls, not {episodes * calls}")
        return usage.ru_utime + usage.ru_stime


def milliseconds_per_call(who: str) -> float:
    """A run of one call is subtracted, which leaves out the start-up."""
    return 1000 * (cpu_seconds(who, EPISODES, CALLS) - cpu_seconds(who, 1, 1)) / (EPISODES * CALLS - 1)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4)
    rounds = parser.parse_args().rounds
    seen: dict[str, list[float]] = {"bare": [], "ours": []}
    # Interleaved, since the same run can take twice as long a minute later.
    for _ in range(rounds):
        for who, figures in seen.items():
            figures.append(milliseconds_per_call(who))
            print(f"{who}: {figures[-1]:.1f} ms", file=sys.stderr)
    bare, ours = median(seen["bare"]), median(seen["ours"])
    print(f"CPU per call, median of {rounds}: bare litellm {bare:.1f} ms, Context Trials {ours:.1f} ms.")
    print(f"That is {ours / bare:.2f} times the bare loop. The target is {TARGET}.")
    return ours > TARGET * bare


if __name__ == "__main__":
    sys.exit(main())
