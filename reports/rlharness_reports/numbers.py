"""The numbers behind a report, one a row, in columns that checks, comparisons and groups share."""

from collections.abc import Iterable
from typing import NamedTuple

from rlharness_reports.page import Table


class Number(NamedTuple):
    """One figure. The fields that do not apply to its quantity stay empty."""

    quantity: str
    group: str | None = None
    env: str | None = None
    metric: str | None = None
    criterion: str | None = None
    run: str | None = None
    env_steps: int | None = None
    optimizer_step: int | None = None
    value: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: str | None = None

    def of(
        self, quantity: str, value: float, low: float | None = None, high: float | None = None
    ) -> "Number":
        """Another figure about the same thing."""
        return self._replace(quantity=quantity, value=value, low=low, high=high)


def numbers_table(numbers: Iterable[Number]) -> Table:
    return Table(Number._fields, list(numbers))
