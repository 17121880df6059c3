"""What a study found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from rlharness_core.records.estimate import Estimate

TrialState = Literal["running", "complete", "pruned", "failed"]

ACTOR_EPOCHS, CRITIC_EPOCHS = "actor_epochs", "critic_epochs"


@dataclass(frozen=True)
class Trial:
    """One setting on the search seeds."""

    number: int
    params: Mapping[str, Any]
    state: TrialState
    scores: tuple[float, ...] = ()
    """One for each search seed that ran, in the order of the seeds."""
    score: Estimate | None = None
    """Their mean with its 95% interval."""
    compute: float | None = None
    """The mean cost of a seed, in the study's `compute_unit`."""
    run_ids: tuple[str, ...] = ()
    error: str | None = None
    task_scores: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """With several tasks: each one's own scores, of which `scores` is the normalised mean."""

    @property
    def seeds_done(self) -> int:
        return len(next(iter(self.task_scores.values()), self.scores))


@dataclass(frozen=True)
class HeldOut:
    """One setting on the fresh seeds."""

    params: Mapping[str, Any]
    is_default: bool = False
    trial: int | None = None
    """The number of the trial that tried this setting, if one did."""
    scores: tuple[float, ...] = ()
    score: Estimate | None = None
    difference: Estimate | None = None
    """This setting minus the default. The finalists' intervals hold together at 95%."""
    verdict: Literal["better", "worse", "unclear", "default", "failed"] = "failed"
    compute: float | None = None
    run_ids: tuple[str, ...] = ()
    error: str | None = None
    task_scores: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """As for a trial."""
    task_differences: Mapping[str, Estimate] = field(default_factory=dict)
    """On each task, this setting minus the default. The tasks' intervals hold together at 95%."""


@dataclass(frozen=True)
class StudyResult:
    """The trials of a study, and how its best settings did on fresh seeds."""

    name: str
    summary: str
    """The answer, in a sentence or two."""
    trials: tuple[Trial, ...]
    held_out: tuple[HeldOut, ...]
    """The default, then the finalists in the order of their search results."""
    winner: HeldOut | None
    """None unless a finalist beat the default on the fresh seeds."""
    error: str | None
    """Why the study has no answer: no trial completed, or the default failed."""
    seeds: tuple[int, ...]
    held_out_seeds: tuple[int, ...]
    space: Mapping[str, tuple[Any, ...] | str]
    """For each key, its values, or a description of its range."""
    log_keys: tuple[str, ...] = ()
    """The keys that were sampled on a logarithmic scale."""
    sampler: str = "grid"
    settings: Mapping[str, Any] = field(default_factory=dict)
    """What all trials share."""
    score_name: str = "final return"
    lower_is_better: bool = False
    compute_unit: str = "gradient steps"
    pareto_front: tuple[int, ...] = ()
    """The trials that no other matches or beats in both score and compute, cheapest first."""
    importances: Mapping[str, float] = field(default_factory=dict)
    noise_share: float | None = None
    """How much of the variance between the trials' scores seed noise alone would give."""
    warnings: tuple[str, ...] = ()
    command: str = ""
    """The command that repeats the study."""
    storage: str = ""
    """The Optuna storage's URL, without its password."""
    experiment: Path | None = None
    """An experiment file of the winner, or of the default if nothing beat it."""
    best_command: str | None = None
    """The same for a study of a command: its placeholders filled in, but `{seed}` and `{out}`."""
    report: Path | None = None
    run_id: str | None = None
    """The study's own record in MLflow."""
    tasks: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """With several tasks: the scores that count as 0 and as 1 on each."""
    paper_files: tuple[Path, ...] = ()

    @property
    def total_name(self) -> str:
        """What `scores` holds, which with several tasks is their normalised mean."""
        return f"normalised {self.score_name}" if self.tasks else self.score_name

    @property
    def verdict(self) -> Literal["winner", "no-winner", "error"]:
        return "error" if self.error else "winner" if self.winner else "no-winner"


def setting_text(params: Mapping[str, Any]) -> str:
    """For example `actor_epochs=4 learning_rate=0.000312`."""
    return " ".join(f"{key}={value_text(value)}" for key, value in params.items())


def value_text(value: Any) -> str:
    """A setting's value, with a sampled number cut to four digits."""
    if isinstance(value, bool):
        return str(value).lower()
    sampled = isinstance(value, float) and value != float(f"{value:.7g}")
    return f"{value:.4g}" if sampled else str(value)
