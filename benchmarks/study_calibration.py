"""How often a study names a winner, on simulated scores: python benchmarks/study_calibration.py

Each study is a 4 × 4 grid of epochs with the default at (4, 4), as in `epochs-cartpole`. The
scores are drawn; the finalists are chosen and judged by the code that a real study uses.

With --whole N, it instead runs N small studies of a synthetic trainer from start to end.
"""

import argparse
import contextlib
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

import rlharness
from rlharness_core.records.study_result import HeldOut, Trial
from rlharness_studies.statistics import difference
from rlharness_studies.tasks import common_scale, with_totals
from rlharness_studies.winner import choose_finalists, judge_finalists

Draw = Callable[[Generator, int], NDArray[np.float64]]
"""Scores for a number of seeds, with a row for each cell."""

CELLS = [{"actor_epochs": a, "critic_epochs": c} for a, c in product((1, 2, 4, 8), repeat=2)]
DEFAULT = CELLS.index({"actor_epochs": 4, "critic_epochs": 4})
THREE_TASKS = {"small": 0.001, "usual": 1.0, "large": 1000.0}


def normal(generator: Generator, seeds: int) -> NDArray[np.float64]:
    return generator.normal(400, 40, (len(CELLS), seeds))


def shared_luck(generator: Generator, seeds: int) -> NDArray[np.float64]:
    return normal(generator, seeds) + generator.normal(0, 80, seeds)


def skewed(generator: Generator, seeds: int) -> NDArray[np.float64]:
    return -generator.lognormal(5, 1, (len(CELLS), seeds))


def collapsing(generator: Generator, seeds: int) -> NDArray[np.float64]:
    return normal(generator, seeds) * (generator.random((len(CELLS), seeds)) > 0.1)


def saturated(generator: Generator, seeds: int) -> NDArray[np.float64]:
    return np.minimum(normal(generator, seeds), 380)


def solved_or_not(generator: Generator, seeds: int) -> NDArray[np.float64]:
    return generator.integers(0, 2, (len(CELLS), seeds)).astype(float)


def one_gambler(rate: float) -> Draw:
    """Equal means, but the first cell scores 0 on a share of the seeds and higher on the rest."""

    def draw(generator: Generator, seeds: int) -> NDArray[np.float64]:
        scores = generator.normal(450, 15, (len(CELLS), seeds))
        scores[0] *= (generator.random(seeds) > rate) / (1 - rate)
        return scores

    return draw


def one_better(deviations: float) -> Draw:
    def draw(generator: Generator, seeds: int) -> NDArray[np.float64]:
        scores = normal(generator, seeds)
        scores[0] += 40 * deviations
        return scores

    return draw


EQUALLY_GOOD: dict[str, Draw] = {
    "normal": normal,
    "luck shared by all settings": shared_luck,
    "skewed": skewed,
    "one seed in ten collapses": collapsing,
    "saturated": saturated,
    "solved or not": solved_or_not,
}
UNEQUAL: dict[str, Draw] = {
    **{
        f"equal means, one setting collapses on 1 seed in {n}": one_gambler(1 / n)
        for n in (5, 10, 20, 50)
    },
    "one setting better by 1 standard deviation": one_better(1),
    "one setting better by 2 standard deviations": one_better(2),
}


def winner_rate(
    draw: Draw,
    studies: int,
    seeds: int,
    held_out_seeds: int,
    tasks: Mapping[str, float] | None = None,
) -> float:
    """`tasks` gives the factor on each task's scores, for a study over several."""
    generator, winners = np.random.default_rng(0), 0

    def drawn(count: int) -> list[dict[str, Any]]:
        """Each cell's scores, as keywords of a trial."""
        if not tasks:
            return [{"scores": tuple(row)} for row in draw(generator, count).tolist()]
        rows = {task: (factor * draw(generator, count)).tolist() for task, factor in tasks.items()}
        return [{"task_scores": {t: tuple(rows[t][n]) for t in tasks}} for n in range(len(CELLS))]

    for _ in range(studies):
        searched, fresh = drawn(seeds), drawn(held_out_seeds)
        trials = [Trial(n, CELLS[n], "complete", **scores) for n, scores in enumerate(searched)]
        finalists = choose_finalists(with_totals(trials), CELLS[DEFAULT], 3, 1, by_front=False)
        numbers = [DEFAULT, *(trial.number for trial in finalists)]
        entries = [HeldOut(CELLS[n], **fresh[n]) for n in numbers]
        winners += judge_finalists(with_totals(entries, common_scale(trials)), 1)[1] is not None
    return winners / studies


def naive_rate(draw: Draw, studies: int, seeds: int) -> float:
    """How often the search's best cell beats the default by a t-test on the search's own seeds."""
    generator, winners = np.random.default_rng(0), 0
    for _ in range(studies):
        scores = draw(generator, seeds)
        winners += difference(scores[scores.mean(axis=1).argmax()], scores[DEFAULT]).low > 0
    return winners / studies


class Indifferent:
    """A trainer whose return is a fresh draw from one distribution, whatever its settings."""

    @dataclass(frozen=True)
    class Config:
        env: str = "CartPole-v1"
        total_env_steps: int = 1
        actor_epochs: int = 1
        critic_epochs: int = 1
        study_index: int = 0

    def __init__(self, config: Config, seed: int) -> None:
        entropy = (seed, config.actor_epochs, config.critic_epochs, config.study_index)
        self.generator, self.env_steps = np.random.default_rng(entropy), 0

    def update(self) -> dict[str, float]:
        self.env_steps += 1
        return {"episode_return": self.generator.normal(400, 40)}

    def policy(self) -> Callable[[object], int]:
        return lambda observation: 0

    def state_dict(self) -> dict[str, int]:
        return {"env_steps": self.env_steps}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.env_steps = state["env_steps"]


def whole_studies(studies: int) -> int:
    """How many studies of `Indifferent` name a winner."""
    table = {
        "experiment": {"trainer": f"{Path(__file__).stem}:Indifferent", "eval_episodes": 0},
        "space": {"actor_epochs": [1, 2], "critic_epochs": [1, 2]},
        "seeds": "0-1",
        "held_out_seeds": "1000-1003",
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        results = (
            rlharness.study(table, name=f"study-{n}", settings={"study_index": n}, jobs=1)
            for n in range(studies)
        )
        verdicts = [result.verdict for result in results]
    assert "error" not in verdicts
    return verdicts.count("winner")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=5_000, help="for each figure")
    parser.add_argument("--whole", type=int, metavar="N", help="a few seconds each")
    arguments = parser.parse_args()
    if arguments.whole:
        print(f"{whole_studies(arguments.whole)} of {arguments.whole} studies named a winner")
        return
    studies = arguments.studies
    print("| scores | 32 fresh seeds | 32, three tasks | 16 | 3 | best cell, by its own seeds |")
    print("|---|---|---|---|---|---|")
    for name, draw in {**EQUALLY_GOOD, **UNEQUAL}.items():
        designs = ((32, None), (32, THREE_TASKS), (16, None), (3, None))
        rates = [winner_rate(draw, studies, 8, fresh, tasks) for fresh, tasks in designs]
        rates.append(naive_rate(draw, studies, 8))
        print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)


if __name__ == "__main__":
    main()
