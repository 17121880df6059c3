"""Read cells as numbers, whichever mark a file uses for decimals and thousands."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rlharness_core.logs.log import ReadOptions
from rlharness_core.records.errors import UsageError

MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "<na>", "null", "none"})
_OTHER_MARK = {".": ",", ",": "."}
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([,'’\s])\d{3}(?:\1\d{3})*(?:\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([.'’\s])\d{3}(?:\1\d{3})*(?:,\d*)?"),
}


def parse(cell: str, decimal_mark: str) -> float | None:
    """The cell's value in a file with this decimal mark, or None if it is not a number there."""
    cell = cell.strip().replace("−", "-")
    other_mark = _OTHER_MARK[decimal_mark]
    if _GROUPED[decimal_mark].fullmatch(cell):
        cell = re.sub(rf"[{other_mark}'’\s]", "", cell)
    if other_mark in cell or "_" in cell:
        return None
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    return parse(cell, ".") is not None or parse(cell, ",") is not None


def _is_proven(mark: str, columns: Iterable[Sequence[str]]) -> bool:
    """Whether some cell is a number only if this is the decimal mark."""
    other = _OTHER_MARK[mark]
    return any(
        parse(cell, mark) is not None and parse(cell, other) is None
        for column in columns
        for cell in column
        if mark in cell or cell.count(other) > 1
    )


class NumberReader:
    """Reads the columns of one file. `1.234` is understood from the file's other cells."""

    def __init__(
        self,
        path: Path,
        columns: Sequence[Sequence[str]],
        lines: Sequence[int],
        delimiter: str,
        reading: ReadOptions,
    ) -> None:
        self._path, self._columns, self._lines = path, columns, lines
        self._delimiter, self._reading = delimiter, reading

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the file is known to use."""
        with_commas = [column for column in self._columns if "," in "".join(column)]
        has_commas = any("," in cell and is_number(cell) for one in with_commas for cell in one)
        if self._delimiter != ";" and not has_commas:
            return {"."}
        return {mark for mark in ".," if _is_proven(mark, self._columns)}

    def read(
        self, name: str, cells: Sequence[str], *, required: bool = False, whole: bool = False
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The rows that hold a number, and those numbers.

        A column that is mostly text gives none, unless it is `required`. A stray word among
        numbers is an error.
        """
        # The usual column needs nothing but `float`.
        foreign = {"_", *(_OTHER_MARK[mark] for mark in self._marks)}
        text = "".join(cells)
        if self._marks and not any(character in text for character in foreign):
            filled: Iterable[str] = filter(None, cells)
            if "," in text:
                filled = (cell.replace(",", ".") for cell in filled)
            with suppress(ValueError):
                numbers = np.fromiter(map(float, filled), np.float64)
                if len(numbers) == len(cells):
                    return np.arange(len(cells)), numbers
                return np.flatnonzero(np.fromiter(map(bool, cells), bool)), numbers
        rows = [row for row, cell in enumerate(cells) if cell.strip().lower() not in MISSING]
        words = [row for row in rows if not is_number(cells[row])]
        if words and not required and 2 * len(words) > len(rows):
            rows = []
        elif words:
            raise self._error(name, cells, words[0], "is not a number; correct or empty the cell")
        values = [self._value(name, cells, row, whole) for row in rows]
        return np.array(rows, np.int64), np.array(values, np.float64)

    def _value(self, name: str, cells: Sequence[str], row: int, whole: bool) -> float:
        cell = cells[row].strip().replace("−", "-")
        marks: Iterable[str] = self._marks if len(self._marks) == 1 else ".,"
        if len(self._marks) != 1 and _AMBIGUOUS.fullmatch(cell):
            if whole or self._marks or self._delimiter == ",":
                problem = "may have a decimal or a thousands mark; save without thousands marks"
                raise self._error(name, cells, row, problem)
            marks = cell[-4]
            self._reading.note(self._path, f"in {name!r}, {marks!r} is read as the decimal mark")
        for mark in (*marks, *".,"):
            value = parse(cell, mark)
            if value is not None:
                return value
        raise AssertionError(f"{cell!r} passed as a number")

    def _error(self, name: str, cells: Sequence[str], row: int, problem: str) -> UsageError:
        where = f"{self._path}, line {self._lines[row]}"
        return UsageError(f"{where}: {cells[row].strip()[:40]!r} under {name!r} {problem}")
