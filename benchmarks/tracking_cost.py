"""What `run -- COMMAND` adds to a run of about a minute. Run: python -m benchmarks.tracking_cost

Each pair trains Stable-Baselines3's PPO once by itself and once tracked, with one thread. Which of
the two goes first alternates. The tracked time is that of the whole rlharness command.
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

from rlharness_core.execution.environment import PINNED

SCRIPT = """\
import sys
from stable_baselines3 import PPO
PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu").learn(int(sys.argv[1]))
"""


def seconds_of(command: Sequence[str], folder: Path) -> float:
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, env=os.environ | PINNED, check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env-steps", type=int, default=120_000)
    parser.add_argument("--pairs", type=int, default=5)
    arguments = parser.parse_args()
    plain = [sys.executable, "train.py", str(arguments.env_steps)]
    track = [sys.executable, "-m", "rlharness", "run", "--no-reuse", "--"]
    commands = {"plain": plain, "tracked": [*track, *plain]}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "train.py").write_text(SCRIPT)
        for words in (("init",), ("add", "--all")):
            subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)
        seconds_of([*track, *plain[:2], "1"], folder)  # This makes the store and warms the caches.
        added = []
        for pair in range(arguments.pairs):
            order = sorted(commands, reverse=bool(pair % 2))
            took = {kind: seconds_of(commands[kind], folder) for kind in order}
            added.append(took["tracked"] / took["plain"] - 1)
            print(f"plain {took['plain']:.1f} s, tracked {took['tracked']:.1f} s: {added[-1]:+.1%}")
    print(f"median of {len(added)} pairs: {statistics.median(added):+.1%}")


if __name__ == "__main__":
    main()
