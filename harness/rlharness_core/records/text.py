"""How numbers, lists, tables and commands are written, in the terminal and in reports alike."""

import contextlib
import json
import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

MISSING = "-"

_TERMINAL_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Control characters, marks that reverse the reading direction, and undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def count(amount: int, noun: str) -> str:
    """For example `1 seed` or `2,048 optimizer steps`."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def number(value: float | None, *, signed: bool = False) -> str:
    """At least three significant digits: `12,288`, `487.3`, `0.0586`, `3.1e-5`."""
    if value is None:
        return MISSING
    size = abs(value)
    if size == 0 or 999.95 <= size < 1e12:
        digits = f"{size:,.0f}"
    elif 1e-4 <= size < 1000:
        digits = f"{size:.{3 if size < 100 else 4}g}"
    else:
        digits = scientific(size, 3)
    return ("-" if value < 0 else "+" if signed and value > 0 else "") + digits


def scientific(value: float, digits: int = 2) -> str:
    """Up to that many significant digits, without padding: `1e-4`, `3.1e-2`, `2.5`."""
    if value == 0 or not math.isfinite(value):
        return "NaN" if math.isnan(value) else f"{value:zg}"
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    return f"{float(mantissa):.{digits}g}" + (f"e{int(exponent)}" if int(exponent) else "")


def interval_text(low: float, high: float, *, signed: bool = False) -> str:
    """For example `-3.2 to +4.1`."""
    if math.isnan(low) or math.isnan(high):
        return MISSING
    return f"{number(low, signed=signed)} to {number(high, signed=signed)}"


def estimate_text(estimate: tuple[float, float, float] | None, *, signed: bool = False) -> str:
    """A value and its interval, as in `487.3 (480.1 to 494.5)`, or the value if it has none."""
    if estimate is None:
        return MISSING
    value, ends = number(estimate[0], signed=signed), interval_text(*estimate[1:], signed=signed)
    return value if ends == MISSING else f"{value} ({ends})"


def listed(words: Iterable[str], most: int = 6, conjunction: str = "and") -> str:
    """For example `a, b and c`, or `a, b and 3 more` where there are more than `most`."""
    shown = list(words)
    if len(shown) > most:
        shown[most:] = [f"{len(shown) - most:,} more"]
    return f" {conjunction} ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def first_lines(lines: Sequence[str], most: int, indent: str = "") -> list[str]:
    """The first `most` lines, followed by `and 3 more` if there are others."""
    rest = [f"{indent}and {len(lines) - most:,} more"] if len(lines) > most else []
    return [*lines[:most], *rest]


def printable(text: str) -> str:
    """The text without what a terminal or a browser would act on. Lines and tabs stay."""
    text = re.sub(r"\r\n?", "\n", _TERMINAL_COLOURS.sub("", text))
    return _UNPRINTABLE.sub("\ufffd", text)


def one_line(text: str) -> str:
    """As `printable`, with spaces for line breaks and tabs."""
    return re.sub("[\n\t\u2028\u2029]", " ", printable(text))


def table_lines(rows: Sequence[Sequence[Any]], indent: str = "") -> list[str]:
    """A table for the terminal. Columns that hold numbers are set to the right."""
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(type(v) in (int, float) for v in column) for column in zip(*rows, strict=True)]
    aligned = [
        [
            text.rjust(width) if right else text.ljust(width)
            for text, width, right in zip(row, widths, numeric, strict=True)
        ]
        for row in cells
    ]
    return [(indent + "  ".join(row)).rstrip() for row in aligned]


def _cell(value: Any) -> str:
    return number(value) if value is None or isinstance(value, float) else one_line(str(value))


def exact_text(value: Any) -> str:
    """A setting's value as `--set` reads it: text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, default=str)


def unquoted(value: Any) -> Any:
    """The number that a text such as `"3e-4"` spells. Anything else stays as it is."""
    for kind in (int, float) if isinstance(value, str) and value.lower() != "nan" else ():
        with contextlib.suppress(ValueError):
            return kind(value)
    return value


def command_line(
    subcommand: str,
    arguments: Sequence[object],
    options: Mapping[str, Any],
    user_command: Sequence[str] = (),
) -> str:
    """The shell command that repeats a call of one of rlharness's functions.

    Args:
        options: The value of each flag, by its name without the dashes. True is a bare flag, a
            list repeats the flag, a mapping repeats it with `KEY=VALUE`, and None and False are
            left out.
        user_command: The training command, which follows `--`.
    """
    flags = []
    for name, given in options.items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(given, Mapping):
            given = [f"{key}={exact_text(value)}" for key, value in given.items()]
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is True:
                flags.append(flag)
            elif value is not None and value is not False:
                flags += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
    names = [str(argument) for argument in arguments]
    if user_command:
        words = [*names, *flags, "--", *user_command]
    elif any(name.startswith("-") for name in names):
        words = [*flags, "--", *names]
    else:
        words = [*names, *flags]
    return shlex.join(["rlharness", subcommand, *words])
