"""A figure with its confidence interval."""

from typing import NamedTuple


class Estimate(NamedTuple):
    """A figure and its interval. The ends are NaN where one seed is all there is."""

    value: float
    low: float
    high: float
