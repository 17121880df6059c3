"""Test whether a trainer keeps the promises of the protocol, by training it a few times."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from rlharness_core.conformance.quiz import Quiz
from rlharness_core.conformance.traces import (
    Trace,
    first_difference,
    row_of,
    seed_global_generators,
    train,
)
from rlharness_core.experiments.configs import build_config, import_object, one_line
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.experiments.validation import close, resolve
from rlharness_core.records.histories import EPISODE_RETURN
from rlharness_core.running.checkpoints import (
    dump_checkpoint,
    fingerprint,
    has_diverged,
    load_checkpoint,
)
from rlharness_core.running.evaluation import global_random_state_kept
from rlharness_core.running.training import MAX_STALLED_UPDATES

Status = Literal["kept", "broken", "skipped"]


@dataclass(frozen=True)
class Promise:
    """One promise of the protocol, and what testing it showed."""

    name: str
    status: Status
    detail: str


class _BrokenError(Exception):
    pass


class _SkippedError(Exception):
    pass


def try_promises(experiment: Experiment, updates: int) -> tuple[Promise, ...]:
    """Test each promise in turn. This runs the trainer in the calling process."""
    tests = _Tests(experiment, updates)
    first = _outcome("runs", tests.runs)
    others = {
        "seed-repeats": tests.seed_repeats,
        "seeds-differ": tests.seeds_differ,
        "save-load": tests.save_load,
        "policy": tests.policy,
        "evaluation": tests.evaluation,
        "group": tests.group,
    }
    if first.status == "broken":
        return first, *(Promise(name, "skipped", "it has to run first") for name in others)
    return first, *(_outcome(name, test) for name, test in others.items())


def _outcome(name: str, test: Callable[[], str]) -> Promise:
    try:
        return Promise(name, "kept", test())
    except _SkippedError as reason:
        return Promise(name, "skipped", str(reason))
    except _BrokenError as reason:
        return Promise(name, "broken", str(reason))
    except (Exception, SystemExit) as error:
        return Promise(name, "broken", one_line(error))


class _Tests:
    """Each test returns what it saw, or raises.

    Two trainers never take turns: a trainer may own the global generators, as it does in a run.
    """

    def __init__(self, experiment: Experiment, updates: int) -> None:
        self.unrepeatable = "" if resolve(experiment).reproducible else "declared not reproducible"
        self.trainer_class = import_object(experiment.trainer)
        self.config, _ = build_config(self.trainer_class, experiment.settings)
        self.seed, self.other_seed = experiment.seeds[0], experiment.seeds[0] + 1
        self.updates = updates
        self.reference = Trace([], "")

    @contextmanager
    def trainer(self, seed: int, global_seed: int = 0) -> Iterator[Any]:
        seed_global_generators(global_seed)
        trainer = self.trainer_class(self.config, seed)
        try:
            yield trainer
        finally:
            close(trainer)

    def train(self, trainer: Any, updates: int) -> Trace:
        return train(trainer, updates, self.config.total_env_steps)

    def alone(self, seed: int, global_seed: int = 0) -> Trace:
        with self.trainer(seed, global_seed) as trainer:
            return self.train(trainer, self.updates)

    def runs(self) -> str:
        """Also adds any warm-up, in which the parameters stay as they are, to `updates`."""
        with self.trainer(self.seed) as trainer:
            initial, warm_up = fingerprint(trainer.state_dict()), 0
            while (step := self.train(trainer, 1)).fingerprint == initial:
                warm_up += 1
                if not step.rows or warm_up > trainer.env_steps + MAX_STALLED_UPDATES:
                    raise _BrokenError(
                        "the parameters in state_dict() never change; "
                        "put the trained weights under its key `parameters`"
                    )
        self.updates += warm_up
        with self.trainer(self.seed) as trainer:
            self.reference = self.train(trainer, self.updates)
            if has_diverged(trainer.state_dict()):
                raise _BrokenError("a parameter became NaN or infinite")
        env_steps = [row["env_steps"] for row in self.reference.rows]
        self.updates = len(env_steps)
        if not env_steps or env_steps[-1] <= 0 or env_steps != sorted(env_steps):
            raise _BrokenError(f"env_steps must count all steps so far, but went {env_steps[-6:]}")
        has_curve = any(EPISODE_RETURN in row for row in self.reference.rows)
        note = "" if has_curve else f"; no `{EPISODE_RETURN}` yet, which comparisons need"
        return f"{self.updates} updates, {env_steps[-1]:,.0f} env steps{note}"

    def seed_repeats(self) -> str:
        self._need_repeats()
        if difference := first_difference(self.reference, self.alone(self.seed, global_seed=1)):
            self.unrepeatable = "a seed has to repeat first"
            raise _BrokenError(
                f"seed {self.seed} twice: {difference}; seed torch, NumPy, `random`, the "
                "environment's reset and its action space from `seed`"
            )
        return f"seed {self.seed} gives the same metrics and parameters twice"

    def seeds_differ(self) -> str:
        seeds = f"seeds {self.seed} and {self.other_seed}"
        if self.alone(self.other_seed).fingerprint == self.reference.fingerprint:
            raise _BrokenError(f"{seeds} end with the same parameters; use the `seed` argument")
        return f"{seeds} end with different parameters"

    def save_load(self) -> str:
        points = sorted({0, self.updates // 2, self.updates - 1})
        inexact = self.unrepeatable
        for point in points:
            with self.trainer(self.seed) as saved:
                self.train(saved, point)
                env_steps, state = saved.env_steps, saved.state_dict()
                checkpoint, expected = dump_checkpoint(state), fingerprint(state)
                rest = self.train(saved, self.updates - point + 1)
            with self.trainer(self.seed, global_seed=1) as loaded:
                loaded.load_state_dict(load_checkpoint(checkpoint))
                if loaded.env_steps != env_steps:
                    raise _BrokenError("load_state_dict() does not restore env_steps")
                if fingerprint(loaded.state_dict()) != expected:
                    raise _BrokenError("load_state_dict() does not restore the parameters")
                resumed = self.train(loaded, len(rest.rows))
                if not getattr(loaded, "exact_resume", True):
                    inexact = inexact or "`exact_resume` is false"
            if not inexact and (difference := first_difference(rest, resumed, point)):
                raise _BrokenError(
                    f"loaded after update {point}: {difference}; state_dict() lacks something, "
                    "such as optimizer state, a random stream, a counter or the environment"
                )
        if inexact:
            raise _SkippedError(f"it loads and goes on; exactness is not tested: {inexact}")
        return f"goes on exactly from update {', '.join(map(str, points))}"

    def policy(self) -> str:
        quiz = Quiz(self.trainer_class, self.config, observations=200)
        with self.trainer(self.seed) as trainer:
            early = trainer.policy()
            actions = quiz.answers(early)
            if quiz.answers(early) != actions:
                raise _BrokenError("it gives other actions when asked again; take the greedy one")
            self.train(trainer, self.updates)
            if quiz.answers(early) != actions:
                raise _BrokenError("later updates change its actions; let it copy the weights")
            if quiz.answers(trainer.policy()) == actions:
                raise _SkippedError("training has changed no greedy action yet; raise --updates")
        return f"valid, greedy and frozen on {len(actions)} observations"

    def evaluation(self) -> str:
        self._need_repeats()
        quiz, rows = Quiz(self.trainer_class, self.config, observations=10), []
        with self.trainer(self.seed) as trainer:
            for _ in range(self.updates):
                step = self.train(trainer, 1)
                rows += step.rows
                with global_random_state_kept():
                    quiz.answers(trainer.policy())
        if difference := first_difference(self.reference, Trace(rows, step.fingerprint)):
            raise _BrokenError(
                f"with policy() and state_dict() after each update: {difference}; they must not "
                "draw from training's streams, update a normaliser or switch a module's mode"
            )
        return "evaluating and saving leave training as it was"

    def group(self) -> str:
        if not hasattr(self.trainer_class, "group"):
            raise _SkippedError("it trains one seed at a time")
        self._need_repeats()
        seeds = [self.other_seed, self.seed]
        expected = [self.alone(self.other_seed), self.reference]
        group, updates = self.trainer_class.group(self.config, seeds), []
        try:
            for _ in range(self.updates):
                updates.append([row_of(metrics, group.env_steps) for metrics in group.update()])
            fingerprints = [fingerprint(group.state_dict(index)) for index in range(len(seeds))]
        finally:
            close(group)
        for index, seed in enumerate(seeds):
            together = Trace([rows[index] for rows in updates], fingerprints[index])
            if difference := first_difference(expected[index], together):
                raise _BrokenError(f"seed {seed} alone and in a group: {difference}")
        return "each seed of a group ends as it does alone"

    def _need_repeats(self) -> None:
        if self.unrepeatable:
            raise _SkippedError(self.unrepeatable)
