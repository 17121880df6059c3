"""Time `rlharness report` on 100 runs of 10,000 points, from log files and from the store."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

RUNS_A_SIDE = 50
POINTS = 10_000
MOST_SECONDS = 30
MOST_MEGABYTES = 10


def write_logs(folder: Path, top: float, metrics: int) -> None:
    """Curves as noisy as single episodes are, which is the hardest case to draw and compress."""
    generator = np.random.default_rng(int(top))
    progress = np.arange(1, POINTS + 1) / POINTS
    folder.mkdir()
    for seed in range(RUNS_A_SIDE):
        rise = 1 / (1 + np.exp(-12 * (progress - generator.normal(0.35, 0.08))))
        columns = {
            "env_steps": np.arange(1, POINTS + 1) * 100,
            "episode_return": (20 + top * rise) * generator.lognormal(0, 0.4, POINTS),
        }
        for index in range(1, metrics):
            columns[f"metric_{index}"] = generator.normal(size=POINTS).cumsum()
        pd.DataFrame(columns).to_csv(folder / f"seed{seed}.csv", index=False, float_format="%.6g")


def rlharness(project: Path, *words: str) -> float:
    """Run the whole command, and return the seconds that a user waits for it."""
    environment = {key: value for key, value in os.environ.items() if key != "MLFLOW_TRACKING_URI"}
    command = [sys.executable, "-m", "rlharness", *words]
    started = time.perf_counter()
    done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--metrics", type=int, default=10, help="each of 10,000 points a run")
    metrics = parser.parse_args().metrics
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch)
        for side, top in (("base", 480), ("head", 470)):
            write_logs(project / f"{side}-logs", top, metrics)
            rlharness(project, "import", f"{side}-logs", "--name", side)
        print("| source | seconds | megabytes |\n|---|--:|--:|")
        for source, suffix in (("CSV files", "-logs"), ("the store", "")):
            seconds = rlharness(project, "report", f"base{suffix}", f"head{suffix}", "--out=r.html")
            megabytes = (project / "r.html").stat().st_size / 1e6
            print(f"| {source} | {seconds:.1f} | {megabytes:.2f} |")
            missed |= seconds > MOST_SECONDS or megabytes > MOST_MEGABYTES
    print(f"{'Missed' if missed else 'Met'}: under {MOST_SECONDS} s and {MOST_MEGABYTES} MB.")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
