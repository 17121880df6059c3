"""Split delimited text, as people save it, into a header and columns of cells."""

import csv
import heapq
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlharness_core.logs.log import NotALogError, ReadOptions
from rlharness_core.logs.numbers import is_number
from rlharness_core.records import metric_names as names
from rlharness_core.records.errors import UsageError

DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 100
SEED_HEADER = re.compile(r"(?<![a-z])(?:seed|run|trial)[\W_]?(\d{1,18})(?![\d.])", re.I)
"""A column that holds one seed's values."""


@dataclass(frozen=True)
class Table:
    """Cells as text, by column. An empty cell is a value that was not logged."""

    path: Path
    header: list[str]
    columns: Sequence[Sequence[str]]
    lines: list[int]
    """Each row's line in the file."""
    restarts: tuple[int, ...] = ()
    """The rows that follow a repeated header."""
    delimiter: str = ","


def read_table(path: Path, text: str, reading: ReadOptions) -> Table:
    """Find the header under any title, and keep the complete rows below it."""
    lines = text.split("\n")
    header_end, delimiter, header = _find_header(path, lines, reading)
    width = len(header)
    numbered = split_rows(path, lines, delimiter, header_end)
    if len(numbered) > 1 and not any(map(is_number, numbered[0][1])):
        reading.note(path, f"line {numbered.pop(0)[0]}, under the header, has no number: left out")
    if numbered and _is_cut_off(numbered, header, unterminated=numbered[-1][0] == len(lines)):
        reading.note(path, f"the last line, {numbered.pop()[0]}, is cut off: left out")
    elif numbered and numbered[-1][0] == len(lines):
        reading.note(path, "the last line has no line end: check that it is not cut off")
    rows: list[list[str]] = []
    row_lines, restarts = [], []
    for line, row in numbered:
        if row[0].strip() == header[0] and [cell.strip() for cell in row[:width]] == header:
            restarts.append(len(rows))
            continue
        if len(row) != width and (len(row) < width or any(map(str.strip, row[width:]))):
            raise UsageError(
                f"{path}, line {line}: {len(row)} cells under a header of {width}; mend or remove"
                " the line (the usual causes: a crash in mid-line, two writers, or decimal commas"
                " in a comma-separated file)"
            )
        rows.append(row)
        row_lines.append(line)
    columns = [*zip(*rows, strict=False)][:width] or [()] * width
    return Table(path, header, columns, row_lines, tuple(restarts), delimiter)


def split_rows(
    path: Path, lines: list[str], delimiter: str, start: int = 0
) -> list[tuple[int, list[str]]]:
    """The rows from index `start` with their line numbers, without blanks, comments and fences."""
    body = io.StringIO("\n".join(lines[start:]))
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [
            (start + reader.line_num, row)
            for row in reader
            if any(map(str.strip, row)) and not row[0].startswith(("# ", "#{", "```"))
        ]
    except csv.Error as error:
        raise UsageError(
            f"{path}, near line {start + reader.line_num}: {error}; look for an unclosed quote"
        ) from None
    if rows and "\n" in rows[-1][1][-1].strip() and body.getvalue().count('"') % 2:
        line = rows[-1][0] - rows[-1][1][-1].removesuffix("\n").count("\n")
        raise UsageError(f"{path}, line {line}: a quote is never closed; mend or remove the line")
    return rows


def _find_header(path: Path, lines: list[str], reading: ReadOptions) -> tuple[int, str, list[str]]:
    """The line on which the header ends, the delimiter and the names.

    Of the rows of names above the data, the header is the one with the most names that we know.
    """
    counters = [*names.ENV_STEPS, *names.EPISODE_LENGTHS, *names.OTHER_COUNTERS]
    if reading.step_column:
        counters.append(reading.step_column)
    top = [f"{line.lstrip('# ')}\n" for line in lines[:HEADER_WITHIN_LINES]]
    best: tuple[int, int, str, list[str]] | None = None
    for line, delimiter, cells in heapq.merge(*(_top_rows(top, mark) for mark in DELIMITERS)):
        if any(map(is_number, cells)) and not _numbers_seeds(cells, counters):
            if best and delimiter == best[2] and len(cells) >= len(best[3]):
                break
            continue
        score = (
            2 * bool(names.find(counters, cells))
            + any(map(names.is_return, cells))
            + any(cell.upper().endswith("__MIN") or SEED_HEADER.search(cell) for cell in cells[1:])
        )
        if score and (best is None or score > best[0] or len(cells) > len(best[3])):
            best = (score, line, delimiter, cells)
    if best is None:
        first = next((line.strip() for line in lines if line.strip()), "")
        raise NotALogError(
            f"{path}: no header names a step or a return (the first line is {first[:80]!r});"
            " name the columns `env_steps` and `episode_return`, or import with --step-column"
        )
    return best[1:]


def _numbers_seeds(cells: list[str], counters: list[str]) -> bool:
    """Whether this is a header such as `step,0,1,2`."""
    seeds = [cell for cell in cells[1:] if cell.isdecimal()]
    return bool(names.find(counters, cells[:1])) and 1 < len(set(seeds)) == len(seeds)


def _top_rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, str, list[str]]]:
    """The rows that have several cells under this delimiter, each with its last line."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    with suppress(csv.Error):
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if len(cells) > 1:
                yield reader.line_num, delimiter, cells


def _is_cut_off(rows: list[tuple[int, list[str]]], header: list[str], unterminated: bool) -> bool:
    """Whether the writer stopped inside the last row.

    With all its cells and no line end, that shows only as a last cell unlike those above it.
    """
    last, column = rows[-1][1], len(header) - 1
    if len(last) < len(header):
        return True
    above = [row[column].strip() for _, row in rows[-21:-1] if len(row) > column]
    if not unterminated or not above or not all(map(is_number, above)):
        return False
    cell = last[column].strip()
    if not is_number(cell):
        return True
    if header[column] == names.find(names.ENV_STEPS, header):
        return len(cell) < len(above[-1])
    has_decimals = [any(mark in text for mark in ".,") for text in (cell, *above)]
    return len(above) > 2 and not has_decimals[0] and all(has_decimals[1:])
