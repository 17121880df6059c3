"""Plain tables for a terminal."""

from collections.abc import Sequence
from typing import Any


def columns(rows: Sequence[Sequence[Any]], indent: str = "") -> list[str]:
    """Aligned lines. Columns that hold numbers go to the right, and None is a dash."""
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(type(v) in (int, float) for v in column) for column in zip(*rows, strict=True)]
    aligned = [
        [
            text.rjust(w) if right else text.ljust(w)
            for text, w, right in zip(row, widths, numeric, strict=True)
        ]
        for row in cells
    ]
    return [(indent + "  ".join(row)).rstrip() for row in aligned]


def printable(text: str) -> str:
    """Stored text without the characters that a terminal would act on."""
    return "".join(char if char.isprintable() else " " for char in text)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1f}" if 10 <= abs(value) < 1e9 else f"{value:.3g}"
    return "-" if value is None else printable(str(value))
