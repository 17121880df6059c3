"""The peers' part of the calibration benchmark. It runs in an environment of its own.

    python calibration_peers.py SCORES.npz ANSWERS.json

rliable does not import under pandas 3, so see calibration_peers.txt for what to install.
"""

import json
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
from adastop import MultipleAgentsComparator
from numpy.typing import NDArray
from rliable import library, metrics

SEEDS_A_LOOK, LOOKS = 5, 5
PERMUTATIONS = 250
"""AdaStop's default is 10,000, which takes over a second a comparison."""


def adastop(base: NDArray[np.float64], head: NDArray[np.float64], seed: int) -> tuple[bool, int]:
    """Whether AdaStop finds the head worse, and the seeds a side that it used."""
    test = MultipleAgentsComparator(SEEDS_A_LOOK, LOOKS, PERMUTATIONS, alpha=0.05, seed=seed)
    for used in range(SEEDS_A_LOOK, SEEDS_A_LOOK * LOOKS + 1, SEEDS_A_LOOK):
        test.partial_compare({"head": head[:used], "base": base[:used]}, verbose=False)
        if test.is_finished:
            break
    return "smaller" in test.decisions.values(), used


def rliable(scores: NDArray[np.float64], others: NDArray[np.float64]) -> list[float]:
    """For scores shaped [seeds, environments]: the interquartile mean, its ends, and P(X > Y)."""
    values, intervals = library.get_interval_estimates(
        {"": scores}, lambda drawn: np.array([metrics.aggregate_iqm(drawn)]), reps=10_000
    )
    improvement = metrics.probability_of_improvement(scores, others)
    return [float(x) for x in (values[""][0], *intervals[""][:, 0], improvement)]


def main() -> None:
    np.random.seed(0)  # rliable draws from the global generator, whatever state it is given.
    answers: dict[str, object] = {name: version(name) for name in ("adastop", "rliable")}
    for name, (first, second) in np.load(sys.argv[1]).items():
        if name.startswith("rliable:"):
            answers[name] = rliable(first, second)
        else:
            pairs = enumerate(zip(first, second, strict=True))
            answers[name] = [adastop(base, head, seed) for seed, (base, head) in pairs]
    Path(sys.argv[2]).write_text(json.dumps(answers))


if __name__ == "__main__":
    main()
