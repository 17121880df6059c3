"""What an audit finds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from rlharness_core.records.verdicts import AuditVerdict

Status = Literal["holds", "violated", "not-tested"]


class Answer(NamedTuple):
    status: Status
    evidence: str
    advice: str = ""
    """Of a violation, the usual cause and its fix."""


def holds(evidence: str) -> Answer:
    return Answer("holds", evidence)


def violated(evidence: str, advice: str) -> Answer:
    return Answer("violated", evidence, advice)


class CannotTellError(Exception):
    """A property does not apply, or no run shows whether it holds."""


@dataclass(frozen=True)
class Property:
    name: str
    holds_if: str
    status: Status
    evidence: str
    advice: str = ""


@dataclass(frozen=True)
class Reach:
    """What the reward of an episode's last step does to the samples around it."""

    effects: dict[int, float]
    """By distance in steps, as a share of its effect on its own. Earlier steps are negative."""
    episode_steps: int

    @property
    def steps(self) -> int:
        """How many earlier steps of its episode it reaches."""
        earlier = range(1, self.episode_steps)
        return max((back for back in earlier if self.effects.get(-back)), default=0)

    @property
    def factor(self) -> float | None:
        """γλ under GAE, and γ for n-step returns."""
        return self.effects.get(-1) or None


@dataclass(frozen=True)
class AuditResult:
    name: str
    verdict: AuditVerdict
    summary: str
    command: str
    """Repeats the audit."""
    properties: tuple[Property, ...] = ()
    reach: Reach | None = None
    advice: str = ""
    output: str = ""
    """The end of what the trainer printed, if it failed."""
    report: Path | None = None

    @property
    def passed(self) -> bool:
        return self.verdict == "sound"
