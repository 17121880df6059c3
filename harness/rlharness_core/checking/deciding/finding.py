"""What is asked of one seed, and what it showed."""

from dataclasses import dataclass

from rlharness_core.checking.allowing import Allowed
from rlharness_core.checking.outputs.comparing import OutputComparison
from rlharness_core.checking.result import CheckWarning, Divergence, Explanation, Replay
from rlharness_core.checking.trace import Trace
from rlharness_core.probe.wire.signals import Kind
from rlharness_core.records.verdicts import PASSING, Verdict

Place = tuple[str, int]
"""A file and a line of the head."""


@dataclass(frozen=True)
class Question:
    """All that a decision depends on beside its evidence."""

    allowed: Allowed
    takes_seed: bool = False
    mentions_draws: bool = False
    """Whether a line that was changed or moved has to do with random numbers."""
    seed_files: frozenset[str] = frozenset()
    """Changed files in which a changed line has to do with seeds, if the command takes one."""
    set_lines: frozenset[Place] = frozenset()
    """Changed lines whose result may depend on the order of a set."""
    resumes: bool = False
    """Whether both sides have a second command."""


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    summary: str
    base: Trace
    head: Trace
    advice: str = ""
    divergence: Divergence | None = None
    time_ns: float | None = None
    """Of the divergence, in `head`."""
    replay: Replay | None = None
    warnings: tuple[CheckWarning, ...] = ()
    differences: tuple[Kind, ...] = ()
    """The kinds that were found, allowed or not."""
    allowed: tuple[str, ...] = ()
    """What was found and allowed, in words."""
    seeds_may_settle: bool = True
    """Whether a test of learning over seeds can answer what this leaves open."""
    outputs: OutputComparison | None = None
    output: str = ""
    """The end of what a side that failed printed."""
    explanation: Explanation = Explanation()  # noqa: RUF009

    @property
    def passes(self) -> bool:
        return self.verdict in PASSING["rounding"]
