"""The names that the manual shows are the ones that programs may rely on, so each has to exist."""

import ast
import contextlib
import dataclasses
import inspect
import io
import re
from importlib import import_module

import pytest

import rlharness
from rlharness._cli.main import COMMANDS, main
from rlharness_core.checking.model.request import CheckRequest
from tests.support import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text("utf-8") for page in PAGES).replace("\\\n", " ")
PROGRAMS = [ast.parse(code) for code in re.findall(r"(?ms)^```python\n(.*?)^```", MANUAL)]


def flags_of(verb):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([verb, "--help"])
    return set(re.findall(r"--[a-z][\w-]*", text.getvalue()))


def test_each_command_takes_the_flags_that_it_is_shown_with():
    shown = re.findall(r"(?m)(?:^ *|`|run: )rlharness ([a-z][a-z-]*)((?: [^\n`]*)?)", MANUAL)
    commands = [(verb, words) for verb, words in shown if verb in COMMANDS or "--" in words]
    assert len(commands) > 50
    for verb, words in commands:
        own_words = re.sub(r"'[^']*'", "", f"{words} ").partition(" -- ")[0]
        assert set(re.findall(r"(?<= )--[a-z][\w-]*", own_words)) <= flags_of(verb), (verb, words)


@pytest.mark.parametrize(
    ("page", "verbs"),
    [
        ("checking.md", ["check"]),
        ("verdicts.md", ["check"]),
        ("running.md", ["run", "ui", "check"]),
        ("using-runs.md", ["list", "evaluate"]),
        ("comparing.md", ["compare", "list", "delete", "import", "check"]),
        ("reports.md", ["report", "compare", "check", "study"]),
    ],
)
def test_each_flag_that_a_page_describes_exists(page, verbs):
    described = set(re.findall(r"`(--[a-z][\w-]*)", (CHECKOUT / "docs" / page).read_text("utf-8")))
    assert described
    assert described <= set().union(*map(flags_of, verbs))


def test_each_function_takes_the_keywords_that_it_is_shown_with():
    named = set(re.findall(r"(?<![\w./\"-])rlharness\.(\w+)(?=[(`])", MANUAL))
    assert named - {"version", "trainers", "presets"} <= set(rlharness.__all__)
    calls = [
        node
        for program in PROGRAMS
        for node in ast.walk(program)
        if isinstance(node, ast.Call) and re.fullmatch(r"rlharness\.\w+", ast.unparse(node.func))
    ]
    assert len(calls) > 5
    for call in calls:
        keywords = set(inspect.signature(getattr(rlharness, call.func.attr)).parameters)
        if "options" in keywords:
            keywords |= {field.name for field in dataclasses.fields(CheckRequest)}
        assert {keyword.arg for keyword in call.keywords} <= keywords, ast.unparse(call)


def test_each_import_that_is_shown_works():
    imports = re.findall(r"from (rlharness[\w.]*) import ([\w, ]+)", MANUAL)
    assert imports
    for module, names in imports:
        for name in names.replace(",", " ").split():
            assert hasattr(import_module(module), name), (module, name)
