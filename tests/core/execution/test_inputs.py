"""A result holds only while all that its run used is unchanged, and a crash is never a result."""

import os
import subprocess

import pytest

from rlharness_core.execution.containment import NO_SECCOMP_VARIABLE
from rlharness_core.execution.inputs import input_key, inputs_hold
from tests.support import PYTHON

LIBRARY = "int gain(void) { return %d; }"


def build(folder, gain):
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libgain.so"]
    subprocess.run(compiler, input=LIBRARY % gain, text=True, check=True)


def relink(folder):
    (folder / "current").unlink()
    (folder / "current").symlink_to("b")


USES = {
    "a library": ("ctypes.CDLL('data/libgain.so').gain()", lambda data: build(data, 2)),
    "a listed folder": ("glob.glob('data/a/*.txt')", lambda data: (data / "a/2.txt").touch()),
    "the project's own folder": ("os.listdir()", lambda data: (data.parent / "new").touch()),
    "a shell's listing": ("os.system('ls > /dev/null')", lambda d: (d.parent / "new").touch()),
    "a shell's file": ("os.system('cat data/a/1.txt')", lambda d: (d / "a/1.txt").write_text("2")),
    "a file that was not there": ("os.path.exists('data/c')", lambda data: (data / "c").touch()),
    "a link": ("open('data/current/1.txt').read()", relink),
    "a module that was not there": (
        "sys.path.append('data'); importlib.util.find_spec('fast')",
        lambda data: (data / "fast.py").touch(),
    ),
    "a variable of the terminal": (
        "os.environ.get('GITHUB_RUN_ID')",
        lambda _: os.environ.update(GITHUB_RUN_ID="2"),
    ),
}


@pytest.mark.parametrize(("use", "change"), USES.values(), ids=USES)
def test_a_change_to_anything_that_it_used_is_noticed(execute, tmp_path, monkeypatch, use, change):
    for folder in ("a", "b"):
        (tmp_path / "project/data" / folder).mkdir(parents=True)
        (tmp_path / "project/data" / folder / "1.txt").write_text("1")
    (data := tmp_path / "project/data").joinpath("current").symlink_to("a")
    build(data, 1)
    monkeypatch.setenv("GITHUB_RUN_ID", "1")
    start = "import ctypes, glob, importlib.util, os, sys\nopen('data/a/own-output', 'w')\n"
    (tmp_path / "project/other.py").write_text(start)
    used = execute(f"{start}{use}").packed_inputs()
    unused = execute(None, command=(PYTHON, "other.py")).packed_inputs()
    assert inputs_hold(used)
    change(data)
    assert (inputs_hold(used), inputs_hold(unused)) == (False, True)


def test_a_file_that_changes_under_the_run_counts_as_it_was_read(execute, tmp_path):
    (tmp_path / "project/table").write_text("1")
    assert not inputs_hold(
        execute("open('table').read(); open('table', 'a').write('2')").packed_inputs()
    )


def test_what_was_not_supervised_is_never_reused(execute, monkeypatch):
    monkeypatch.setenv(NO_SECCOMP_VARIABLE, "1")
    run = execute("open('log.csv', 'w')")
    assert (run.problem, inputs_hold(run.packed_inputs())) == (None, False)
    assert "tree/log.csv" in run.folders.outputs(run.inputs.written)


@pytest.mark.parametrize(
    "name",
    ["TERMINAL_REWARD", "WINDOW", "LINES_READ", "ACTIONS_REPEAT", "RUNNER_TYPE", "XDG_DATA_HOME"],
)
def test_every_variable_but_the_terminals_own_is_in_the_key(monkeypatch, name):
    before = input_key()
    monkeypatch.setenv("SSH_AUTH_SOCK", "another")
    assert input_key() == before
    monkeypatch.setenv(name, "another")
    assert input_key() != before


TRAINS = "import os, sys, torch\ntorch.optim.SGD([torch.ones(1, requires_grad=True)]).step()\n"


@pytest.mark.parametrize(
    ("script", "line", "reason"),
    [
        (f"{TRAINS}raise MemoryError('full')", "{python} train.py | cat", "MemoryError: full"),
        (f"{TRAINS}os.kill(os.getpid(), 9)", "{python} train.py | cat; {python} -c 1", "a signal"),
        ("import sys; sys.exit(3)", "{python} train.py | cat", "exit code 3"),
        ("import no_such_module", "{python} train.py || true", "exit code 1"),
        ("import os; os._exit(0)", "{python} -c 'exit(1)' || {python} train.py | cat", None),
    ],
)
def test_a_trainer_that_crashes_behind_a_shell_has_failed(execute, script, line, reason):
    problem = execute(script, command=("sh", "-c", line.format(python=PYTHON))).problem
    assert (problem and problem.what) == (reason and f"crashed ({reason}), but gave exit code 0")


def test_a_hidden_runs_record_holds_and_has_none_of_our_own_files(execute):
    run = execute("import numpy", hidden=True)
    assert inputs_hold(run.packed_inputs())
    assert not [path for path in run.inputs.written if path.startswith(str(run.folder))]
