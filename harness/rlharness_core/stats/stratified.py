"""Van Elteren's test: Wilcoxon's rank-sum test within each task, added up over the tasks.

Ranks need no common scale for the tasks, and no shape for their scores.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

Scores = NDArray[np.float64]
_ROUNDING = 1e-12


class RankTest(NamedTuple):
    z: float
    """Positive where the candidate's seeds rank above the base's."""
    p_value: float
    """Two-sided."""
    tasks: int


def van_elteren(pairs: Iterable[tuple[Scores, Scores]]) -> RankTest:
    """For each task's (base, candidate), with m + n = N seeds and their ranks r = rank / (N + 1):

        T = Σ tasks Σ candidate's seeds (r − ½)
        V = Σ tasks m n / (N (N − 1)) · Σ all seeds (r − ½)²
        z = sign(T) (|T| − c) / √V

    Tied scores share their mean rank. The continuity correction c is half of the step by which a
    task's sum can move, on the task where that is largest. It holds the level with few seeds.
    """
    total = variance = correction = 0.0
    tasks = 0
    for base, candidate in pairs:
        tasks += 1
        seeds = base.size + candidate.size
        centred = _ranks(np.concatenate([base, candidate])) / (seeds + 1) - 0.5
        total += centred[base.size :].sum()
        variance += base.size * candidate.size / (seeds * (seeds - 1)) * float(centred @ centred)
        steps = np.diff(np.unique(centred))
        if steps.size:
            correction = max(correction, steps.min() / 2)
    if abs(total) <= correction:
        return RankTest(0.0, 1.0, tasks)
    z = math.copysign(abs(total) - correction, total) / math.sqrt(variance)
    return RankTest(z, float(2 * special.ndtr(-abs(z))), tasks)


def _ranks(scores: Scores) -> Scores:
    """1 for the lowest. Scores that differ by the rounding of a mean alone are tied."""
    order, rounding = np.sort(scores), _ROUNDING * np.abs(scores)
    below = np.searchsorted(order, scores - rounding, "left")
    not_above = np.searchsorted(order, scores + rounding, "right")
    return np.asarray((below + 1 + not_above) / 2)
