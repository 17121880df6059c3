"""The search on a real Optuna storage, with results that arrive in an order of our choosing."""

import itertools
import random
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest

from rlharness_core.records.progress import Progress
from rlharness_core.records.study_result import Trial
from rlharness_studies import search
from rlharness_studies.database import database_url
from rlharness_studies.loading import load_study
from rlharness_studies.optuna_study import importances, open_study
from rlharness_studies.scoring import Measured
from rlharness_studies.space import Choices, grid

RANGES = {"x": {"low": 0.0, "high": 1.0}, "rate": {"low": 1e-5, "high": 1e-1, "log": True}}
NAMES = map(str, itertools.count())


class Stopped(Exception):
    pass


class Scripted:
    """Stands in for the workers: each batch's scores are a function of its setting and seeds."""

    def __init__(self, score, capacity, tasks):
        self.score, self.capacity, self.launched, self.tasks = score, capacity, [], tasks

    def launch(self, params, seeds, stage, progress):
        self.launched += [(stage, seed) for seed in seeds]
        batch = Future()
        batch.seeds = seeds
        scores = tuple(self.score(params, seed) for seed in seeds)
        error = "crashed" if None in scores else None
        by_task = {task: [1000**n * x for x in scores] for n, task in enumerate(self.tasks)}
        found = Measured(() if by_task else scores, (), params["x"], "gradient steps", error)
        batch.collect = lambda: replace(found, task_scores=by_task)
        return batch


def peak(params, seed):
    return -((params["x"] - 0.7) ** 2) + random.Random(f"{params} {seed}").gauss(0, 0.001)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    return database_url(f"sqlite:///{tmp_path_factory.mktemp('search')}/studies.db")


@pytest.fixture
def run(url, monkeypatch):
    def run(table, score=peak, *, capacity=1, order=0, stop_every=None, name=None):
        study = load_study({"command": "train", "name": name or next(NAMES), **table})
        generator, results = random.Random(order), itertools.count(1)

        def any_done(batches):
            if stop_every and next(results) % stop_every == 0:
                raise Stopped
            return generator.choice(list(batches))

        monkeypatch.setattr(search, "first_done", any_done)
        run.workers = Scripted(score, capacity, study.tasks)
        while True:
            try:
                with open_study(url, study) as stored:
                    trials = search.Search(study, stored).run(run.workers, Progress("", 1, ""))
                    assert [t.state for t in stored.trials()] == [t.state for t in trials]
                    return trials
            except Stopped:
                continue

    return run


@pytest.mark.parametrize(
    "table",
    [
        {"sampler": "tpe", "trials": 14, "prune": True, "space": RANGES},
        {"sampler": "tpe", "trials": 11, "objective": ["return", "compute"], "space": RANGES},
        {"sampler": "random", "trials": 6, "space": RANGES},
        {"sampler": "grid", "prune": True, "space": {"x": [0.7, 0.6, 0.8, 0.1, 0.75, 0.0, 0.69]}},
    ],
    ids=["tpe-pruned", "tpe-two-objectives", "random", "grid-pruned"],
)
def test_trials_are_the_same_in_any_order_and_across_interruptions(run, table):
    alone = run(table)
    assert run(table, capacity=8, order=1, stop_every=5) == alone
    assert len({str(trial.params) for trial in alone}) == table.get("trials", 7)
    assert ("pruned" in {trial.state for trial in alone}) == table.get("prune", False)


def test_the_same_holds_over_several_tasks(run):
    table = {"trials": 9, "prune": True, "space": RANGES, "env": ["small", "large"]}
    alone = run(table)
    assert run(table, capacity=8, order=1, stop_every=5) == alone
    assert {trial.state for trial in alone} == {"complete", "pruned"}
    assert all(0 <= score <= 1 for trial in alone for score in trial.scores)


def test_another_sampler_seed_gives_other_trials(run):
    table = {"sampler": "random", "trials": 2, "space": RANGES}
    assert run(table)[0].params != run({**table, "sampler_seed": 1})[0].params


def test_more_trials_extend_a_study(run):
    table = {"sampler": "tpe", "space": RANGES, "seeds": "0-1"}
    run({**table, "trials": 10}, name="extended")
    extended = run({**table, "trials": 11}, name="extended")
    assert run.workers.launched == [("trial-10", 0), ("trial-10", 1)]
    assert extended == run({**table, "trials": 11})


@pytest.mark.parametrize("lower_is_better", [False, True])
def test_tpe_closes_in_on_the_best_value(run, lower_is_better):
    sign = -1 if lower_is_better else 1
    table = {"trials": 30, "space": RANGES, "seeds": "0", "lower_is_better": lower_is_better}
    trials = run(table, lambda params, seed: sign * peak(params, seed))
    # Uniform draws are 0.29 away on average, give or take 0.05 over 15 of them.
    assert sum(abs(trial.params["x"] - 0.7) for trial in trials[15:]) / 15 < 0.17
    shares = importances(load_study({"command": "train", **table}).space, trials)
    assert shares["x"] > 0.9
    assert sum(shares.values()) == pytest.approx(1)


def test_importances_of_a_grid_are_close_to_its_exact_main_effects():
    table = np.array([[13, 16, 20, 15], [16, 17, 23, 32], [13, 15, 17, 32], [12, 15, 19, 32]])
    variances = table.mean(axis=1).var(), table.mean(axis=0).var()
    space = {"row": Choices((0, 1, 2, 3)), "column": Choices((0, 1, 2, 3))}
    trials = [Trial(0, cell, "complete", (table[tuple(cell.values())],)) for cell in grid(space)]
    assert importances(space, trials)["row"] == pytest.approx(
        variances[0] / sum(variances), abs=0.06
    )


def test_a_sampler_tries_no_setting_twice_and_keeps_to_the_steps(run):
    space = {"x": {"low": 0.1, "high": 0.3, "step": 0.1}, "sizes": [[8, 8], [4], None, "wide"]}
    trials = run({"sampler": "tpe", "trials": 50, "space": space, "seeds": "0"})
    expected = itertools.product([0.1, 0.2, 0.3], space["sizes"])
    assert sorted(str(tuple(t.params.values())) for t in trials) == sorted(map(str, expected))


def test_pruning_saves_the_later_seeds_and_never_hides_a_crash(run):
    def score(params, seed):
        return None if params["x"] == 0.05 else -peak(params, seed)

    table = {"prune": True, "lower_is_better": True, "space": {"x": [0.5, 0.6, 0.9, 0, 0.05, 0.7]}}
    trials = run(table, score, capacity=4)
    assert [trial.state for trial in trials[3:]] == ["pruned", "failed", "complete"]
    assert [seed for stage, seed in run.workers.launched if stage == "trial-3"] == [0, 1, 2]
    assert [seed for stage, seed in run.workers.launched if stage == "trial-5"] == list(range(8))
