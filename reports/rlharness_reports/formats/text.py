"""What the formats share: making text printable, and cutting it to size."""

import re

from rlharness_core.records.text import count
from rlharness_reports.page import Cell, Inline, Table
from rlharness_reports.wording import number

_TERMINAL_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Control characters, marks that reverse the reading direction, and undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    text = re.sub(r"\r\n?", "\n", _TERMINAL_COLOURS.sub("", text))
    return _UNPRINTABLE.sub("\ufffd", text)


def shown(cell: Cell) -> Inline:
    """A cell as a page shows it."""
    if cell is None or hasattr(cell, "__float__"):
        return number(None if cell is None else float(cell))
    return cell


def numeric_columns(table: Table) -> list[bool]:
    """Which columns hold numbers only, and so are set flush right."""
    columns = ([row[index] for row in table.rows] for index in range(len(table.columns)))
    return [
        any(cell is not None for cell in cells)
        and all(cell is None or hasattr(cell, "__float__") for cell in cells)
        for cells in columns
    ]


def clipped(text: str, most_characters: int) -> str:
    """Both ends of a long text, since a diff starts with what matters and a crash ends with it."""
    text = printable(text).strip("\n")
    if len(text) <= most_characters:
        return text
    start, end = text[: most_characters // 2], text[-most_characters // 2 :]
    start, end = start.rpartition("\n")[0] or start, end.partition("\n")[2] or end
    left_out = count(len(text) - len(start) - len(end), "character")
    return f"{start}\n[... {left_out} left out ...]\n{end}"
