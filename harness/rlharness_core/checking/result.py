"""What a check found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlharness_core.probe.wire.signals import Kind, Signal
from rlharness_core.records.verdicts import Requirement, Verdict

if TYPE_CHECKING:
    from rlharness_core.stats.comparison import Comparison


@dataclass(frozen=True)
class FileLines:
    """Lines of one file, numbered as in the head, with its path from the repository's root."""

    file: str
    lines: tuple[int, ...]

    def __str__(self) -> str:
        """For example `ppo/returns.py:12-14,31`."""
        starts = [line for line in self.lines if line - 1 not in self.lines]
        ends = [line for line in self.lines if line + 1 not in self.lines]
        spans = (f"{a}" if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))
        return f"{self.file}:{','.join(spans)}"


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
class Cause:
    """An edit that makes a difference, or that may."""

    file: str | None
    """None for a setting, a command or packages."""
    lines: tuple[int, ...]
    """As in the head. For code that was removed, the line that follows the gap."""
    text: str
    """The base's lines after `- `, and the head's after `+ `."""
    confirmed: bool = False
    """Whether undoing it was run, and removed the difference."""
    kind: str = "code"
    """`code`, `file` (one that is not Python), `setting`, `command` or `packages`."""

    @property
    def place(self) -> str:
        if self.file is None:
            return {"setting": "a setting", "command": "the command"}.get(self.kind, "the packages")
        return str(FileLines(self.file, self.lines)) if self.lines else self.file


@dataclass(frozen=True)
class Explanation:
    """What the search for causes found. `CheckResult` says what each part means."""

    causes: tuple[Cause, ...] = ()
    rest: Verdict | None = None
    limit: str = ""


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
    verdict_without_causes: Verdict | None = None
    """Of the change with its confirmed causes undone, if anything is left of it."""
    cause_search_limit: str = ""
    """Why the search for causes ended before it was done."""
