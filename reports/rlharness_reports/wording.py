"""Numbers and sentences as a page shows them."""

import math
import re
from collections.abc import Sequence

from rlharness_reports.page import Mono, Span

MISSING = "–"
_MOST_LISTED = 6


def number(value: float | None, *, signed: bool = False) -> str:
    """At least three significant digits: `12,288`, `487.3`, `0.0586`, `3.1e-5`."""
    if value is None:
        return MISSING
    if math.isnan(value):
        return "NaN"
    size = abs(value)
    if math.isinf(size):
        digits = "∞"
    elif size == 0 or 999.95 <= size < 1e12:
        digits = f"{size:,.0f}"
    elif 1e-4 <= size < 1000:
        digits = f"{size:.{3 if size < 100 else 4}g}"
    else:
        digits = scientific(size, 3)
    return ("-" if value < 0 else "+" if signed and value > 0 else "") + digits


def scientific(value: float, digits: int = 2) -> str:
    """Up to that many significant digits, without padding: `1e-4`, `3.1e-2`."""
    if value == 0 or not math.isfinite(value):
        return number(value)
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    return f"{mantissa.rstrip('0').rstrip('.')}e{int(exponent)}"


def interval(low: float | None, high: float | None, *, signed: bool = False) -> str:
    """For example `-3.2 to +4.1`."""
    if low is None or high is None or math.isnan(low) or math.isnan(high):
        return MISSING
    return f"{number(low, signed=signed)} to {number(high, signed=signed)}"


def estimate(value: float, low: float, high: float) -> str:
    """For example `487.3 (480.1 to 494.5)`, or the value alone where it has no interval."""
    ends = interval(low, high)
    return number(value) if ends == MISSING else f"{number(value)} ({ends})"


def listed(words: Sequence[str], conjunction: str = "and") -> str:
    """For example `a, b and c`. A long list ends in a count."""
    if len(words) > _MOST_LISTED:
        words = [*words[: _MOST_LISTED - 1], f"{len(words) - _MOST_LISTED + 1} more"]
    return f" {conjunction} ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def prose(message: str) -> tuple[Span, ...]:
    """A message written for the terminal, with its `quoted commands` set as code."""
    parts = re.split(r"`([^`\n]+)`", message)
    return tuple(Mono(part) if index % 2 else part for index, part in enumerate(parts) if part)


def sentence(message: str, *, capital: bool = True) -> str:
    """The message with a full stop, and with a capital unless it opens with an identifier."""
    message = message.strip()
    if capital and re.match(r"[a-z]+[ ,]", message):
        message = message[0].upper() + message[1:]
    return message if not message or message.endswith((".", "?", "!")) else f"{message}."
