"""The benchmark of causes restyles code without altering it, and grades strictly."""

import random
import textwrap
from pathlib import Path

import pytest

from benchmarks.causes.__main__ import grade
from benchmarks.causes.cases import load_cases
from benchmarks.causes.restyling import restyled

TEXT = "A restyled module has to wrap this well-known sentence as the original one does. " * 3


def test_restyling_renames_and_regroups_and_computes_the_same():
    source = Path(textwrap.__file__).read_text("utf-8")
    source += "def f(x):\n" + "    x = x * 2 + 1\n" * 10 + "    return x\n"
    text = restyled(source, random.Random(0))
    exec(text, names := {"__name__": "restyled"})
    assert " part_" in text and " the_" in text
    assert (names["wrap"](TEXT, 17), names["f"](0)) == (textwrap.wrap(TEXT, 17), 1023)


def test_the_first_round_has_a_bug_for_each_pair():
    bugs = [case for case in load_cases() if case.bug]
    assert (len({case.name for case in bugs}), len({case.releases for case in bugs[:5]})) == (30, 5)


@pytest.mark.parametrize(
    ("causes", "expected"),
    [
        ([([7], True)], "found"),
        ([([5, 6, 7, 8], True)], "too long"),
        ([([7], False)], "unconfirmed"),
        ([([8], True)], "wrong"),
        ([([7], True), ([20], True)], "wrong"),
    ],
)
def test_only_a_short_confirmed_cause_that_holds_the_bug_is_found(causes, expected):
    case = load_cases()[0]
    file = f"{case.package}/{case.file}"
    listed = [{"file": file, "lines": lines, "confirmed": sure} for lines, sure in causes]
    assert grade(case, {"verdict": "changed", "causes": listed, "bug_lines": [7]}) == expected
