"""Helpers that tests of every layer share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rlharness_core.execution.containment import NO_MOUNTS_VARIABLE, containment

CHECKOUT = Path(__file__).parent.parent
RLHARNESS = [sys.executable, "-m", "rlharness"]
PYTHON = os.environ.get("RLHARNESS_TEST_PYTHON", sys.executable)
"""The interpreter of the trainers that the probe's tests watch."""


def cli(folder, *words, **options):
    """Run the real command in a process of its own."""
    command = [*RLHARNESS, *map(str, words)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)


def cli_json(folder, subcommand, *words, **options):
    """The exit code and JSON object of a command."""
    done = cli(folder, subcommand, "--json", *words, **options)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *words]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder, files=None, message="change"):
    """Write `files` (path -> text), commit everything, and return the commit's hash."""
    for name, text in (files or {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    if not (folder / ".git").exists():
        git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", message)
    return git(folder, "rev-parse", "HEAD").strip()


def edit(path, old, new):
    """Replace text that must be there."""
    text = path.read_text()
    assert old in text, f"{old!r} is not in {path}"
    path.write_text(text.replace(old, new))


def skip_or_fail(reason):
    """Skip for a missing program, except in CI, which installs them all."""
    (pytest.fail if os.environ.get("RLHARNESS_NO_SKIPS") else pytest.skip)(reason)


def use_mounts(wanted, monkeypatch, tmp_path):
    """Have hidden runs contained in this way, and make sure of it. They get a home of their own."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv(NO_MOUNTS_VARIABLE, "" if wanted else "1")
    if containment().covers(tmp_path) != wanted or not containment().supervised:
        skip_or_fail("this system allows no mounts, or no supervisor")
    return wanted
