"""What `run -- COMMAND` adds to a script's training. Run: python -m benchmarks.tracking_cost

Each pair trains Stable-Baselines3's PPO by itself and tracked. They train at the same time on one
core, and their CPU times are compared: run one after the other on a shared machine, even two plain
runs differ by more than tracking costs. The start-up is timed apart, by the clock, on one rollout.
It is all the rest of the command: imports, recording the code, and storing the run at the end.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rlharness_core.execution.environment import PINNED

SCRIPT = """\
import itertools, os, pathlib, sys, time
import psutil
from stable_baselines3 import PPO
name, env_steps, together, benchmark = sys.argv[1], *map(int, sys.argv[2:])
model = PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu")
around = list(itertools.takewhile(lambda each: each.pid != benchmark, psutil.Process().parents()))
def clocks():
    return time.perf_counter(), time.process_time(), sum(sum(p.cpu_times()[:2]) for p in around)
pathlib.Path("ready", name).touch()
while len(os.listdir("ready")) < together:
    time.sleep(0.05)
before = clocks()
model.learn(env_steps)
pathlib.Path(f"{name}.seconds").write_text(" ".join(str(b - a) for a, b in zip(before, clocks())))
"""
LAUNCHERS = {"plain": [], "tracked": [sys.executable, "-m", "rlharness", "run", "--no-reuse", "--"]}


class Seconds(NamedTuple):
    """While the script trained."""

    wall: float
    own_cpu: float
    cpu_around: float
    """Of the processes of rlharness that read the trace and write to MLflow."""


def train_together(names: Sequence[str], env_steps: int, folder: Path) -> Mapping[str, Seconds]:
    for mark in (folder / "ready").iterdir():
        mark.unlink()
    numbers = [str(number) for number in (env_steps, len(names), os.getpid())]
    processes = [
        subprocess.Popen(
            [*LAUNCHERS[name], sys.executable, "train.py", name, *numbers],
            cwd=folder,
            env=os.environ | PINNED,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for name in names
    ]
    for process in processes:
        if process.wait():
            raise subprocess.CalledProcessError(process.returncode, process.args)
    texts = {name: (folder / f"{name}.seconds").read_text() for name in names}
    return {name: Seconds(*map(float, text.split())) for name, text in texts.items()}


def start_up(name: str, folder: Path) -> float:
    began = time.perf_counter()
    training = train_together([name], 1, folder)[name]
    return time.perf_counter() - began - training.wall


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env-steps", type=int, default=20_480)
    parser.add_argument("--pairs", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "train.py").write_text(SCRIPT)
        (folder / "ready").mkdir()
        for words in (("init",), ("add", "--all")):
            subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)
        start_up("tracked", folder)  # This makes the store and warms the caches.
        added = [start_up("tracked", folder) - start_up("plain", folder) for _ in range(3)]
        print(f"start-up, median of three pairs: {statistics.median(added):+.1f} s", flush=True)

        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        inside, in_all = [], []
        for _ in range(arguments.pairs):
            took = train_together(list(LAUNCHERS), arguments.env_steps, folder)
            plain, tracked = took["plain"], took["tracked"]
            inside.append(tracked.own_cpu / plain.own_cpu - 1)
            in_all.append(inside[-1] + tracked.cpu_around / plain.own_cpu)
            print(
                f"{plain.own_cpu:.1f} s plain; tracked, {inside[-1]:+.1%} in the script and "
                f"{in_all[-1]:+.1%} in all; load {os.getloadavg()[0]:.1f}",
                flush=True,
            )
    print(
        f"median of {len(inside)} pairs: {statistics.median(inside):+.1%} in the script, "
        f"{statistics.median(in_all):+.1%} in all"
    )


if __name__ == "__main__":
    main()
