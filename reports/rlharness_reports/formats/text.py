"""What the formats share: the text of a cell, and cutting text to size."""

from rlharness_core.records.text import count, number, printable
from rlharness_reports.page import Cell, Inline, Table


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
