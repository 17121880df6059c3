"""What a verdict rests on: the ledgers that were gathered, each under its order.

Deciding starts no process. It looks its evidence up here, and an order that has no ledger yet is
raised as `MissingEvidenceError`. The caller then carries it out, and decides again.
"""

from dataclasses import dataclass

from rlharness_core.checking.model.allowing import Allowed
from rlharness_core.checking.model.ledger import Ledger
from rlharness_core.checking.model.orders import Conditions, Order, SideName
from rlharness_core.checking.model.variations import Course


class SideError(Exception):
    """A side crashed, hung or cannot be trusted: the verdict is `error`."""

    def __init__(
        self,
        summary: str,
        advice: str = "",
        output: str = "",
        side: SideName | None = None,
        *,
        updates: int = 0,
        had_begun: bool = False,
        has_hung: bool = False,
        has_diverged: bool = False,
    ) -> None:
        """`had_begun` says whether it had taken a step of an environment or an optimizer."""
        super().__init__(summary)
        self.advice, self.output, self.side = advice, output, side
        self.updates, self.had_begun, self.has_hung = updates, had_begun, has_hung
        self.has_diverged = has_diverged
        """Whether a parameter had become NaN or infinite."""


class NoStepError(SideError):
    """A side ended well, before any optimizer step."""


class MissingEvidenceError(Exception):
    def __init__(self, order: Order) -> None:
        super().__init__(order)
        self.order = order


class Evidence(dict[Order, Ledger | SideError]):
    def of(self, order: Order) -> Ledger:
        """An order that failed raises its `SideError`."""
        if order not in self:
            raise MissingEvidenceError(order)
        if isinstance(result := self[order], SideError):
            raise result
        return result


@dataclass(frozen=True)
class Question:
    """All that a decision depends on beside its evidence."""

    allowed: Allowed = Allowed()  # noqa: RUF009
    takes_seed: bool = False
    same_command: bool = True
    same_python: bool = True
    resumes_one_side: bool = False
    files_in_doubt: frozenset[str] = frozenset()
    """The changed files that syntax does not show to be harmless."""
    files_beside: frozenset[str] = frozenset()
    """Those of them that are tests, docs or examples, unless a run loads them."""
    files_with_numbers: frozenset[str] = frozenset()
    """Those in which a number was edited, or a large one added or removed."""
    variations: int = 0
    hash_seed: int = 1
    only: Conditions | None = None
    """Try just this after the plain run."""
    max_seconds: float | None = None
    """How long to run on for the trainer's end. None if that need not be seen."""
    edits_numbers: bool = False
    """Whether some statement is as it was, but for a number."""
    head_repeats: bool = False
    """Whether the head is known to repeat itself."""
    tries_draws: bool = True

    def is_harmless(self, plain: Course) -> bool:
        """Whether the plain run is enough."""
        in_doubt = self.files_in_doubt - (self.files_beside - plain.used)
        return self.same_command and self.same_python and not in_doubt
