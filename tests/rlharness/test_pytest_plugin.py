"""The plugin, in pytest sessions of its own."""

import subprocess
import sys

import pytest

from tests.support import commit

SCRIPT = """
import torch
weight = torch.nn.Parameter(torch.ones(2))
optimizer = torch.optim.SGD([weight], lr=0.1)
weight.square().sum().backward()
optimizer.step()
if weight.isnan().any():
    print("diverged")
"""
NAMED = """
[tool.rlharness.checks.sgd]
command = "python train.py"
[tool.rlharness.checks.other]
command = "python other.py"
"""
TESTS = """
def test_crashes(rlharness_check):
    rlharness_check(command=["python", "-c", "raise SystemExit('no ' + 'data')"])

def test_misspelled(rlharness_check):
    rlharness_check("sgd", seed=1)

def test_unrelated():
    assert False
"""


def pytest_in(folder, *words):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-rA", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_a_session_that_does_not_use_it_imports_nothing_heavy(tmp_path):
    (tmp_path / "pyproject.toml").write_text(NAMED)
    (tmp_path / "test_light.py").write_text(
        "import sys\n"
        "def test_light():\n"
        "    assert 'rlharness.pytest_plugin' in sys.modules\n"
        "    heavy = {'torch', 'numpy', 'pandas', 'mlflow', 'gymnasium', 'rlharness._api'}\n"
        "    assert not heavy & set(sys.modules)\n"
    )
    done = pytest_in(tmp_path)
    assert done.returncode == 0 and " 1 passed in" in done.stdout, done.stdout


def test_named_checks_and_the_fixture(tmp_path):
    files = {"pyproject.toml": NAMED, "train.py": SCRIPT, "tests/test_training.py": TESTS}
    base = commit(tmp_path, files)
    commit(tmp_path, {"train.py": SCRIPT.replace("diverged", "NaN").replace("(2)", "((2,))")})

    selection = ("-m", "rlharness", "-k", "not other", "--strict-markers")
    done = pytest_in(tmp_path / "tests", "--rlharness", "--rlharness-base", base, *selection)

    assert done.returncode == 1
    assert "2 failed, 1 passed, 2 deselected" in done.stdout, done.stdout
    assert "pyproject.toml::sgd: IDENTICAL" in done.stdout
    assert "changed lines that never ran: train.py:8" in done.stdout
    assert "ERROR  " in done.stdout and "no data" in done.stdout
    assert "rlharness: a check has no option 'seed'" in done.stdout
    assert "Traceback" not in done.stdout and "pytest_plugin.py" not in done.stdout


def test_what_one_named_check_runs_counts_for_the_others(tmp_path):
    commit(tmp_path, {"pyproject.toml": NAMED, "train.py": SCRIPT, "other.py": SCRIPT})
    (tmp_path / "train.py").write_text(SCRIPT.replace("(2)", "((2,))"))
    done = pytest_in(tmp_path, "--rlharness", "-k", "other")
    assert "1 passed, 1 deselected" in done.stdout, done.stdout


@pytest.mark.parametrize(("ci", "outcome"), [("", "1 skipped"), ("true", "1 failed")])
def test_no_change_is_skipped_unless_in_ci(tmp_path, monkeypatch, ci, outcome):
    commit(tmp_path, {"pyproject.toml": NAMED, "train.py": SCRIPT, ".gitignore": "__pycache__"})
    monkeypatch.setenv("CI", ci)
    done = pytest_in(tmp_path, "--rlharness", "-k", "sgd")
    assert f"{outcome}, 1 deselected" in done.stdout, done.stdout


def test_a_failure_shows_the_cause(tmp_path):
    commit(tmp_path, {"pyproject.toml": NAMED, "train.py": SCRIPT})
    (tmp_path / "train.py").write_text(SCRIPT.replace("0.1", "0.2"))
    done = pytest_in(tmp_path, "--rlharness", "-k", "sgd")
    assert "cause (the only edit): train.py:4" in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("pyproject", "message"),
    [("", "found no check"), ("[tool.rlharness]\nchecks = 1", "write each named check as a table")],
)
def test_no_named_check_is_no_pass(tmp_path, pyproject, message):
    (tmp_path / "pyproject.toml").write_text(pyproject)
    (tmp_path / "test_fine.py").write_text("def test_fine(): pass")
    done = pytest_in(tmp_path, "--rlharness")
    assert done.returncode == 2 and message in done.stdout, done.stdout
