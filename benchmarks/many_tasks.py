"""Time `rlharness report` on 50 tasks by 4 variants by 10 seeds, each a file of 1,000 points."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np

VARIANTS = ("baseline", "ours", "ours-small", "ours-no-clip")
SEEDS, POINTS = 10, 1_000
MOST_SECONDS, MOST_GIGABYTES = 60, 1


def write_logs(folder: Path, tasks: int) -> None:
    """Noisy curves that rise, on tasks whose returns span four orders of magnitude."""
    generator = np.random.default_rng(0)
    env_steps = np.arange(1, POINTS + 1) * 1_000
    for task in range(tasks):
        scale = 10 ** generator.uniform(0, 4)
        for (rank, variant), seed in product(enumerate(VARIANTS), range(SEEDS)):
            middle = generator.normal(0.4 - 0.04 * rank, 0.06)
            rise = 1 / (1 + np.exp(-12 * (env_steps / env_steps[-1] - middle)))
            top = scale * generator.normal(1 + 0.05 * rank, 0.1)
            returns = top * rise * generator.lognormal(0, 0.2, POINTS)
            path = folder / variant / f"Task{task:02}-v0" / f"seed{seed}" / "progress.csv"
            path.parent.mkdir(parents=True)
            rows = "".join(map("{},{:.5g}\n".format, env_steps.tolist(), returns.tolist()))
            path.write_text(f"step,return\n{rows}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=50)
    parser.add_argument("--out", type=Path, help="keep the page here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_logs(Path(scratch), arguments.tasks)
        page = (arguments.out or Path(scratch, "report.html")).absolute()
        command = [sys.executable, "-m", "rlharness", "report", *VARIANTS, "--out", str(page)]
        started = time.perf_counter()
        subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.DEVNULL)
        seconds, megabytes = time.perf_counter() - started, page.stat().st_size / 1e6
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    gigabytes = usage.ru_maxrss * (1 if os.uname().sysname == "Darwin" else 1024) / 1e9
    print(f"{seconds:.0f} s by the clock, {usage.ru_utime + usage.ru_stime:.0f} s of CPU time,")
    print(f"{gigabytes:.2f} GB of memory, and a page of {megabytes:.1f} MB")
    missed = seconds > MOST_SECONDS or gigabytes > MOST_GIGABYTES
    print(f"{'Missed' if missed else 'Met'}: under {MOST_SECONDS} s and {MOST_GIGABYTES} GB.")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
