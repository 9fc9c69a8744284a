"""How often the rot analysis raises a false alarm, and how often it finds a true cliff.

python benchmarks/rot_detection.py [SEEDS]
"""

import sys
import time

import numpy as np

from context_trials.harness.analysis.rot import find_drop

LENGTHS, PROMPTS = 8, 16


def simulate(seeds, rates, spread=0.0):
    """`rates(rng)` gives the chance of a right answer at each length. `spread` makes some tasks harder."""
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        chances = np.array(rates(rng))
        each = np.clip(chances + rng.choice([-spread, spread], (PROMPTS, 1)), 0, 1)
        yield chances, find_drop((rng.random((PROMPTS, LENGTHS)) < each).astype(float))


def quiet(seeds, rate, spread=0.0):
    runs = simulate(seeds, lambda _: [rate] * LENGTHS, spread)
    return np.mean([drop.cliff is None and drop.fallen is None for _, drop in runs])


def found(seeds, high, low):
    """The shares of seeds with the cliff, and with the effective length, at the right place."""

    def rates(rng):
        held = rng.integers(1, LENGTHS)
        return [high] * held + [low] * (LENGTHS - held)

    runs = [((chances == high).sum(), drop) for chances, drop in simulate(seeds, rates)]
    return np.mean([(drop.cliff == held - 1, drop.fallen == held) for held, drop in runs], axis=0)


def main(seeds=200):
    start, cpu = time.perf_counter(), time.process_time()
    print(f"{seeds} seeds, {LENGTHS} lengths, {PROMPTS} prompts each")
    print(f"flat at 80%: no cliff and no drop in {(flat := quiet(seeds, 0.8)):.1%} (target 95%)")
    print(f"flat at 50%: {quiet(seeds, 0.5):.1%}; with tasks at 20% and 80%: {quiet(seeds, 0.5, 0.3):.1%}")
    results = {low: found(seeds, 0.95, low) for low in (0.3, 0.6)}
    for low, (cliff, length) in results.items():
        print(f"95% to {low:.0%}: cliff found in {cliff:.1%}, effective length right in {length:.1%}")
    slides = simulate(seeds, lambda _: np.linspace(0.95, 0.3, LENGTHS))
    cliff, fallen = np.mean([(drop.cliff is not None, drop.fallen is not None) for _, drop in slides], axis=0)
    print(f"an even slide from 95% to 30%: a drop in {fallen:.1%}, a cliff in {cliff:.1%}")
    print(f"{time.perf_counter() - start:.1f} s, {time.process_time() - cpu:.1f} s of CPU")
    return flat < 0.95 or results[0.3][0] < 0.8


if __name__ == "__main__":
    sys.exit(int(main(*map(int, sys.argv[1:]))))
