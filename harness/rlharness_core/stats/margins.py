"""How much worse a candidate may be, as the user wrote it."""

import math
from typing import NamedTuple

from rlharness_core.records.errors import UsageError


class Margin(NamedTuple):
    """An amount in the metric's units, or a share of what the base gains by training."""

    size: float
    relative: bool

    def in_units(self, gain: float) -> float:
        return self.size * max(gain, 0.0) if self.relative else self.size


DEFAULT_MARGIN = Margin(0.1, relative=True)


def parse_margin(margin: str | float | None) -> Margin:
    """Read `25` or `"25"` as units and `"10%"` as a share. None is the default, 10%."""
    if margin is None:
        return DEFAULT_MARGIN
    text = str(margin).strip()
    relative = text.endswith("%")
    try:
        size = float(text.removesuffix("%"))
    except ValueError:
        size = math.nan
    if not 0 <= size < math.inf:
        raise UsageError(
            f"the margin {text!r} is not a loss that could be accepted; give a size without a "
            "sign, in the metric's units (25) or as a percentage of the base's gain (10%)"
        )
    if relative and size >= 100:
        raise UsageError(
            f"a margin of {text} would pass a trainer that learns nothing; give less than 100%"
        )
    return Margin(size / 100 if relative else size, relative)
