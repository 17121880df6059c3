"""The speed benchmark runs and adds up. What it measures is not asserted here."""

import subprocess
import sys

import pytest

from tests.support import CHECKOUT

SPEED = [sys.executable, str(CHECKOUT / "benchmarks" / "speed.py")]


def test_a_tiny_run_gives_a_row_for_each_library_with_its_ratio():
    options = ["--only", "rlharness", "sb3", "--seed-counts", "2", "--env-steps", "512", "--cold"]
    done = subprocess.run([*SPEED, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    ours, theirs = (line.strip("| ").split(" | ") for line in done.stdout.splitlines()[2:])
    assert [ours[:2], theirs[:2]] == [["2", "rlharness"], ["2", "Stable-Baselines3"]]
    seconds = [float(row[2].removesuffix(" s")) for row in (ours, theirs)]
    assert float(ours[3]) == pytest.approx(seconds[1] / seconds[0], abs=0.1, rel=0.05)


def test_rejax_is_never_left_out_silently():
    done = subprocess.run(SPEED, capture_output=True, text=True)
    assert done.returncode == 2
    assert "--rejax-python" in done.stderr
