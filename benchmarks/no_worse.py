"""Time `rlharness check --require no-worse` on two changes to our PPO, in a clone of HEAD.

    python benchmarks/no_worse.py

It exits with 1 if a change gets another verdict than it should, or takes over five minutes.
"""

import json
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from pathlib import Path

CHECKOUT = Path(__file__).parent.parent
TRAINERS = Path("trainers/rlharness_trainers")
PRESET = "ppo-cartpole"
TARGET_SECONDS = 300


def reorder_random_numbers(clone: Path) -> list[str]:
    """Every stream draws once before it is used, so each number goes to another place."""
    path = clone / TRAINERS / "streams.py"
    old = "    return np.random.default_rng(sequence)\n"
    new = "    drawn = np.random.default_rng(sequence)\n    drawn.random()\n    return drawn\n"
    before, after = path.read_text().split(old)
    path.write_text(before + new + after)
    return []


def cut_learning_rate(clone: Path) -> list[str]:
    preset = tomllib.loads((clone / TRAINERS / "presets" / f"{PRESET}.toml").read_text())
    return ["--head-set", f"learning_rate={preset['learning_rate'] / 10}"]


CHANGES: dict[str, tuple[Callable[[Path], list[str]], str]] = {
    "random numbers in another order": (reorder_random_numbers, "no-worse"),
    "a tenth of the learning rate": (cut_learning_rate, "regressed"),
}


def main() -> int:
    print(
        "| change | verdict | seeds a side | difference | margin | seconds |\n" + "|---" * 6 + "|"
    )
    missed = False
    for name, (change, expected) in CHANGES.items():
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["git", "clone", "-q", CHECKOUT, folder], check=True)
            words = ["check", PRESET, "--require", "no-worse", "--json", *change(Path(folder))]
            began = time.monotonic()
            done = subprocess.run(
                [sys.executable, "-m", "rlharness", *words], cwd=folder, stdout=subprocess.PIPE
            )
            seconds = time.monotonic() - began
        answer = json.loads(done.stdout)
        found = answer.get("comparison") or {}
        if found.get("interval") is None:
            raise SystemExit(f"{name}: the check did not reach the test over seeds: {answer}")
        difference = "{:+.1f} ({:+.1f} to {:+.1f})".format(found["difference"], *found["interval"])
        cells = (name, f"`{answer['verdict']}`", found["seeds"][1], difference)
        print("|", *(f"{cell} |" for cell in cells), f"{found['margin']:.1f} | {seconds:.0f} |")
        missed |= answer["verdict"] != expected or seconds > TARGET_SECONDS
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
