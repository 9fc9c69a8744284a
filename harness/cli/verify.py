"""context-trials verify"""

import argparse
from collections.abc import Mapping
from typing import Any

from context_trials.harness.audit.replay import built_in
from context_trials.harness.audit.verify import verify
from context_trials.harness.cli.terminal import say
from context_trials.harness.config.build import instantiate, make_importable
from context_trials.harness.core.strategy import Strategy


def main(arguments: argparse.Namespace) -> int:
    done = verify(arguments.run, _trusted if arguments.trust_code else built_in)
    say(f"Records: {done.episodes:,} of {done.planned:,} planned episodes, and every hash is valid.")
    if done.torn:
        say(f"Torn lines, as a crash leaves, were passed over: {done.torn}.")
    if done.errors:
        say(f"Ended in error, with no result to check: {done.errors:,}.")
    say(f"Replayed: {done.replayed:,} episodes, with the same {done.requests:,} requests and numbers.")
    for arm, why in done.not_replayed.items():
        say(f"Not replayed: {arm}: {why}.")
    if done.unchecked_stops:
        say("Not checked: where stop_early stopped, since another version's statistics decided that.")
    tables = ", ".join(str(path.relative_to(arguments.run)) for path in done.tables)
    say(f"Tables built again, and the same: {tables}.")
    if audited := done.episodes - done.errors - done.replayed:
        say(f"Verified in part: {audited:,} episodes agree with their recorded calls, but were not replayed.")
    else:
        say("Verified.")
    return 0


def _trusted(layer: Mapping[str, Any]) -> Strategy:
    make_importable(layer)
    return instantiate(layer, "strategy", Strategy)
