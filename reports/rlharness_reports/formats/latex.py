"""A table as LaTeX that compiles with or without booktabs, whatever its names hold."""

import re
from collections.abc import Mapping, Sequence

from pylatexenc.latexencode import unicode_to_latex

from rlharness_core.records.text import one_line
from rlharness_reports.formats.text import shown
from rlharness_reports.page import Cell, PaperTable, plain, spans

MOST_ROWS = 40
"""A longer table is written in parts, since a `tabular` cannot break across pages."""

# What pdfLaTeX sets without further packages. Any other character is written as its code point.
_FOREIGN = re.compile("[^ -~À-ÏÑ-Ýß-ïñ-ýÿα-ωΓΔΘΛΞΠΣΦΨΩ±×–—]")
_RULES = "".join(
    f"\\providecommand{{\\{rule}}}{{\\hline}}" for rule in ("toprule", "midrule", "bottomrule")
)


def render_latex(table: PaperTable, labels: Mapping[str, str] | None = None) -> str:
    """The table alone, for `\\input` inside a `table` of the user's own."""
    columns, rows = table.shown.columns, table.shown.rows
    parts = [
        "\n".join(
            [
                f"\\begin{{tabular}}{{l{'r' * (len(columns) - 1)}}}",
                "\\toprule",
                _row(columns, labels or {}),
                "\\midrule",
                *(_row(row, labels or {}) for row in rows[start : start + MOST_ROWS]),
                "\\bottomrule",
                "\\end{tabular}",
            ]
        )
        for start in range(0, max(len(rows), 1), MOST_ROWS)
    ]
    return f"% {_escaped(table.caption)}\n{_RULES}%\n" + "\n\n".join(parts) + "\n"


def _row(cells: Sequence[Cell], labels: Mapping[str, str]) -> str:
    parts = (map(plain, spans(shown(cell))) for cell in cells)
    texts = [_escaped("".join(labels.get(part, part) for part in own)) for own in parts]
    # After `\\`, LaTeX would read a leading bracket or star as an option of the line break.
    opening = "{}" if texts[0].lstrip().startswith(("[", "*", "(")) else ""
    return f"{opening}{' & '.join(texts)} \\\\"


def _escaped(text: str) -> str:
    text = _FOREIGN.sub(lambda found: f"[U+{ord(found[0]):04X}]", one_line(text))
    latex: str = unicode_to_latex(text).replace("|", r"\textbar{}")
    return re.sub(r"(?<![^ (])-(?=\d)", "$-$", latex)
