"""What a comparison of two groups of runs found.

Differences are always candidate minus base, in the metric's units. Where lower is better, a
positive difference is therefore a loss.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from rlharness_core.records.estimate import Estimate
from rlharness_core.records.histories import RunGroup
from rlharness_core.records.verdicts import PASSING, Verdict
from rlharness_core.stats.frames import frame
from rlharness_core.stats.margins import DEFAULT_MARGIN, Margin
from rlharness_core.stats.stratified import RankTest

if TYPE_CHECKING:
    import pandas as pd

Criterion = Literal["final", "area"]
Test = Literal["no-worse", "welch"]
CRITERION_NAMES: dict[Criterion, str] = {"final": "final value", "area": "area under the curve"}


@dataclass(frozen=True)
class SideSummary:
    """One group's scores on one criterion in one environment, with 95% intervals."""

    labels: tuple[str, ...]
    scores: tuple[float, ...]
    """One for each label. A run that diverged or crashed has the score of a collapse."""
    collapsed: tuple[bool, ...]
    """For each label, whether the run diverged or crashed."""
    mean: Estimate
    interquartile_mean: Estimate


@dataclass(frozen=True)
class ComparisonRow:
    """The test of one criterion in one environment."""

    env: str | None
    criterion: Criterion
    verdict: Verdict
    difference: float
    interval: tuple[float, float]
    """The bounds that decide the verdict."""
    margin: float
    """The loss that is accepted, never negative."""
    limit: float
    """The margin as a difference: `-margin`, or `+margin` where lower is better."""
    probability_of_improvement: Estimate
    """That a candidate's seed beats a base's. The intervals of all rows hold at once."""
    base: SideSummary
    candidate: SideSummary
    env_steps: tuple[int, int]
    """The range that the curves were compared on."""
    seeds_needed: int | None = None
    p_value: float | None = None
    """For Welch's test: two-sided, and corrected for the other rows as `interval` is."""
    uncorrected_p_value: float | None = None


@dataclass(frozen=True)
class Comparison:
    """One candidate judged against a base."""

    verdict: Verdict
    summary: str
    """The verdict's reason, in one sentence."""
    metric: str
    lower_is_better: bool
    base: RunGroup = field(repr=False)
    candidate: RunGroup = field(repr=False)
    rows: tuple[ComparisonRow, ...] = field(default=(), repr=False)
    """Empty only for `error`."""
    deciding: ComparisonRow | None = field(default=None, repr=False)
    """The row that `difference`, `interval`, `margin` and `seeds` are about."""
    seeds_needed: int | None = None
    """For `inconclusive`: about how many seeds a side would decide it, if any number would."""
    notes: tuple[str, ...] = ()
    """Sentences on what a reader should know: diverged seeds, unequal lengths."""
    advice: str = ""
    """What to do next."""
    has_margin: bool = True
    """False where the margin is a percentage and the base shows no gain to take it of."""
    output: str = ""
    """For `error`: the end of what the failed run printed."""
    test: Test = "no-worse"
    accepted_loss: Margin = field(default=DEFAULT_MARGIN, repr=False)
    """The margin as it was asked for, before it was put in the units of any task."""
    final_points: int | None = None
    """How many last points make a final value. None for those of the last tenth."""
    rank_test: RankTest | None = None
    """For Welch's test on several tasks: the test across them, with its p corrected likewise."""

    @property
    def passed(self) -> bool:
        return self.verdict in PASSING["no-worse"]

    @property
    def difference(self) -> float | None:
        return self.deciding.difference if self.deciding else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.deciding.interval if self.deciding else None

    @property
    def margin(self) -> float | None:
        return self.deciding.margin if self.deciding else None

    @property
    def seeds(self) -> tuple[int, int]:
        """How many seeds of the base and of the candidate were judged."""
        row = self.deciding
        return (len(row.base.scores), len(row.candidate.scores)) if row else (0, 0)

    def records(self) -> list[dict[str, Any]]:
        """One flat record for each environment and criterion."""
        return [
            {
                "base": self.base.name,
                "candidate": self.candidate.name,
                "env": row.env,
                "metric": self.metric,
                "criterion": row.criterion,
                "verdict": row.verdict,
                **_columns("difference", Estimate(row.difference, *row.interval)),
                "margin": row.margin,
                **_columns("probability_of_improvement", row.probability_of_improvement),
                "base_seeds": len(row.base.scores),
                **_columns("base_mean", row.base.mean),
                **_columns("base_iqm", row.base.interquartile_mean),
                "candidate_seeds": len(row.candidate.scores),
                **_columns("candidate_mean", row.candidate.mean),
                **_columns("candidate_iqm", row.candidate.interquartile_mean),
                "first_env_step": row.env_steps[0],
                "last_env_step": row.env_steps[1],
                "seeds_needed": row.seeds_needed,
                "p_value": row.p_value,
                "uncorrected_p_value": row.uncorrected_p_value,
            }
            for row in self.rows
        ]

    def score_records(self) -> list[dict[str, Any]]:
        """One flat record for each run and criterion."""
        return [
            {
                "base": self.base.name,
                "candidate": self.candidate.name,
                "side": side,
                "env": row.env,
                "run": label,
                "criterion": row.criterion,
                "score": score,
                "collapsed": collapsed,
            }
            for row in self.rows
            for side, runs in (("base", row.base), ("candidate", row.candidate))
            for label, score, collapsed in zip(
                runs.labels, runs.scores, runs.collapsed, strict=True
            )
        ]

    @property
    def table(self) -> "pd.DataFrame":
        """`records` as a frame."""
        return frame(self.records())

    @property
    def scores(self) -> "pd.DataFrame":
        """`score_records` as a frame."""
        return frame(self.score_records())

    def to_json(self) -> dict[str, Any]:
        """Everything but the runs themselves, as plain data."""
        return {
            "verdict": self.verdict,
            "passed": self.passed,
            "summary": self.summary,
            "base": self.base.name,
            "candidate": self.candidate.name,
            "test": self.test,
            "metric": self.metric,
            "lower_is_better": self.lower_is_better,
            "difference": self.difference,
            "interval": self.interval,
            "margin": self.margin,
            "seeds": self.seeds,
            "seeds_needed": self.seeds_needed,
            "rows": self.records(),
            "rank_test": self.rank_test._asdict() if self.rank_test else None,
            "notes": self.notes,
            "advice": self.advice,
        }


def _columns(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
