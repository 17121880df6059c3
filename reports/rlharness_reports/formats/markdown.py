"""A page as GitHub-flavoured Markdown, for a pull request."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rlharness_core.records.text import count, one_line
from rlharness_reports.formats.text import clipped, numeric_columns, shown
from rlharness_reports.page import (
    Badge,
    Block,
    Bullets,
    Cell,
    Code,
    Details,
    Facts,
    Figure,
    Heading,
    Inline,
    Mono,
    Page,
    Span,
    Table,
    Text,
    rows_of_figures,
    spans,
)

# GitHub refuses a comment of more than 65,536 characters.
MOST_CODE_CHARACTERS = 12_000
MOST_ROWS = 100

_MARKS = {"pass": "✅ ", "fail": "❌ ", "unsure": "⚠️ ", "neutral": ""}
_MARKUP = re.compile(r"[\\`*\[\]~$|]|(?<![^\W_])_|_(?![^\W_])")
# No backslash keeps GitHub from making links, mentions and emoji of these. A code span does.
_AUTOMATIC = re.compile(r"(://|www\.|@\w|#\d|\bGH-\d|:[\w+-]+:)", re.IGNORECASE)


def render_markdown(page: Page, links: Mapping[Figure, str]) -> str:
    """`links` says where each figure's image lies, relative to the Markdown file."""
    verdict = page.verdict
    parts = [
        f"## {_MARKS[verdict.tone]}{_inline(verdict.word)}",
        _paragraph(verdict.sentence),
        _paragraph(verdict.context),
        *_blocks(page.blocks, links),
    ]
    return "\n\n".join(part for part in parts if part) + "\n"


def _blocks(blocks: Sequence[Block], links: Mapping[Figure, str]) -> Iterator[str]:
    for block in rows_of_figures(blocks):
        match block:
            case Heading():
                yield f"{'#' * (block.level + 1)} {_inline(block.text)}"
            case Text():
                text = _paragraph(block.text)
                yield f"> {text}" if block.quiet else text
            case Bullets():
                yield _list([_paragraph(item) for item in block.items])
            case Facts():
                yield _list([f"**{_inline(k)}:** {_inline(shown(v))}" for k, v in block.items])
            case Table():
                yield _table(block)
            case Code():
                text = clipped(block.text, MOST_CODE_CHARACTERS)
                fence = _ticks(text, at_least=3)
                yield f"{fence}{block.language}\n{text}\n{fence}"
            case list():
                yield _figures(block, links)
            case Details():
                yield f"<details>\n<summary>{html.escape(one_line(block.summary))}</summary>"
                yield from _blocks(block.blocks, links)
                yield "</details>"


def _figures(figures: Sequence[Figure], links: Mapping[Figure, str]) -> str:
    """Two to a row, in a table, which is the only way that Markdown has to scale them."""
    images = [f"![{_escaped(one_line(one.description))}]({links[one]})" for one in figures]
    if len(figures) == 1:
        caption = _paragraph(figures[0].caption)
        return f"{images[0]}\n\n> {caption}" if caption else images[0]
    lines = []
    for start in range(0, len(figures), 2):
        lines.append(f"| {' | '.join(images[start : start + 2])} |")
        captions = [one.caption for one in figures[start : start + 2]]
        lines += [_row(captions)] if any(captions) else []
    return "\n".join([lines[0], "|---|---|", *lines[1:]])


def _list(items: Sequence[str]) -> str:
    return "\n".join(f"- {item}" for item in items[:MOST_ROWS]) + _rest(len(items))


def _table(table: Table) -> str:
    rule = "|".join("--:" if numeric else "---" for numeric in numeric_columns(table))
    lines = [_row(table.columns), f"|{rule}|", *map(_row, table.rows[:MOST_ROWS])]
    return "\n".join(lines) + _rest(len(table.rows))


def _rest(rows: int) -> str:
    if rows <= MOST_ROWS:
        return ""
    return f"\n\nThe HTML report has {count(rows - MOST_ROWS, 'more row')}."


def _row(cells: Iterable[Cell]) -> str:
    return f"| {' | '.join(_inline(shown(cell), in_table=True) for cell in cells)} |"


def _paragraph(inline: Inline) -> str:
    """Text that starts a line, where it could also open a heading, a list or a rule."""
    text = _inline(inline).strip()
    return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[-+=]))(.)", r"\1\\\2", text)


def _inline(inline: Inline, *, in_table: bool = False) -> str:
    return "".join(_span(span, in_table) for span in spans(inline))


def _span(span: Span, in_table: bool) -> str:
    if isinstance(span, Mono):
        return _code_span(one_line(span.text), in_table)
    if isinstance(span, Badge):
        return f"{_MARKS[span.tone]}**{_span(span.text, in_table)}**"
    return " ".join(
        _code_span(word, in_table) if _AUTOMATIC.search(word) else _escaped(word)
        for word in one_line(span).split(" ")
    )


def _escaped(text: str) -> str:
    text = _MARKUP.sub(r"\\\g<0>", html.escape(text, quote=False))
    return re.sub(r"^#|!$", r"\\\g<0>", text)


def _code_span(text: str, in_table: bool) -> str:
    if not text.strip():
        return text
    ticks = _ticks(text, at_least=1)
    padding = " " if "`" in text or text != text.strip() else ""
    text = text.replace("|", "\\|") if in_table else text
    return f"{ticks}{padding}{text}{padding}{ticks}"


def _ticks(text: str, *, at_least: int) -> str:
    """A run of backticks longer than any in the text."""
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])
