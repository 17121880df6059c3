"""Which changed lines count as exercised. The probe runs these programs, which need no torch."""

import functools
import os
import shutil
import subprocess

import pytest

from rlharness_core.changes.finding import Changes
from rlharness_core.checking.explain.coverage import Coverage
from rlharness_core.checking.gather.sides import prepare_sides
from rlharness_core.checking.gather.trace_reader import read_trace
from rlharness_core.checking.model.request import CheckRequest
from rlharness_core.execution.run import Run, Spec, wait_for
from rlharness_core.probe.wire.options import ProbeOptions, Tracing
from tests.core.checking.toy import Repository
from tests.support import PYTHON, skip_or_fail

PYTHONS_BY_TRACER = {
    "settrace": ("python3.10", "python3.11"),
    "monitoring": ("python3.14", "python3.13", "python3.12"),
}


@pytest.fixture(scope="module", params=PYTHONS_BY_TRACER)
def python(request):
    names = PYTHONS_BY_TRACER[request.param]
    paths = (shutil.which(name, path=folder) for name in names for folder in os.get_exec_path())
    for path in filter(None, paths):
        asked = [path, "-c", "import sys; print(sys.executable)"]
        done = subprocess.run(asked, capture_output=True, text=True)
        if done.returncode == 0:  # A version manager may have a name for one that is not active.
            return done.stdout.strip()
    skip_or_fail(f"none of {', '.join(names)} is installed")


@pytest.fixture
def unexercised(tmp_path, python):
    return functools.partial(unexercised_lines, tmp_path, python)


def unexercised_lines(tmp_path, python, files, old, new, file="main.py"):
    project = Repository(tmp_path / "project", files)
    project.edit(old, new, file)
    request = CheckRequest(project.folder, command=("true",))
    sides = prepare_sides(request, None, project.folder, tmp_path)
    changes = Changes(*(side.version for side in sides), tuple(side.tree for side in sides))
    traces = []
    for side in sides:
        folder, marks = tmp_path / f"{side.label}-trace", changes.lines_to_trace(side is sides[0])
        with Run(Spec(side.code, hidden=True), folder) as run:
            run.start([python, "main.py"], ProbeOptions(Tracing(lines=marks)))
            wait_for([run])
        assert run.problem is None, run.output()
        traces.append(read_trace(folder))
    return [str(lines) for lines in Coverage(changes.with_helpers, [tuple(traces)]).unexercised()]


GUARDED = """\
def scale(values):
    for _ in range(2):
        if (len(values) > 1
                and values):
            values = [value / 2 for value in values]
    return values
scale([1, 2])
"""
GUARD = "if (len(values) > 1\n                and values):\n            "


@pytest.mark.parametrize(("call", "expected"), [("", ["main.py:3"]), ("scale([1])", [])])
def test_a_removed_guard_counts_once_it_kept_its_body_from_running(unexercised, call, expected):
    assert unexercised({"main.py": GUARDED + call}, GUARD, "") == expected


@pytest.mark.parametrize(("value", "expected"), [(1, ["main.py:2"]), (-1, [])])
def test_a_removed_early_return_beside_an_edit_counts_once_it_fired(unexercised, value, expected):
    source = (
        f"def f(x):\n    if x < 0:\n        return 0\n    y = x + x\n    return y\nf(2)\nf({value})"
    )
    old = "if x < 0:\n        return 0\n    y = x + x"
    assert unexercised({"main.py": source}, old, "y = 2 * x") == expected


@pytest.mark.parametrize(("items", "expected"), [([], ["main.py:2"]), ([1], [])])
def test_a_removed_loop_counts_once_its_body_ran(unexercised, items, expected):
    loop = "for item in items:\n        print(item)\n    "
    source = f"def f(items):\n    {loop}return 1\nf({items})"
    assert unexercised({"main.py": source}, loop, "") == expected


@pytest.mark.parametrize("signature", ["x, rate=0.5", "x, *, rate=0.5"])
@pytest.mark.parametrize(
    ("call", "expected"),
    [("", ["main.py:3"]), ("f(1, rate=2)", ["main.py:3"]), ("f(1, rate=2); f(1)", [])],
)
def test_a_default_counts_once_a_call_leaves_it(unexercised, signature, call, expected):
    source = f"import functools\n@functools.cache\ndef f({signature}):\n    return x * rate\n{call}"
    assert unexercised({"main.py": source}, "0.5", "0.7") == expected


@pytest.mark.parametrize(
    ("call", "expected"), [("", ["main.py:2"]), ("f()", []), ("import other", [])]
)
def test_a_constant_counts_once_it_is_read(unexercised, call, expected):
    files = {"main.py": f"class Config:\n    rate = 0.5\ndef f():\n    return Config.rate\n{call}"}
    if "other" in call:
        files["other.py"] = "import __main__\n__main__.Config.rate\n"
    assert unexercised(files, "0.5", "0.7") == expected


@pytest.mark.parametrize(
    ("file", "main", "expected"),
    [
        ("tests/helper.py", "", []),
        ("agent_test.py", "", []),
        ("examples/demo.py", "", []),
        ("examples/demo.py", "import examples.demo", ["examples/demo.py:2"]),
        ("agent.py", "", ["agent.py:2"]),
    ],
)
def test_tests_and_examples_count_only_if_the_run_loads_them(unexercised, file, main, expected):
    files = {"main.py": main, file: "def f():\n    return 1\n"}
    assert unexercised(files, "1", "2", file) == expected


def test_lines_after_the_import_of_a_library_and_in_threads_are_seen(unexercised):
    source = (
        "import concurrent.futures as c\ndef f():\n    return 1\nc.ThreadPoolExecutor().submit(f)"
    )
    assert unexercised({"main.py": source}, "return 1", "return 2") == []


def test_compiled_lines_count_unless_their_branch_is_not_taken(tmp_path):
    body = "    if flag:\n        x = x * 2\n    return x * 2\n"
    source = f"import torch\n@torch.compile(backend='eager')\ndef f(x, flag):\n{body}"
    files = {"main.py": f"{source}f(torch.ones(1), False)"}
    found = unexercised_lines(tmp_path, PYTHON, files, body, body.replace("2", "3"))
    assert found == ["main.py:5"]
