"""A page as one HTML file that needs no script and no network."""

import base64
import re

import jinja2

from rlharness_core.records.text import printable
from rlharness_reports.formats.csv import render_csv
from rlharness_reports.formats.text import clipped, numeric_columns, shown
from rlharness_reports.page import Cell, Inline, Page, plain, rows_of_figures, spans

MOST_CODE_CHARACTERS = 200_000
MOST_DOWNLOAD_BYTES = 1_000_000


def render_html(page: Page) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rlharness_reports.formats", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        base64=lambda content: base64.b64encode(content).decode("ascii"),
        clipped=lambda text: clipped(text, MOST_CODE_CHARACTERS),
        diff_line_kind=_diff_line_kind,
        kind=lambda item: type(item).__name__,
        numeric_columns=numeric_columns,
        plain=plain,
        rows_of_figures=rows_of_figures,
        shown=_shown,
        spans=spans,
    )
    numbers = render_csv(page.numbers).encode()
    download = numbers if page.numbers.rows and len(numbers) <= MOST_DOWNLOAD_BYTES else None
    return printable(environment.get_template("page.html").render(page=page, download=download))


def _shown(cell: Cell) -> Inline:
    """A narrow column may break before an interval, but not within it."""
    inline = shown(cell)
    if not isinstance(inline, str):
        return inline
    return re.sub(r"(?<=\d) to (?=[-+]?\d)", "\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}", inline)


def _diff_line_kind(line: str) -> str:
    if line.startswith(("diff ", "index ", "--- ", "+++ ", "@@", "[... ")):
        return "place"
    return {"+": "added", "-": "removed"}.get(line[:1], "same")
