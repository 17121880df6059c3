"""How often `--test welch` tells two agents apart, and one from itself, on draws of real seeds.

    python benchmarks/welch_power.py BETTER WORSE

Each argument is a name or a path to logs with many seeds on one task. Seeds are drawn without
replacement, and the two sides of an agent against itself share none.
"""

import argparse
import math
import sys
from collections import Counter

import numpy as np

import rlharness
from rlharness_core.records.histories import RunGroup
from rlharness_core.stats.judging import compare_groups
from rlharness_core.stats.looks import ALPHA

TARGET_SEEDS, LEAST_POWER = 20, 0.9


def verdicts(base: RunGroup, candidate: RunGroup, seeds: int, draws: int) -> Counter[str]:
    generator, found = np.random.default_rng(0), Counter[str]()
    for _ in range(draws):
        old = generator.permutation(len(base.runs))
        new = old[seeds:] if candidate is base else generator.permutation(len(candidate.runs))
        sides = [
            RunGroup(group.name, tuple(group.runs[index] for index in order[:seeds]))
            for group, order in ((base, old), (candidate, new))
        ]
        found[compare_groups(sides[0], sides[1:], test="welch")[0].verdict] += 1
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("better")
    parser.add_argument("worse")
    parser.add_argument("--seeds", type=int, nargs="+", default=[5, 10, TARGET_SEEDS])
    parser.add_argument("--draws", type=int, default=300)
    arguments = parser.parse_args()
    better, worse = rlharness.load_runs(arguments.better, arguments.worse).groups
    draws, missed = arguments.draws, False
    print("| seeds a side | the better is `better` | it differs from itself |\n|--:|--:|--:|")
    for seeds in arguments.seeds:
        power = verdicts(worse, better, seeds, draws)["better"] / draws
        alarms = 1 - verdicts(better, better, seeds, draws)["inconclusive"] / draws
        print(f"| {seeds} | {power:.1%} | {alarms:.1%} |", flush=True)
        missed |= alarms > ALPHA + 2 * math.sqrt(ALPHA * (1 - ALPHA) / draws)
        missed |= seeds == TARGET_SEEDS and power < LEAST_POWER
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
