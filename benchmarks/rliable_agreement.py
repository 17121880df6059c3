"""Set the aggregates over tasks beside rliable's, on results with as many seeds on every task.

    python benchmarks/rliable_agreement.py BASE CANDIDATE --peer-python peers/bin/python

rliable runs in an environment of its own, which calibration_peers.txt describes.
"""

import argparse
import json
import subprocess
import sys
from typing import Any

import numpy as np

RESAMPLES = 10_000
MOST_GAP = 0.1
"""How far the ends of two intervals may be apart, as a share of the interval's width.

With 2,000 resamples on each side, that is about four standard errors of the gap.
"""


def by_rliable(base: Any, candidate: Any) -> dict[str, list[float]]:
    """Each aggregate of the candidate with its interval, for scores shaped [seeds, tasks]."""
    from rliable import library, metrics

    np.random.seed(0)  # rliable draws from the global generator, whatever state it is given.
    functions = {
        "interquartile_mean": metrics.aggregate_iqm,
        "median": metrics.aggregate_median,
        "mean": metrics.aggregate_mean,
        "optimality_gap": metrics.aggregate_optimality_gap,
    }
    values, ends = library.get_interval_estimates(
        {"": candidate}, lambda x: np.array([f(x) for f in functions.values()]), reps=RESAMPLES
    )
    found = {name: [values[""][i], *ends[""][:, i]] for i, name in enumerate(functions)}
    values, ends = library.create_performance_profile({"": candidate}, [0.5], reps=2_000)
    found["profile at 0.5"] = [values[""][0], *ends[""][:, 0]]
    values, ends = library.get_interval_estimates(
        {"": (candidate, base)}, metrics.probability_of_improvement, reps=2_000
    )
    found["probability_of_improvement"] = [values[""], *ends[""][:, 0]]
    return {name: list(map(float, figures)) for name, figures in found.items()}


def main() -> int:
    if sys.argv[1:] == ["--as-peer"]:
        print(json.dumps(by_rliable(*np.array(json.load(sys.stdin)).transpose(0, 2, 1))))
        return 0
    import rlharness
    from rlharness_core.stats.aggregates import performance_profile

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs=2, metavar="NAME")
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--reference")
    parser.add_argument("--env", action="append")
    arguments = parser.parse_args()
    options = {"reference": arguments.reference, "env": arguments.env}
    across = rlharness.compare(*arguments.sources, **options).across_tasks
    ours = {
        **across.aggregates[1],
        "profile at 0.5": performance_profile(across.scores[1], np.array([0.5]))[0],
        "probability_of_improvement": across.improvements[0],
    }
    command = [arguments.peer_python, __file__, "--as-peer"]
    scores = json.dumps(np.array(across.scores).tolist())
    theirs = json.loads(subprocess.check_output(command, input=scores, text=True))
    missed = False
    print(f"| over {len(across.tasks)} tasks | rlharness | rliable |\n|---|---|---|")
    for name, own in ours.items():
        texts = ("{:.4f} ({:.4f} to {:.4f})".format(*figures) for figures in (own, theirs[name]))
        print(f"| {name} | {' | '.join(texts)} |")
        gaps = np.abs(np.subtract(own, theirs[name]))
        # A share of the runs moves in steps of one run.
        step = 1 / np.size(across.scores[1]) if name.startswith("profile") else 0
        missed |= gaps[0] > 1e-12 or gaps[1:].max() > MOST_GAP * (own.high - own.low) + step
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
