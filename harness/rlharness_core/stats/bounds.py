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

_NO_SKEW = 1e-4


class Sample(NamedTuple):
    """The moments of one side's scores. `_replace(seeds=n)` imagines n seeds like these."""

    seeds: int
    mean: float
    second: float
    """Σ (x − x̄)² / n."""
    third: float
    """Σ (x − x̄)³ / n."""

    @classmethod
    def of(cls, scores: NDArray[np.float64]) -> Self:
        mean = float(scores.mean())
        offsets = scores - mean
        squares = offsets * offsets
        return cls(scores.size, mean, float(squares.mean()), float((squares * offsets).mean()))

    @property
    def variance_of_mean(self) -> float:
        """s² / n, and 0 for one seed."""
        return self.second / max(self.seeds - 1, 1)


def lower_bound(base: Sample, candidate: Sample, worst: float, best: float, alpha: float) -> float:
    """The α-quantile of Σ wᵢ xᵢ − Σ vⱼ yⱼ, with flat Dirichlet weights w and v.

    x is the candidate's scores and one imagined seed at `worst`; y is the base's scores and one
    imagined seed at `best`. For one side this is Gaffke's bound on a bounded mean, and for scores
    of two values it is Clopper and Pearson's. The quantile is that of the gamma distribution with
    the same three cumulants, so no random number is drawn.
    """
    x_mean, x_variance, x_third = _weighted_mean_cumulants(candidate, worst)
    y_mean, y_variance, y_third = _weighted_mean_cumulants(base, best)
    spread = math.sqrt(x_variance + y_variance)
    skew = (x_third - y_third) / spread**3 if spread**3 else 0.0
    return x_mean - y_mean + spread * _standard_gamma_quantile(skew, alpha)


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
    if variance := base.variance_of_mean + candidate.variance_of_mean:
        shares = [(side.variance_of_mean / variance, side.seeds) for side in (base, candidate)]
        freedom = 1 / sum(share**2 / (seeds - 1) for share, seeds in shares)
        half_width = max(half_width, -special.stdtrit(freedom, alpha) * math.sqrt(variance))
    return float(candidate.mean - base.mean + half_width)


def _weighted_mean_cumulants(sample: Sample, imagined: float) -> tuple[float, float, float]:
    """κ₁ = m₁, κ₂ = m₂ / (N + 1), κ₃ = 2 m₃ / ((N + 1)(N + 2)).

    m₁, m₂ and m₃ are the mean and the central moments of the N = n + 1 scores.
    """
    seeds, points = sample.seeds, sample.seeds + 1
    mean = sample.mean + (imagined - sample.mean) / points
    shift, offset = sample.mean - mean, imagined - mean
    second = (seeds * (sample.second + shift**2) + offset**2) / points
    third = (seeds * (sample.third + 3 * shift * sample.second + shift**3) + offset**3) / points
    return mean, second / (points + 1), 2 * third / ((points + 1) * (points + 2))


def _standard_gamma_quantile(skew: float, probability: float) -> float:
    """A quantile of the distribution with mean 0, variance 1 and this skew (Pearson's type III)."""
    if abs(skew) < _NO_SKEW:
        return float(special.ndtri(probability))
    shape = 4 / skew**2
    inverse = special.gammaincinv if skew > 0 else special.gammainccinv
    return float((inverse(shape, probability) - shape) * skew / 2)
