"""Test whether a trainer keeps the promises of the protocol, by training it a few times."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from rlharness_core.conformance.policy_sample import PolicySample
from rlharness_core.conformance.short_runs import (
    ShortRun,
    describe_difference,
    seed_global_generators,
    short_runs,
)
from rlharness_core.experiments.configs import build_config, import_object, one_line
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.experiments.validation import close, has_environment, resolve
from rlharness_core.records.histories import EPISODE_RETURN
from rlharness_core.running.checkpoints import (
    dump_checkpoint,
    fingerprint,
    has_diverged,
    load_checkpoint,
)
from rlharness_core.running.evaluation import global_random_state_kept, mean_returns, text_samples
from rlharness_core.running.single_seed import SingleSeedGroup
from rlharness_core.running.updates import MAX_STALLED_UPDATES

Status = Literal["kept", "broken", "skipped"]


@dataclass(frozen=True)
class ProtocolCheck:
    """One promise of the protocol, and what testing it showed."""

    name: str
    status: Status
    detail: str


class _BrokenError(Exception):
    pass


class _SkippedError(Exception):
    pass


def try_promises(experiment: Experiment, updates: int) -> tuple[ProtocolCheck, ...]:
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
        return first, *(ProtocolCheck(name, "skipped", "it has to run first") for name in others)
    return first, *(_outcome(name, test) for name, test in others.items())


def _outcome(name: str, test: Callable[[], str]) -> ProtocolCheck:
    try:
        return ProtocolCheck(name, "kept", test())
    except _SkippedError as reason:
        return ProtocolCheck(name, "skipped", str(reason))
    except _BrokenError as reason:
        return ProtocolCheck(name, "broken", str(reason))
    except (Exception, SystemExit) as error:
        return ProtocolCheck(name, "broken", one_line(error))


class _Tests:
    """Each test returns what it saw, or raises.

    Trainers run one after another, because each may rely on the global generators, as in a run.
    """

    def __init__(self, experiment: Experiment, updates: int) -> None:
        self.unrepeatable = "" if resolve(experiment).reproducible else "declared not reproducible"
        self.trainer_class = import_object(experiment.trainer)
        self.config, _ = build_config(self.trainer_class, experiment.settings)
        self.seed, self.other_seed = experiment.seeds[0], experiment.seeds[0] + 1
        self.has_environment = has_environment(self.trainer_class, self.config)
        self.updates = updates
        self.reference = ShortRun(0, {}, "")

    @contextmanager
    def trainer(self, seed: int, global_seed: int = 0) -> Iterator[SingleSeedGroup]:
        seed_global_generators(global_seed)
        trainer = SingleSeedGroup(self.trainer_class(self.config, seed))
        try:
            yield trainer
        finally:
            close(trainer)

    def train(
        self,
        trainer: SingleSeedGroup,
        updates: int,
        after_update: Callable[[], object] = lambda: None,
    ) -> ShortRun:
        return short_runs(trainer, 1, updates, self.config.total_env_steps, after_update)[0]

    def alone(self, seed: int, global_seed: int = 0) -> ShortRun:
        with self.trainer(seed, global_seed) as trainer:
            return self.train(trainer, self.updates)

    def runs(self) -> str:
        """Make the reference run. A warm-up that changes no parameter is added to its length."""
        with self.trainer(self.seed) as trainer:
            initial, warm_up = fingerprint(trainer.state_dict(0)), 0
            while (step := self.train(trainer, 1)).fingerprint == initial:
                warm_up += 1
                if not step.updates or warm_up > trainer.env_steps + MAX_STALLED_UPDATES:
                    raise _BrokenError(
                        "the parameters in state_dict() never change; "
                        "put the trained weights under its key `parameters`"
                    )
        self.updates += warm_up
        with self.trainer(self.seed) as trainer:
            self.reference = self.train(trainer, self.updates)
            if has_diverged(trainer.state_dict(0)):
                raise _BrokenError("a parameter became NaN or infinite")
            env_steps = trainer.env_steps
        self.updates = self.reference.updates
        if env_steps <= 0:
            raise _BrokenError(f"env_steps must count all steps so far, but stays at {env_steps}")
        has_curve = EPISODE_RETURN in self.reference.curves
        note = "" if has_curve else f"; no `{EPISODE_RETURN}` yet, which comparisons need"
        return f"{self.updates} updates, {env_steps:,.0f} env steps{note}"

    def seed_repeats(self) -> str:
        self._need_repeats()
        if difference := describe_difference(self.reference, self.alone(self.seed, global_seed=1)):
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
                env_steps, state = saved.env_steps, saved.state_dict(0)
                checkpoint, expected = dump_checkpoint(state), fingerprint(state)
                rest = self.train(saved, self.updates - point + 1)
            with self.trainer(self.seed, global_seed=1) as loaded:
                loaded.load_state_dict(0, load_checkpoint(checkpoint))
                if loaded.env_steps != env_steps:
                    raise _BrokenError("load_state_dict() does not restore env_steps")
                if fingerprint(loaded.state_dict(0)) != expected:
                    raise _BrokenError("load_state_dict() does not restore the parameters")
                resumed = self.train(loaded, rest.updates)
                if not loaded.exact_resume:
                    inexact = inexact or "`exact_resume` is false"
            if not inexact and (difference := describe_difference(rest, resumed)):
                raise _BrokenError(
                    f"loaded after update {point}: {difference}; state_dict() lacks something, "
                    "such as optimizer state, a random stream, a counter or the environment"
                )
        if inexact:
            raise _SkippedError(f"it loads and goes on; exactness is not tested: {inexact}")
        return f"goes on exactly from update {', '.join(map(str, points))}"

    def policy(self) -> str:
        if not self.has_environment:
            raise _SkippedError("it has no environment, and evaluates itself")
        sample = PolicySample(self.trainer_class, self.config, observations=200)
        with self.trainer(self.seed) as trainer:
            early = trainer.policy(0)
            actions = sample.actions(early)
            if sample.actions(early) != actions:
                raise _BrokenError("it gives other actions when asked again; take the greedy one")
            self.train(trainer, self.updates)
            if sample.actions(early) != actions:
                raise _BrokenError("later updates change its actions; let it copy the weights")
            if sample.actions(trainer.policy(0)) == actions:
                raise _SkippedError("training has changed no greedy action yet; raise --updates")
        return f"valid, greedy and frozen on {len(actions)} observations"

    def evaluation(self) -> str:
        self._need_repeats()
        sample = PolicySample(self.trainer_class, self.config, 10) if self.has_environment else None
        with self.trainer(self.seed) as trainer:

            def evaluate_and_save() -> None:
                trainer.state_dict(0)
                if sample is None:
                    mean_returns(trainer, self.trainer_class, self.config, {0: self.seed}, 2)
                else:
                    with global_random_state_kept():
                        sample.actions(trainer.policy(0))
                if hasattr(self.trainer_class, "text_samples"):
                    text_samples(trainer, 0)

            evaluated = self.train(trainer, self.updates, evaluate_and_save)
        if difference := describe_difference(self.reference, evaluated):
            raise _BrokenError(
                f"with evaluating and saving after each update: {difference}; they must not "
                "draw from training's streams, update a normaliser or switch a module's mode"
            )
        return "evaluating and saving leave training as it was"

    def group(self) -> str:
        if not hasattr(self.trainer_class, "group"):
            raise _SkippedError("it trains one seed at a time")
        self._need_repeats()
        seeds = [self.other_seed, self.seed]
        expected = [self.alone(self.other_seed), self.reference]
        group = self.trainer_class.group(self.config, seeds)
        try:
            together = short_runs(group, len(seeds), self.updates, self.config.total_env_steps)
        finally:
            close(group)
        for seed, alone, grouped in zip(seeds, expected, together, strict=True):
            if difference := describe_difference(alone, grouped):
                raise _BrokenError(f"seed {seed} alone and in a group: {difference}")
        return "each seed of a group ends as it does alone"

    def _need_repeats(self) -> None:
        if self.unrepeatable:
            raise _SkippedError(self.unrepeatable)
