"""One-sided bounds on the difference of two means, candidate minus base. Higher is better.

The two bounds guard against different mistakes. The lower one lets a change pass, so it has to
hold when the candidate has a rare collapse that no seed has shown yet. The upper one blames a
change, so it has to hold when both sides have the same distribution, whatever its shape.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

_LARGEST_BETA_SHAPE = 1e5


class Sample(NamedTuple):
    """The moments of one side's scores. `_replace(seeds=n)` imagines n seeds like these."""

    seeds: int
    mean: float
    second: float
    """Σ (x − x̄)² / n, and likewise the next two."""
    third: float
    fourth: float

    @classmethod
    def of(cls, scores: NDArray[np.float64]) -> Self:
        seeds = scores.size
        mean = float(scores.sum()) / seeds
        offsets = scores - mean
        squares = offsets * offsets
        sums = offsets @ offsets, squares @ offsets, squares @ squares
        return cls(seeds, mean, *(float(total) / seeds for total in sums))

    @property
    def variance_of_mean(self) -> float:
        """s² / n, and 0 for one seed."""
        return self.second / max(self.seeds - 1, 1)


def lower_bound(base: Sample, candidate: Sample, worst: float, best: float, alpha: float) -> float:
    """The α-quantile of Σ wᵢ xᵢ − Σ vⱼ yⱼ, with flat Dirichlet weights w and v.

    x is the candidate's scores and one imagined seed at `worst`; y is the base's scores and one
    imagined seed at `best`. For one side this is Gaffke's bound on a bounded mean, and for scores
    of two values it is Clopper and Pearson's. The quantile is that of the beta distribution with
    the same four cumulants, so no random number is drawn.
    """
    x = _weighted_mean_cumulants(candidate, worst)
    y = _weighted_mean_cumulants(base, best)
    difference, variance = x[0] - y[0], x[1] + y[1]
    if not (variance**2):
        return difference
    skew, kurtosis = (x[2] - y[2]) / variance**1.5, (x[3] + y[3]) / variance**2
    return difference + math.sqrt(variance) * _standard_beta_quantile(skew, kurtosis, alpha)


def upper_bound(base: Sample, candidate: Sample, alpha: float) -> float:
    """x̄ − ȳ + t · se, by Welch's formula or by Student's pooled one, whichever is higher.

    Welch's alone is too low when the smaller side happens to hold no bad seed.
    """
    if min(base.seeds, candidate.seeds) < 2:
        return math.inf
    pooled_freedom = base.seeds + candidate.seeds - 2
    pooled = (base.seeds * base.second + candidate.seeds * candidate.second) / pooled_freedom
    pooled_error = math.sqrt(pooled * (1 / base.seeds + 1 / candidate.seeds))
    half_width = -special.stdtrit(pooled_freedom, alpha) * pooled_error
    if base.variance_of_mean + candidate.variance_of_mean:
        error, freedom = _welch_error(base, candidate)
        half_width = max(half_width, -special.stdtrit(freedom, alpha) * error)
    return float(candidate.mean - base.mean + half_width)


def welch_test(base: Sample, candidate: Sample, alpha: float) -> tuple[float, float]:
    """The two-sided p-value of t = (x̄ − ȳ) / se, and the half-width of the interval at 1 − α.

    If no seed differs from the others of its side, t does not exist. The p-value is then the exact
    one of a permutation test, 2 / C(m + n, m), and the interval is a point or has no ends.
    """
    difference = candidate.mean - base.mean
    if min(base.seeds, candidate.seeds) < 2:
        return 1.0, math.inf
    rounding = (1e-12 * max(abs(base.mean), abs(candidate.mean))) ** 2
    if base.variance_of_mean + candidate.variance_of_mean <= rounding:
        p_value = 2 / math.comb(base.seeds + candidate.seeds, base.seeds)
        half_width = 0.0 if p_value < alpha else math.inf
        return p_value if difference**2 > rounding else 1.0, half_width
    error, freedom = _welch_error(base, candidate)
    p_value = float(2 * special.stdtr(freedom, -abs(difference) / error))
    return p_value, float(-special.stdtrit(freedom, alpha / 2) * error)


def _welch_error(base: Sample, candidate: Sample) -> tuple[float, float]:
    """se = √(v₁ + v₂) and ν = (v₁ + v₂)² / Σ vᵢ² / (nᵢ − 1), where vᵢ = sᵢ² / nᵢ."""
    variance = base.variance_of_mean + candidate.variance_of_mean
    shares = [(side.variance_of_mean / variance, side.seeds) for side in (base, candidate)]
    return math.sqrt(variance), 1 / sum(share**2 / (seeds - 1) for share, seeds in shares)


def _weighted_mean_cumulants(sample: Sample, imagined: float) -> tuple[float, float, float, float]:
    """Of Σ wᵢ xᵢ over the N = n + 1 scores, whose mean is m₁ and central moments m₂, m₃, m₄:

    κ₁ = m₁                κ₃ = 2 m₃ / ((N + 1)(N + 2))
    κ₂ = m₂ / (N + 1)      κ₄ = (3 N m₂² + 6 m₄) / ((N + 1)(N + 2)(N + 3)) − 3 κ₂²
    """
    seeds, _, second, third, fourth = sample
    points = seeds + 1
    mean = sample.mean + (imagined - sample.mean) / points
    shift, offset = sample.mean - mean, imagined - mean
    m2 = (seeds * (second + shift**2) + offset**2) / points
    m3 = (seeds * (third + 3 * shift * second + shift**3) + offset**3) / points
    shifted_fourth = fourth + 4 * shift * third + 6 * shift**2 * second + shift**4
    m4 = (seeds * shifted_fourth + offset**4) / points
    variance = m2 / (points + 1)
    rising = (points + 1) * (points + 2)
    moment = (3 * points * m2**2 + 6 * m4) / (rising * (points + 3))
    return mean, variance, 2 * m3 / rising, moment - 3 * variance**2


def _standard_beta_quantile(skew: float, kurtosis: float, probability: float) -> float:
    """A quantile of the beta distribution with mean 0, variance 1, skew γ and excess kurtosis κ.

        ν = a + b = 3 (κ − γ² + 2) / (3γ² / 2 − κ)
        b − a = ν (ν + 2) γ / √((ν + 2)² γ² + 16 (ν + 1))

    No beta distribution has κ ≥ 3γ² / 2. A very large ν gives the nearest one there.
    """
    total = _LARGEST_BETA_SHAPE
    if kurtosis < 1.5 * skew**2:
        total = min(total, 3 * (kurtosis - skew**2 + 2) / (1.5 * skew**2 - kurtosis))
    lean = (total + 2) * skew / math.hypot((total + 2) * skew, 4 * math.sqrt(total + 1))
    a, b = total * (1 - lean) / 2, total * (1 + lean) / 2
    spread = math.sqrt(a * b / (total + 1)) / total
    return float((special.betaincinv(a, b, probability) - a / total) / spread)
