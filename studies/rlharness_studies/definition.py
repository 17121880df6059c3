"""A study: what is trained, which settings are tried, and how they are scored."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from rlharness_core.execution.command import fill
from rlharness_core.experiments.command import Command, Job, in_each_env
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.records.secrets import Secrets, find_secrets
from rlharness_studies.space import Range, Space, space_size

Sampler = Literal["grid", "tpe", "random"]
DEFAULT_SAMPLED_TRIALS = 30
LAST_EVALUATION = "last evaluation"


@dataclass(frozen=True)
class Objective:
    """The score of a run, and whether its compute is a second objective."""

    summary: Literal["return", "final", "auc"] = "return"
    """`final` and `auc` are as in `compare`. `return` is the last evaluation, or else `final`."""
    metric: str | None = None
    lower_is_better: bool = False
    with_compute: bool = False

    @property
    def sign(self) -> int:
        return -1 if self.lower_is_better else 1

    @property
    def name(self) -> str:
        """What the score is called, unless it turns out to be the `LAST_EVALUATION`."""
        if self.metric:
            return f"{'mean' if self.summary == 'auc' else 'final'} {self.metric}"
        return "area under the curve" if self.summary == "auc" else "final return"


@dataclass(frozen=True)
class Study:
    """It has an experiment, or a command and the `settings` of its placeholders."""

    name: str
    space: Space
    seeds: tuple[int, ...]
    held_out_seeds: tuple[int, ...]
    experiment: Experiment | None = None
    command: tuple[str, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    objective: Objective = Objective()
    sampler: Sampler = "grid"
    sampler_seed: int = 0
    most_trials: int | None = None
    parallel_trials: int = 4
    prune: bool = False
    finalists: int = 3
    storage: str | None = None
    tasks: tuple[str, ...] = ()
    """Empty unless there are several."""
    python: str | None = None
    held_out_seeds_given: bool = True

    def as_begun(self, stored: Mapping[str, Any] | None) -> "Study":
        """With the fresh seeds of its stored identity, unless the user has named some."""
        seeds = (stored or {}).get("definition", {}).get("held_out_seeds")
        if self.held_out_seeds_given or not seeds:
            return self
        return replace(self, held_out_seeds=tuple(seeds))

    def jobs(self, params: Mapping[str, Any]) -> dict[str, Job]:
        """What trains one setting, for each task. The only task has the name `""`."""
        job = self.experiment or Command(self.name, self.command, self.settings, self.seeds)
        per_task = in_each_env(job.with_settings(params), self.tasks)
        return dict(zip(self.tasks or [""], per_task, strict=True))

    @property
    def runs_per_seed(self) -> int:
        return len(self.tasks) or 1

    @property
    def trials(self) -> int:
        """How many settings are tried. None is tried twice, since it would only repeat itself."""
        usual = math.inf if self.sampler == "grid" else DEFAULT_SAMPLED_TRIALS
        return int(min(self.most_trials or usual, space_size(self.space)))

    @property
    def first_seeds(self) -> int:
        """How many seeds a trial runs before it can be pruned."""
        return max(2, math.ceil(len(self.seeds) / 3)) if self.prune else len(self.seeds)

    @property
    def expected_score_name(self) -> str:
        """The score's name for a study that has not stored one."""
        evaluates = self.experiment is not None and self.experiment.eval_episodes > 0
        is_return = self.objective.summary == "return" and not self.objective.metric
        return LAST_EVALUATION if evaluates and is_return else self.objective.name

    def gains(self, scores: Sequence[float]) -> list[float]:
        """The scores, turned so that higher is better."""
        return [self.objective.sign * score for score in scores]

    def secrets(self) -> Secrets:
        return find_secrets(fill(self.command, self.settings), self.settings)

    def identity(self) -> dict[str, Any]:
        """What a stored study's name stands for. Only the other keys may change between runs."""
        space = {
            key: asdict(dimension) if isinstance(dimension, Range) else dimension.values
            for key, dimension in self.space.items()
        }
        experiment = self.experiment
        return {
            "trainer": experiment and experiment.trainer,
            "eval_episodes": experiment and experiment.eval_episodes,
            "eval_every_env_steps": experiment and experiment.eval_every_env_steps,
            "command": self.command,
            "settings": dict(self.settings),
            "space": space,
            "seeds": self.seeds,
            "held_out_seeds": self.held_out_seeds,
            "objective": asdict(self.objective),
            "sampler": self.sampler,
            "sampler_seed": self.sampler_seed,
            "prune": self.prune,
            "tasks": self.tasks or None,
        }


@dataclass(frozen=True)
class Prepared:
    """A study that has been checked against its trainer or command."""

    study: Study
    """With the trainer's own names and types for its keys."""
    default: Mapping[str, Any]
    """The value of each searched key that a winner must beat."""
    default_overrides: Mapping[str, Any]
    """What makes that default out of the study's settings."""
    code: Mapping[str, str]
    """A digest of each of the trainer's source files."""
    epochs: Mapping[str, Any] = field(default_factory=dict)
    """The experiment's own actor and critic epochs, where it has them."""
    warnings: tuple[str, ...] = ()
