"""Replay's error on the public logs, and the totals in its docs: python benchmarks/replay.py [FOLDER]

The folder is by default $CONTEXT_TRIALS_TEST_DATA. The exit status is 1 if a target is missed.
"""

import os
import sys
from pathlib import Path

import pandas as pd

import context_trials as ct

MIN_CALLS = 20  # of a log whose own error is judged
# These name a gateway's alias, or no model.
PRICE_AS = {
    "logs/codex/rollout.jsonl": "gpt-5",
    "logs/openhands/output.jsonl": "deepinfra/meta-llama/Llama-4-Maverick-17B-128E-Instruct-FP8",
    "logs/swe-agent/test-repo-i1.traj": "gpt-4-turbo",
}
MONEY = ["full_usd", "recorded_usd", "held_out_simulated_usd", "held_out_recorded_usd"]


def errors(data):
    """Simulated over recorded: with every call's cache counts, and on second halves without theirs."""
    full = {"full": ct.Unmanaged()}
    results = [ct.replay([data / "logs", data / "trajectories"], full)]
    results += [ct.replay(data / file, full, price_as=model) for file, model in PRICE_AS.items()]
    logs = pd.concat(result.logs.merge(result.table[["file", "input_tokens"]]) for result in results)
    logs = logs.drop_duplicates("file", keep="last").reset_index(drop=True)
    logs = logs.assign(log=logs["file"].map(lambda file: Path(file).name[:24]))
    logs = logs.assign(tokens=logs["input_tokens"] / logs["recorded_input_tokens"])
    agents = logs.dropna(subset="full_usd").groupby("agent")[["calls", *MONEY]].sum(min_count=1).reset_index()
    for table, names in ((logs, ["log", "agent", "calls", "tokens"]), (agents, ["agent", "calls"])):
        table["cost"] = table["full_usd"] / table["recorded_usd"]
        table["held out"] = table["held_out_simulated_usd"] / table["held_out_recorded_usd"]
        print(table[[*names, "cost", "held out"]].round(3).to_string(index=False), end="\n\n")
    limits = (logs["tokens"], 0.01), (agents["cost"], 0.05), (logs["cost"][logs["calls"] >= MIN_CALLS], 0.1)
    return all(((ratios.dropna() - 1).abs() <= limit).all() for ratios, limit in limits)


def totals(logs):
    """Recorded dollars beside simulated ones, on the logs that every arm gets through."""
    arms = {
        "every turn": ct.Prune(trigger=0.01, target=0.01, keep_turns=10),
        "just enough": ct.Prune(target=0.85),
        "in batches": ct.Prune(),
    }
    table = ct.replay(logs, arms).table
    table = table[(table["stop_reason"] == "done").groupby(table["file"]).transform("all")]
    each = table.drop_duplicates("file")
    print(f"{len(each)} logs of {each['turns'].sum()} turns, recorded: ${each['recorded_usd'].sum():.2f}")
    print(f"simulated, doing nothing: ${each['full_usd'].sum():.2f}")
    for arm, rows in table.groupby("arm", sort=False):
        shares = rows["cost_usd"] / rows["full_usd"]
        tokens = rows["input_tokens"].sum() / rows["recorded_input_tokens"].sum()
        print(
            f"simulated, pruning {arm}: ${rows['cost_usd'].sum():.2f}, "
            f"{shares.min():.2f} to {shares.max():.2f} of each log, "
            f"{tokens:.0%} of the tokens, {rows['at_risk_turns'].sum()} turns at risk"
        )


def main():
    data = sys.argv[1] if sys.argv[1:] else os.environ.get("CONTEXT_TRIALS_TEST_DATA")
    if not data:
        print("CONTEXT_TRIALS_TEST_DATA is not set, so there are no logs to measure on")
        return False
    met = errors(Path(data))
    totals(Path(data, "trajectories"))
    return not met


if __name__ == "__main__":
    sys.exit(main())
