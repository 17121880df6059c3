"""Whatever text goes into a page comes out as that text, as independent parsers read it."""

import csv
import io
import math
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from rlharness_core.records.text import number, scientific
from rlharness_reports.formats.csv import render_csv
from rlharness_reports.formats.html import render_html
from rlharness_reports.formats.markdown import render_markdown
from rlharness_reports.page import (
    Badge,
    Bullets,
    Code,
    Details,
    Facts,
    Heading,
    Mono,
    Page,
    Table,
    Text,
    Verdict,
)
from rlharness_reports.wording import prose, sentence

PIECES = [
    *"\\`*_[]()<>|~$#!&-+=.:@\"' \n1aé",
    *("```", "<b>", "</td>", "&amp;", "![a](b)", "1. ", "---", "{{7*7}}", "a://b", "    "),
]
awkward_text = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join)


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))

    def handle_data(self, data):
        self.text += data


def page_of(*blocks):
    return Page("title", Verdict("WORD", "A sentence."), blocks, Table([], []))


def page_with(text):
    """The text in every place that a page has for one."""
    table = Table([text, *"bcde"], [[text, Mono(text), 1.5, None, "last"]])
    inner = [Text(text), Text(text, quiet=True), Bullets([text]), Facts([("label", Mono(text))])]
    return page_of(Heading(text), table, Details(text, inner), Code(text), Text("end"))


def from_markdown(page):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    return Parsed(parser.render(render_markdown(page, {})))


def from_html(page):
    return Parsed(render_html(page))


def squeezed(text):
    return "".join(text.split())


@pytest.mark.parametrize("parse", [from_markdown, from_html])
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(text=awkward_text.filter(str.strip))
@example(text="<script>alert(1)</script>")
@example(text='" onmouseover="alert(1)')
@example(text="a\\|b")
def test_text_stays_text(parse, text):
    expected, found = parse(page_with("PLAIN")), parse(page_with(text))
    without_code = [[tag for tag in page.tags if tag[0] != "code"] for page in (expected, found)]
    assert without_code[0] == without_code[1]
    assert squeezed(found.text) == squeezed(expected.text).replace("PLAIN", squeezed(text))


@pytest.mark.parametrize("word", ["@octocat", "#12", "https://a.invalid", "www.a.invalid", ":x:"])
def test_markdown_makes_no_mention_link_or_emoji(word):
    assert f"see `{word}` now" in render_markdown(page_of(Text(f"see {word} now")), {})


def test_markdown_of_ordinary_text_is_readable_unrendered():
    text = "actor_epochs rose by 3.5 (from -1), see ppo/loss.py:31"
    markdown = render_markdown(page_of(Text(text), Text(Badge("better", "pass"))), {})
    assert markdown == f"## WORD\n\nA sentence.\n\n{text}\n\n✅ **better**\n"


def test_markdown_fits_a_pull_request_comment_and_says_what_it_left_out():
    output = "\n".join(f"line {index}" for index in range(100_000))
    table = Table(["n"], [[index] for index in range(20_000)])
    markdown = render_markdown(page_of(Code(output), table), {})
    assert len(markdown) < 65_536
    for kept in ("line 0\n", "line 99999\n", "characters left out", "19,900 more rows"):
        assert kept in markdown


@pytest.mark.parametrize("parse", [from_markdown, from_html])
def test_terminal_colours_and_undecodable_bytes_are_made_printable(parse):
    text = b"\x1b[31mred\x1b[0m \xff\x00".decode(errors="surrogateescape")
    assert "red \ufffd\ufffd" in parse(page_of(Code(text))).text


def test_csv_keeps_numbers_exact_and_formulas_inert():
    texts = ["=1+1", "+x", "-x", "@SUM(A1)", "\t=1", 'a,"b"\nc', Mono("=2")]
    numbers = [-0.1 - 0.2, np.float64(1e-300), np.int64(-7), math.nan, None]
    text = render_csv(Table(["=name"], [[cell] for cell in texts + numbers]))
    assert [row[0] for row in csv.reader(io.StringIO(text))] == [
        *("'=name", "'=1+1", "'+x", "'-x", "'@SUM(A1)", "'\t=1", 'a,"b"\nc', "'=2"),
        *("-0.30000000000000004", "1e-300", "-7", "nan", ""),
    ]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0, "0"),
        (-0.0, "0"),
        (487.345, "487.3"),
        (999.99, "1,000"),
        (-12288, "-12,288"),
        (0.00123456, "0.00123"),
        (3.1e-5, "3.1e-5"),
        (2.5e13, "2.5e13"),
        (-math.inf, "-inf"),
        (math.nan, "NaN"),
        (None, "-"),
    ],
)
def test_number(value, text):
    assert number(value) == text


def test_wording():
    assert [number(value, signed=True) for value in (2, 0, -2)] == ["+2", "0", "-2"]
    assert [scientific(value) for value in (1e-4, 0.0312, 10, 0)] == ["1e-4", "3.1e-2", "1e1", "0"]
    assert prose("run `a b` or ` this") == ("run ", Mono("a b"), " or ` this")
    assert sentence("the base crashed") == "The base crashed."
    assert sentence("critic.4.weight differs.") == "critic.4.weight differs."
