"""What a check found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlharness_core.changes.edits import Cause, FileLines
from rlharness_core.checking.model.variations import Variation
from rlharness_core.probe.wire.signals import Kind, Signal
from rlharness_core.records.verdicts import Requirement, Verdict

if TYPE_CHECKING:
    from rlharness_core.stats.comparison import Comparison


@dataclass(frozen=True)
class Divergence:
    """The first place where the two sides differ."""

    signal: Signal
    index: int
    """The number of the optimizer step or environment step, from 1; 0 before the first."""
    detail: str
    where: str = ""
    """The place in words: `optimizer step 1 (env step 512)`."""
    seed: int | None = None
    parameter: str | None = None
    size: float | None = None
    """The relative error, where a replay measured it."""
    same_until: str = ""
    changed_lines: tuple[FileLines, ...] = ()
    """The changed lines that had run by then."""


@dataclass(frozen=True)
class Explanation:
    """What the search for causes found. `CheckResult` says what each part means."""

    causes: tuple[Cause, ...] = ()
    rest: Verdict | None = None
    limit: str = ""
    is_only_edit: bool = False


@dataclass(frozen=True)
class CheckWarning:
    code: str
    message: str


@dataclass(frozen=True)
class Replay:
    """How far the head was from the base when each step began from the base's state."""

    tolerance: float
    largest_error: float
    errors: Mapping[str, tuple[tuple[int, float], ...]] = field(default_factory=dict)
    """For each signal, (optimizer step, largest relative error since the point before)."""
    explained_steps: tuple[int, ...] = ()
    """Optimizer steps at which a value on a threshold was shown to have flipped by rounding."""
    noise_floor: float | None = None
    """The base's largest error against itself, if it does not repeat itself bit for bit."""


@dataclass(frozen=True)
class Observed:
    """What the probe saw of the head, summed over seeds."""

    optimizer_steps: int = 0
    env_steps: int = 0
    episode_ends: int = 0
    time_limits: int = 0
    cut_short: bool = False
    """Whether the run was stopped at the budget before its own end."""


@dataclass(frozen=True)
class SideInfo:
    """One side of a check."""

    revision: str
    """As the user named it, or `working tree`."""
    commit: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    packages: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class CheckResult:
    """A verdict and its evidence."""

    name: str
    verdict: Verdict
    passed: bool
    require: Requirement
    summary: str
    """The verdict's reason, in one sentence."""
    base: SideInfo
    head: SideInfo
    command: str
    """The shell command that repeats the check."""
    seeds: tuple[int, ...] = ()
    first_divergence: Divergence | None = None
    replay: Replay | None = None
    comparison: "Comparison | None" = None
    unexercised: tuple[FileLines, ...] = ()
    never_took_effect: tuple[FileLines, ...] = ()
    """Those of them that stand for removed code that never ran, or for an unused value."""
    warnings: tuple[CheckWarning, ...] = ()
    observed: Observed = field(default_factory=Observed)
    advice: str = ""
    """What to do next."""
    output: str = ""
    """For `error`: the end of what the failed side printed."""
    diff: str = ""
    report: Path | None = None
    run_id: str | None = None
    differences: tuple[Kind, ...] = ()
    """The kinds of difference that were found, without those that follow from an earlier one."""
    allowed: tuple[str, ...] = ()
    """Those of them that `allow` excused, as `metrics:kl`."""
    compared: tuple[str, ...] = ()
    not_compared: tuple[str, ...] = ()
    """For a pass, what it covers and what it does not, in words."""
    causes: tuple[Cause, ...] = ()
    """For `changed`: the edits that cause it, likeliest first."""
    cause_is_only_edit: bool = False
    """Whether the cause needed no run to confirm it, since undoing it gives the base."""
    verdict_without_causes: Verdict | None = None
    """Of the change with its confirmed causes undone, if anything is left of it."""
    cause_search_limit: str = ""
    """Why the search for causes ended before it was done."""
    variation: Variation = ()
    """The fewest alterations that show the difference, if the user's own command does not."""
    variation_command: str = ""
    """The check that shows it with no variation, if flags can make those alterations."""
    idle_change: tuple[str, ...] = ()
    """The files with changed code or pins, if none of that took part in a run."""
    stale_sources: tuple[str, ...] = ()
    """The changed compiled sources of which both sides may have loaded one build."""
    checks: "tuple[CheckResult, ...]" = ()
    """With `each`, the result for every value. The rest is that of the gravest."""

    @property
    def untested_lines(self) -> dict[str, list[FileLines]]:
        """`unexercised` in two lists, each under what is true of it."""
        idle = {place.file: place.lines for place in self.never_took_effect}
        unrun = (
            FileLines(p.file, tuple(n for n in p.lines if n not in idle.get(p.file, ())))
            for p in self.unexercised
        )
        return {
            "changed lines that never ran": [place for place in unrun if place.lines],
            "removals and edited values that never took effect": list(self.never_took_effect),
        }
