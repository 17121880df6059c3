"""Pruning, ranking and undoing, as functions of source text."""

import ast
import textwrap

import pytest

from rlharness_core.changes.code_edits import CodeChange
from rlharness_core.changes.text_edits import text_edits, undone_texts

BASE = """\
import math

SCALE = 2

class Agent:
    def __init__(self, gamma=0.9):
        self.gamma = gamma

    def returns(self, rewards, alive):
        total, sums = 0.0, []
        for reward, flag in zip(rewards, alive):
            total = reward + self.gamma * flag * total
            sums.append(total)
        sums.reverse()
        sums.append(math.sqrt(SCALE))
        return sums

result = Agent().returns(rewards=[1, 2, 3], alive=[1, 0, 1])
"""
RENAMES = [
    ("total", "running"),
    ("sums", "out"),
    ("rewards", "gains"),
    ("self.gamma", "self.discount"),
]


def edited(*replacements, source=BASE):
    for old, new in replacements:
        assert old in source
        source = source.replace(old, new)
    return source


def change_of(head, base=BASE):
    return CodeChange({"a.py": base.encode()}, {"a.py": head.encode()}, {"a.py": "a.py"})


def result_of(source):
    exec(source, names := {})
    return names["result"]


def undoings(head):
    """Each edit, likeliest first, with whether undoing it alone gives the base's result."""
    change = change_of(head)
    assert result_of(head) != result_of(BASE)
    edits = sorted(change.edits, key=lambda edit: -edit.suspicion)
    return [
        (e.cause, result_of(change.undone(e.patches)["a.py"]) == result_of(BASE)) for e in edits
    ]


@pytest.mark.parametrize(
    "head",
    [
        ast.unparse(ast.parse(BASE)),
        edited(
            (
                "alive):\n        total",
                'alive: list) -> list:\n        """Why."""  # So.\n        total',
            )
        ),
        edited(("self.gamma =", "self.gamma: float =")),
        edited(*RENAMES),
        edited(("returns", "discounted"), ("Agent", "Learner"), ("SCALE", "FACTOR")),
        edited(("import math", "import os, math as m"), ("math.sqrt", "m.sqrt")),
        edited(("alive):\n        total", "alive, verbose=False):\n        total")),
        BASE + "def unused():\n    return 1\n",
    ],
)
def test_what_leaves_the_meaning_is_no_edit(head):
    assert change_of(head).edits == []


@pytest.mark.parametrize(
    ("bug", "lines"),
    [
        ((" * flag", ""), [12]),
        ((" * flag", " * reward"), [12]),
        (("0.9", "0.99"), [6]),
        (("SCALE = 2", "SCALE = 3"), [3]),
        (("zip(rewards, alive)", "zip(alive, rewards)"), [11]),
        (("        sums.reverse()\n", ""), [14]),
        (("        return sums", "        sums.pop()\n        return sums"), [16]),
        (("        sums.reverse()", "        if not alive:\n            sums.reverse()"), [14]),
        (
            (
                "total = reward + self.gamma * flag * total",
                "total *= self.gamma\n            total += reward",
            ),
            [12, 13],
        ),
        (
            (
                "total = reward + self.gamma * flag * total",
                "later = self.gamma * total\n            total = reward + later",
            ),
            [12, 13],
        ),
        (
            (
                "reward + self.gamma * flag * total",
                "(\n  reward\n  + self.gamma\n  * abs(1)\n  * total\n)",
            ),
            [15],
        ),
        (
            (
                "        sums.reverse()\n        sums.append(math.sqrt(SCALE))",
                "        sums.append(math.sqrt(SCALE))\n        sums.reverse()",
            ),
            [14],
        ),
    ],
)
def test_a_bug_is_one_edit_that_is_undone_in_the_heads_names(bug, lines):
    ((cause, is_removed),) = undoings(edited(bug, *RENAMES))
    assert (list(cause.lines), is_removed) == (lines, True)


def test_the_text_is_a_diff_of_the_source():
    ((cause, _),) = undoings(edited((" * flag", "")))
    assert cause.text == (
        "- total = reward + self.gamma * flag * total\n+ total = reward + self.gamma * total"
    )


def test_a_regrouping_and_a_message_rank_below_a_bug():
    regrouped = (
        "sums.append(math.sqrt(SCALE))",
        "root = math.sqrt(SCALE)\n        sums.append(root)",
    )
    message = ("self.gamma = gamma", "assert gamma < 1\n        self.gamma = gamma")
    found = undoings(edited(regrouped, message, (" * flag", "")))
    assert [(cause.lines, is_removed) for cause, is_removed in found] == [
        ((13,), True),
        ((16, 17), False),
        ((7,), False),
    ]


def test_undoing_brings_back_the_imports_and_constants_that_went_with_the_edit():
    ((cause, is_removed),) = undoings(
        edited(("import math\n\nSCALE = 2\n", ""), ("math.sqrt(SCALE)", "1.4"))
    )
    assert (cause.lines, is_removed) == ((12,), True)


def test_a_bug_in_an_extracted_function_is_found_inside_it():
    helper = "def step(r, gamma, flag, total):\n    return r - gamma * flag * total\n"
    base = edited(
        ("self.gamma * flag", "gamma * flag"),
        ("    total, sums", "    gamma = 0.9\n        total, sums"),
    )
    head = helper + edited(
        ("reward + gamma * flag * total", "step(reward, gamma, flag, total)"), source=base
    )
    change = change_of(head, base)
    inner, call = sorted(change.edits, key=lambda edit: -edit.suspicion)
    assert (inner.cause.lines, call.cause.lines) == ((2,), (2, 15))
    for edit in (inner, call):
        assert result_of(change.undone(edit.patches)["a.py"]) == result_of(base)


def test_a_function_that_moved_to_another_file_is_compared_there():
    function = "def f(x):\n    y = x * 2\n    return y + 1\n"
    head = {"a.py": b"from b import f\n", "b.py": function.replace("2", "3").encode()}
    (edit,) = CodeChange({"a.py": function.encode()}, head, {"a.py": "a.py"}).edits
    assert (edit.cause.file, edit.cause.lines) == ("b.py", (2,))


def test_an_import_that_follows_a_move_is_no_edit():
    base = {"a.py": b"from b import f\n", "b.py": b"def f(x):\n    return x\n"}
    head = {"a.py": b"from c import f\n", "c.py": base["b.py"]}
    assert CodeChange(base, head, {"a.py": "a.py", "b.py": "c.py"}).edits == []


def test_undoing_brings_back_a_deleted_file_only_where_it_is_imported():
    base = {"a.py": b"from b import f\ny = 1\nx = f(1)\n", "b.py": b"f = abs\n"}
    change = CodeChange(base, {"a.py": b"y = 2\nx = -1\n"}, {"a.py": "a.py"})
    assert [sorted(change.undone(e.patches)) for e in change.edits] == [["a.py"], ["a.py", "b.py"]]


def test_a_name_that_is_imported_from_elsewhere_is_an_edit_and_no_rename():
    base = "#!/bin/python\nfrom math import floor\nresult = floor(1.5)\n"
    change = change_of(base.replace("floor", "ceil"), base)
    (edit,) = change.edits
    undone = change.undone(edit.patches)["a.py"]
    assert (edit.cause.lines, result_of(undone), undone[:2]) == ((2,), 1, b"#!")


def test_undoing_every_edit_of_a_real_module_gives_back_its_meaning():
    with open(textwrap.__file__) as file:  # noqa: PTH123
        base = file.read()
    head = edited((" + ", " - "), ("cur_line", "row"), ("del chunks[-1]", "pass"), source=base)
    change = change_of(head, base)
    undone = change.undone([patch for edit in change.edits for patch in edit.patches])["a.py"]
    assert len(change.edits) > 5
    assert change_of(undone.decode(), base).edits == []


def test_a_config_file_is_undone_line_by_line(tmp_path):
    (tmp_path / "c.toml").write_bytes(new := b"# Why.\n\nlr = 2\ngamma = 3")
    comment, rate, gamma = text_edits("c.toml", b"\nlr = 1\ngamma = 1\n", new)
    assert (comment.suspicion, rate.cause.lines, rate.cause.text) == (0, (3,), "- lr = 1\n+ lr = 2")
    undone = undone_texts(tmp_path, [*comment.text_patches, *gamma.text_patches])
    assert undone == {"c.toml": b"\nlr = 2\ngamma = 1\n"}
