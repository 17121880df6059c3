"""Which points make a run's final value, as the user wrote it and in words."""

import re

from rlharness_core.records.errors import UsageError


def parse_final(final: str | int | None) -> int | None:
    """The number of last points for `"last"`, `"last-5"` or `5`. None is the last tenth."""
    text = "tenth" if final is None else str(final).strip().lower()
    if re.fullmatch(r"(last[ _-]?)?tenth", text):
        return None
    if text == "last":
        return 1
    if found := re.fullmatch(r"(?:last[ _-]?)?([1-9][0-9]{0,8})", text):
        return int(found[1])
    raise UsageError(
        f"there is no final value {final!r}; --final takes tenth, last, or last-N, as in last-10"
    )


def final_words(points: int | None) -> str:
    if points is None:
        return "the mean of the points in the last tenth of the steps"
    return "the last point" if points == 1 else f"the mean of the last {points:,} points"
