"""What one seed showed."""

from dataclasses import dataclass

from rlharness_core.checking.result import CheckWarning, Divergence, Replay
from rlharness_core.records.verdicts import Verdict


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    summary: str
    advice: str = ""
    divergence: Divergence | None = None
    moment: float | None = None
    """Of the divergence, in the head's traced run."""
    replay: Replay | None = None
    warnings: tuple[CheckWarning, ...] = ()
