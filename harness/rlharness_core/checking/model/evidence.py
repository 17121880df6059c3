"""What a verdict rests on: the ledgers that were gathered, each under its order.

Deciding starts no process. It looks its evidence up here, and an order that has no ledger yet is
raised as `MissingEvidenceError`. The caller then carries it out, and decides again.
"""

from dataclasses import dataclass

from rlharness_core.checking.model.allowing import Allowed
from rlharness_core.checking.model.ledger import Ledger
from rlharness_core.checking.model.orders import Order, SideName


class SideError(Exception):
    """A side crashed, hung or cannot be trusted: the verdict is `error`."""

    def __init__(
        self, summary: str, advice: str = "", output: str = "", side: SideName | None = None
    ) -> None:
        super().__init__(summary)
        self.advice, self.output, self.side = advice, output, side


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
    hash_seed: int | None = None
    """The one to try with the next seed. None where only comments and layout have changed."""
    edits_numbers: bool = False
    """Whether some statement is as it was, but for a number."""
    head_repeats: bool = False
    """Whether the head is known to repeat itself."""
    tries_draws: bool = True
