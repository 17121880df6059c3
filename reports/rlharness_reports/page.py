"""What a report says, apart from the format that it is written in.

Every string here is plain text. The formats escape it, so no caller has to.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

MOST_UNFOLDED_ROWS = 16

Tone = Literal["pass", "fail", "unsure", "neutral"]


@dataclass(frozen=True)
class Mono:
    """A name, key or value, set in a fixed-width font."""

    text: str


@dataclass(frozen=True)
class Badge:
    """A word that stands out, such as a verdict in a table."""

    text: str
    tone: Tone = "neutral"


Span: TypeAlias = str | Mono | Badge
Inline: TypeAlias = Span | tuple[Span, ...]
Cell: TypeAlias = Inline | float | None
"""Numbers are rounded on a page and exact in CSV. None is an empty cell."""


@dataclass(frozen=True)
class Verdict:
    """What a page opens with: one word, its reason in a sentence, and a line of context."""

    word: str
    sentence: Inline
    tone: Tone = "neutral"
    context: Inline = ""


@dataclass(frozen=True)
class Heading:
    text: Inline
    level: Literal[2, 3] = 2


@dataclass(frozen=True)
class Text:
    """A paragraph. A quiet one explains how to read what stands above it."""

    text: Inline
    quiet: bool = False


@dataclass(frozen=True)
class Bullets:
    items: Sequence[Inline]


@dataclass(frozen=True)
class Facts:
    """Labelled values, one a line."""

    items: Sequence[tuple[str, Cell]]


@dataclass(frozen=True)
class Table:
    columns: Sequence[Inline]
    rows: Sequence[Sequence[Cell]]
    cards: bool = False
    """On a phone, show each row as a card. A table of more than four columns always is."""


@dataclass(frozen=True)
class Code:
    """Text whose lines and spaces matter. The language `diff` is coloured."""

    text: str
    language: Literal["text", "sh", "diff", "toml"] = "text"


@dataclass(frozen=True)
class Figure:
    """A picture from `plots.figure`. Neighbouring figures share a row where there is room."""

    name: str
    """Names the image file of a Markdown report."""
    description: str
    """Read out in place of the picture."""
    png: bytes
    width: int
    height: int
    """In CSS pixels, as is the width."""
    caption: str = ""
    vector: Callable[[str], bytes] | None = field(default=None, compare=False, repr=False)
    """For a figure that suits a paper: draws it again as `pdf` or `svg`, at a column's width."""


@dataclass(frozen=True)
class Details:
    """Blocks that are folded away until the reader asks for them."""

    summary: str
    blocks: Sequence["Block"]
    open_in_html: bool = False
    """Fold them only in Markdown, where a pull request has little room."""


Block: TypeAlias = Heading | Text | Bullets | Facts | Table | Code | Figure | Details


@dataclass(frozen=True)
class PaperTable:
    """A table for a paper: rounded for LaTeX, and as tidy, exact numbers for CSV."""

    name: str
    caption: str
    shown: Table
    numbers: Table


@dataclass(frozen=True)
class Page:
    title: str
    verdict: Verdict
    blocks: Sequence[Block]
    numbers: Table
    """The page as CSV: one tidy table."""
    paper_tables: Sequence[PaperTable] = ()


def folded_if_long(summary: str, table: Table) -> Block:
    return Details(summary, [table]) if len(table.rows) > MOST_UNFOLDED_ROWS else table


def spans(inline: Inline) -> tuple[Span, ...]:
    return inline if isinstance(inline, tuple) else (inline,)


def plain(inline: Inline) -> str:
    """The text alone."""
    return "".join(span if isinstance(span, str) else span.text for span in spans(inline))


def figures(blocks: Sequence[Block]) -> Iterator[Figure]:
    """Every figure in reading order, folded or not."""
    for block in blocks:
        if isinstance(block, Figure):
            yield block
        elif isinstance(block, Details):
            yield from figures(block.blocks)


def rows_of_figures(blocks: Sequence[Block]) -> list[Block | list[Figure]]:
    """The blocks, with neighbouring figures gathered in lists."""
    gathered: list[Block | list[Figure]] = []
    for block in blocks:
        if not isinstance(block, Figure):
            gathered.append(block)
        elif gathered and isinstance(gathered[-1], list):
            gathered[-1].append(block)
        else:
            gathered.append([block])
    return gathered


def tone_of(verdict: str, passed: bool) -> Tone:
    if verdict == "inconclusive":
        return "unsure"
    return "pass" if passed else "fail"
