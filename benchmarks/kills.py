"""Kill `rlharness run` and `resume` at random moments, and compare with an undisturbed run.

A run is killed, resumed and killed again until it finishes; then a new one starts. Moments are
uniform over the time that the undisturbed command took, start-up included. See docs/benchmarks.md.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rlharness_core.records.histories import ENV_STEPS_PER_SECOND
from rlharness_core.tracking.store import Store, open_store, store_exists

RLHARNESS = [sys.executable, "-m", "rlharness"]
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
NAME = "killed"


def command_was_killed(folder: Path, words: list[str], seconds: float | None, how: int) -> bool:
    """Run a command, and signal its process group if it lasts longer than `seconds`."""
    with subprocess.Popen(
        [*RLHARNESS, *words],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
        text=True,
    ) as process:
        try:
            _, errors = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, how)
            process.communicate()
            return process.returncode != 0
    if process.returncode:
        sys.exit(f"rlharness {' '.join(words)} failed:\n{errors}")
    return False


def everything(store: Store) -> dict[int | None, object]:
    """Each seed's status, fingerprint, full history and points in MLflow, speed aside."""
    found = {}
    for run in store.lookup(NAME):
        curves = store.load_history(run).curves
        names = sorted(set(curves) - {ENV_STEPS_PER_SECOND})
        history = [(n, curves[n].env_steps.tobytes(), curves[n].values.tobytes()) for n in names]
        in_mlflow = [repr(store.tracker.metric_history(run.run_id, name)) for name in names]
        found[run.seed] = (run.status, run.fingerprint, history, in_mlflow)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", nargs="?", default="ppo-cartpole", help="a preset")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seeds", default="0-3")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    # A shell's background job ignores SIGINT, and so would the commands that it starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    run = ["run", arguments.experiment, "--seeds", arguments.seeds, "--name", NAME, "--jobs=1"]
    run += [f"--set={setting}" for setting in ("checkpoint_every_seconds=0.2", *arguments.set)]

    with tempfile.TemporaryDirectory() as scratch:
        began = time.monotonic()
        command_was_killed(Path(scratch), run, None, 0)
        seconds = time.monotonic() - began
        expected = everything(open_store(Path(scratch)))
        kills = rounds = faults = 0
        while kills < arguments.kills:
            folder, words = Path(tempfile.mkdtemp(dir=scratch)), run
            while True:
                moment = random.uniform(0, seconds) if kills < arguments.kills else None
                how = random.choice(SIGNALS)
                if not command_was_killed(folder, words, moment, how):
                    break
                kills += 1
                stored = open_store(folder).lookup(NAME) if store_exists(folder) else []
                faults += any(run.status in ("running", "failed") for run in stored)
                states = ", ".join(f"{run.status} at {run.env_steps:,}" for run in stored)
                states = states or "no run yet"
                print(f"{kills:2}  {how.name:7} {moment:5.1f} s into {words[0]:6}  {states}")
                words = ["resume", NAME, "--jobs=1"] if stored else run
            same = everything(open_store(folder)) == expected
            rounds, faults = rounds + 1, faults + (not same)
            print(f"    finished: {'the same' if same else 'DIFFERENT'}", flush=True)
    print(f"{kills} kills in {rounds} runs of seeds {arguments.seeds}: {faults} faults")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
