"""Nothing that fails to show training passes, and the user's repository is left as it was."""

import shutil
import signal
import subprocess
import time
import venv
from pathlib import Path

import psutil
import pytest
import torch

from tests.core.checking.toy import FILES, Repository, codes, place
from tests.support import PYTHON, RLHARNESS, git
from tests.toy_project import has_ended

BUG = ("gamma=0.9", "gamma=0.5")


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("raise RuntimeError('boom')", "the head crashed with exit code 1"),
        ("import os; os.kill(os.getpid(), 9)", "the head crashed with signal 9"),
        ("print('done')", "the head took no optimizer step"),
        (FILES["train.py"] + "    sys.exit(3)", "the head crashed with exit code 3"),
    ],
)
def test_a_head_that_crashes_or_does_not_train_is_an_error(toy, script, reason):
    (toy.folder / "train.py").write_text(script)
    result = toy.check()
    assert (result.verdict, result.passed, result.summary) == ("error", False, reason)
    assert ("boom" in result.output) == ("boom" in script)


def test_a_traceback_has_the_trainers_frames_and_none_of_ours(toy):
    script = "import gymnasium, torch\ngymnasium.make('CartPole-v1').step(0)\n"
    (toy.folder / "train.py").write_text(script)
    output = toy.check().output
    assert 'last):\n  File "train.py", line 2' in output
    assert "ResetNeeded" in output
    assert "rlharness_core" not in output


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ([PYTHON, "-c", "import time; time.sleep(600)"], "hung"),
        ([PYTHON, "-c", "pass"], "took no optimizer step"),
        ([PYTHON, "-I", "-c", "pass"], "recorded nothing"),
        (["no-such-program"], "could not start"),
    ],
)
def test_two_sides_that_fail_alike_are_an_error(toy, words, reason):
    result = toy.check(command=words, timeout_seconds=1 if reason == "hung" else None)
    assert (result.verdict, result.passed) == ("error", False)
    assert reason in result.summary


def test_a_head_that_ends_where_the_base_is_cut_is_changed(toy):
    toy.edit("    return agent", "        if update == 1:\n            raise SystemExit\n")
    assert place(toy.check(optimizer_steps=4)) == ("changed", "length", 5)


@pytest.fixture
def library(tmp_path):
    """The package lies in a folder that nothing declares, and has a bug in the working tree."""
    files = {name.replace("toy/", "lib/toy/"): text for name, text in FILES.items()}
    return Repository(tmp_path / "project", files).edit(*BUG, "lib/toy/returns.py")


def environment(folder):
    """A virtual environment with our packages on its path, but no rlharness."""
    venv.create(folder, symlinks=True)
    site_packages = next(folder.glob("lib/python*/site-packages"))
    (site_packages / "borrowed.pth").write_text(str(Path(torch.__file__).parent.parent))
    return site_packages, {"base_python": folder, "head_python": folder}


def test_an_editable_install_is_pointed_at_the_export(library, tmp_path):
    site_packages, pythons = environment(tmp_path / "env")
    (site_packages / "toy.pth").write_text(str(library.folder / "lib"))
    assert place(library.check(**pythons)) == ("changed", "gradient", 1)


def test_an_import_hook_that_leaks_the_working_tree_is_an_error(library, tmp_path):
    site_packages, pythons = environment(tmp_path / "env")
    (site_packages / "toy.pth").write_text("import toy_finder")
    (site_packages / "toy_finder.py").write_text(f"""\
import sys, importlib.machinery as machinery
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "toy":
            return machinery.PathFinder.find_spec(name, [{str(library.folder / "lib")!r}])
sys.meta_path.append(Finder)
""")
    result = library.check(**pythons)
    assert (result.verdict, "from the working tree" in result.summary) == ("error", True)
    assert "--source-root lib" in result.advice


def test_an_installed_copy_is_an_error_until_its_root_is_named(library, tmp_path):
    site_packages, pythons = environment(tmp_path / "env")
    shutil.copytree(library.folder / "lib/toy", site_packages / "toy")
    result = library.check(**pythons)
    assert (result.verdict, "ran the installed" in result.summary) == ("error", True)
    assert "--source-root lib" in result.advice
    assert library.check(source_roots=["lib"], **pythons).verdict == "changed"


def test_when_no_exported_code_runs_only_another_interpreter_is_a_comparison(toy, tmp_path):
    outside = Repository(tmp_path / "elsewhere").folder
    empty = Repository(tmp_path / "empty", {"README.md": "nothing"})
    command = [PYTHON, str(outside / "train.py"), "CartPole-v1", "0", "1"]
    assert "nothing was compared" in empty.check(command=command).summary
    environment(tmp_path / "env")
    assert empty.check(command=command, base_python=tmp_path / "env").verdict == "identical"


def test_an_absolute_path_to_the_script_runs_each_sides_own(toy):
    toy.edit("int(sys.argv[3])", "int(sys.argv[3]) + 1", "train.py")
    command = [PYTHON, str(toy.folder / "train.py"), "CartPole-v1", "0", "1"]
    assert place(toy.check(command=command)) == ("changed", "length", 3)


def test_the_cached_base_is_dropped_when_a_file_that_it_read_changes(toy, tmp_path, capsys):
    rate = tmp_path / "rate.txt"
    rate.write_text("0.01")
    toy.edit("lr=0.01", f"lr=float(open({str(rate)!r}).read())").commit()
    for text, cached in ((None, False), (None, True), ("0.025", False)):
        if text:
            rate.write_text(text)
        assert toy.check(updates=1).verdict == "identical"
        assert ("cached" in capsys.readouterr().err) == cached


def test_a_changed_file_that_was_never_opened_is_a_warning_and_sources_are_unexercised(toy):
    (toy.folder / "config.yaml").write_text("rate: 1\n")
    (toy.folder / "kernel.cpp").write_text("int x;\n")
    result = toy.check(updates=1)
    assert "files_not_read" in codes(result)
    assert [str(lines) for lines in result.unexercised] == ["kernel.cpp:1"]


def test_ctrl_c_leaves_the_repository_and_no_process(toy, tmp_path, monkeypatch):
    toy.edit("lr=0.01", "lr=0.02")
    git(toy.folder, "stash")
    toy.edit(*BUG, "toy/returns.py")
    git(toy.folder, "add", "-A")
    toy.edit("range(16)", "range(16 + 0)")
    (toy.folder / "untracked.txt").write_text("mine")

    def state():
        listings = (("stash", "list"), ("diff",), ("diff", "--cached"), ("for-each-ref",))
        status = git(toy.folder, "--no-optional-locks", "status", "--short")
        return status, git(toy.folder, "ls-files", "-s"), [git(toy.folder, *w) for w in listings]

    before = state()
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    sleeper = "import time; open('started', 'w'); time.sleep(600)"
    process = subprocess.Popen(
        [*RLHARNESS, "check", "--", "python3", "-c", sleeper], cwd=toy.folder
    )
    while len(list(scratch.glob("*/tree/started"))) < 2:
        assert process.poll() is None
        time.sleep(0.05)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert children and all(has_ended(child.pid) for child in children)
    assert not list(scratch.iterdir())
    assert state() == before
    assert toy.check(updates=1).verdict == "changed"
    assert state() == before
