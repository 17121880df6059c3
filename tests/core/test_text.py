import shlex

import pytest

from rlharness_core.records.text import command_line, first_lines, listed, scientific, table_lines


@pytest.mark.parametrize(
    ("words", "text"),
    [("", ""), ("a", "a"), ("ab", "a and b"), ("abcde", "a, b and 3 more")],
)
def test_a_long_list_ends_in_a_count(words, text):
    assert listed(words, most=2) == text


def test_lines_beyond_the_limit_are_counted():
    assert first_lines(["a", "b"], 2) == ["a", "b"]
    assert first_lines(["a", "b", "c"], 1, "  ") == ["a", "  and 2 more"]


def test_a_power_of_one_has_no_exponent():
    assert [scientific(value) for value in (2.5, -0.0, 9.99, -2.04e-3)] == [
        *("2.5", "0", "1e1", "-2e-3")
    ]


def test_a_table_aligns_numbers_and_disarms_text():
    rows = [("name", "score"), ("a\x1b[31m\nb", 12288.43), ("c", None)]
    assert table_lines(rows) == ["name   score", "a b   12,288", "c          -"]


def test_a_command_line_keeps_each_word_whole():
    options = {"set": {"sizes": [1], "x": "a b"}, "env": ["A", "-B"], "dry_run": True, "n": None}
    assert shlex.split(command_line("study", ["s.toml"], options, ["python", "t.py"])) == [
        *("rlharness", "study", "s.toml", "--set", "sizes=[1]", "--set", "x=a b"),
        *("--env", "A", "--env=-B", "--dry-run", "--", "python", "t.py"),
    ]
    assert command_line("report", ["-a"], {"margin": 0}) == "rlharness report --margin 0 -- -a"
