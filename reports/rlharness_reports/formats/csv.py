"""A table as CSV that a spreadsheet opens without running any of it."""

import csv
import io
from numbers import Integral

from rlharness_core.records.text import printable
from rlharness_reports.page import Badge, Cell, Mono, Table, plain

_FORMULA_STARTS = ("=", "+", "-", "@")


def render_csv(table: Table) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    for row in (table.columns, *table.rows):
        writer.writerow(map(_field, row))
    return output.getvalue()


def _field(cell: Cell) -> str:
    if cell is None:
        return ""
    if isinstance(cell, str | Mono | Badge | tuple):
        return _as_text(printable(plain(cell)))
    return str(int(cell)) if isinstance(cell, Integral) else repr(float(cell))


def _as_text(text: str) -> str:
    """A leading apostrophe is the spreadsheets' own mark for "this is text"."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
