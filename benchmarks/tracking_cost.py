"""What `run -- COMMAND` adds to a run of about a minute. Run: python -m benchmarks.tracking_cost

Each pair trains Stable-Baselines3's PPO once by itself and once tracked, with one thread. Which of
the two goes first alternates. The script times its own training. The start-up is all the rest of
the command: imports, recording the code, and storing the run at the end.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rlharness_core.execution.environment import PINNED

SCRIPT = """\
import pathlib, sys, time
from stable_baselines3 import PPO
model = PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu")
began = time.perf_counter()
model.learn(int(sys.argv[1]))
pathlib.Path("seconds").write_text(str(time.perf_counter() - began))
"""


class Seconds(NamedTuple):
    training: float
    start_up: float


def seconds_of(command: Sequence[str], folder: Path) -> Seconds:
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, env=os.environ | PINNED, check=True, capture_output=True)
    whole, training = time.perf_counter() - began, float((folder / "seconds").read_text())
    return Seconds(training, whole - training)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env-steps", type=int, default=60_000)
    parser.add_argument("--pairs", type=int, default=5)
    arguments = parser.parse_args()
    script = [sys.executable, "train.py", str(arguments.env_steps)]
    track = [sys.executable, "-m", "rlharness", "run", "--no-reuse", "--"]
    commands = {"plain": script, "tracked": [*track, *script]}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "train.py").write_text(SCRIPT)
        for words in (("init",), ("add", "--all")):
            subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)
        seconds_of([*track, *script[:2], "1"], folder)  # This makes the store and warms the caches.
        costs, start_ups = [], []
        for pair in range(arguments.pairs):
            order = sorted(commands, reverse=bool(pair % 2))
            took = {kind: seconds_of(commands[kind], folder) for kind in order}
            plain, tracked = took["plain"], took["tracked"]
            costs.append(tracked.training / plain.training - 1)
            start_ups.append(tracked.start_up - plain.start_up)
            print(
                f"training: {plain.training:.1f} s plain, {tracked.training:.1f} s tracked "
                f"({costs[-1]:+.1%}); start-up: {plain.start_up:.1f} s, {tracked.start_up:.1f} s; "
                f"load {os.getloadavg()[0]:.1f}",
                flush=True,
            )
    print(
        f"median of {len(costs)} pairs: training {statistics.median(costs):+.1%}, "
        f"start-up {statistics.median(start_ups):+.1f} s"
    )


if __name__ == "__main__":
    main()
