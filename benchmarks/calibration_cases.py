"""The simulated trainers of the calibration benchmark, and the changes made to them.

A seed is three numbers: where its curve starts, its final value and its area. Arrays of seeds
have those on their last axis.
"""

import csv
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Seeds = NDArray[np.float64]
Shape = tuple[int, ...]
Population = Callable[[np.random.Generator, Shape], Seeds]

START, FINAL, AREA = range(3)
MARGIN_SHARE = 0.1
POOL_FILE = Path(__file__).with_name("calibration_pool.csv")
POOL_LENGTHS = (25_000, 100_000)
"""The pool is scored while some of its seeds are still learning, and once all have saturated."""


def simulated(finals: Callable[[np.random.Generator, Shape], Seeds]) -> Population:
    """Curves that start near 20 and whose area is 60 to 90% of the way to their final value."""

    def draw(generator: np.random.Generator, shape: Shape) -> Seeds:
        start, final = generator.normal(20, 3, shape), finals(generator, shape)
        area = start + generator.uniform(0.6, 0.9, shape) * (final - start)
        return np.stack([start, final, area], axis=-1)

    return draw


def read_pool(env_steps: int) -> Seeds:
    """The real seeds, scored on their first `env_steps`."""
    with POOL_FILE.open() as file:
        rows = list(csv.DictReader(file))
    columns = ("start", f"final_{env_steps}", f"area_{env_steps}")
    return np.array([[float(row[column]) for column in columns] for row in rows])


def real(env_steps: int) -> Population:
    """Draws from the pool with replacement, so the pool's mean is the true mean."""
    return lambda generator, shape: generator.choice(read_pool(env_steps), shape)


POPULATIONS: dict[str, Population] = {
    "normal": simulated(lambda g, shape: g.normal(400, 50, shape)),
    "skewed": simulated(lambda g, shape: 200 + g.lognormal(4.5, 0.6, shape)),
    "two-peaked": simulated(
        lambda g, shape: np.where(g.random(shape) < 0.2, 150, 450) + g.normal(0, 20, shape)
    ),
    "saturated": simulated(lambda g, shape: np.minimum(500, g.normal(530, 50, shape))),
    **{f"CartPole, {steps // 1000}k steps": real(steps) for steps in POOL_LENGTHS},
}


@functools.cache
def true_margin(population: Population) -> float:
    """A tenth of the population's gain, from a million seeds."""
    seeds = population(np.random.default_rng(0), (1_000_000,))
    return MARGIN_SHARE * float(np.mean(seeds[:, FINAL] - seeds[:, START]))


def changed(change: str, seeds: Seeds, margin: float, generator: np.random.Generator) -> Seeds:
    """Fresh seeds of the population, as the changed trainer would have scored on them."""
    if change == "collapse":
        collapses = generator.random(seeds.shape[:-1]) < MARGIN_SHARE
        return np.where(collapses[..., None], seeds[..., START, None], seeds)
    # `shift` leaves the area alone, so that the final value has to stop it without help.
    final, area = {"none": (0, 0), "shift": (1, 0), "slower": (0, 1), "double": (2, 2)}[change]
    return seeds - margin * np.array([0, final, area])
