"""Measure what tracking costs a run, and how time and memory grow with the number of seeds.

Each size runs in a new process and an empty project, pinned to one core. Needs Linux. See
docs/benchmarks.md.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from typing import Any

import psutil


def measure(seed_count: int, env_steps: int) -> dict[str, Any]:
    """Run in this process, with a clock on everything that the driver writes."""
    import rlharness
    from rlharness_core.tracking import publishing
    from rlharness_core.tracking.recorder import Recorder
    from rlharness_core.tracking.store import open_store

    spent: Counter[str] = Counter()

    def clock(owner: Any, name: str, account: str) -> None:
        function = getattr(owner, name)

        def clocked(*arguments: Any) -> Any:
            began = time.thread_time()
            try:
                return function(*arguments)
            finally:
                spent[account] += time.thread_time() - began

        setattr(owner, name, clocked)

    clock(publishing, "log_points", "metrics")
    for method in ("register", "save", "send", "close"):
        clock(Recorder, method, "tracking")
    settings = {"total_env_steps": env_steps}
    result = rlharness.run("ppo-benchmark", seeds=range(seed_count), settings=settings)
    ended = time.time()
    stored = open_store().load_group(result.name).runs
    points = [len(run.curves["policy_loss"].values) for run in stored]
    kept = points == [result.plan["updates"]] * seed_count
    return {**spent, "ended": ended, "kept": kept}


def measure_in_child(seed_count: int, env_steps: int) -> dict[str, Any]:
    command = [sys.executable, __file__, f"--child={seed_count}", f"--env-steps={env_steps}"]
    with tempfile.TemporaryDirectory() as folder:
        began, peak_bytes = time.time(), 0
        child = psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE)
        while child.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [child, *child.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in family))
            time.sleep(0.5)
        figures = json.loads(child.communicate()[0])
    return {**figures, "seconds": figures["ended"] - began, "peak_bytes": peak_bytes}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed-counts", type=int, nargs="+", default=[32, 320], metavar="N")
    parser.add_argument("--env-steps", type=int, default=100_000, help="of each seed")
    parser.add_argument("--child", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    if arguments.child:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        print(json.dumps(measure(arguments.child, arguments.env_steps)))
        return 0
    print("| seeds | seconds | peak memory | writing metrics | all writing | all points |")
    print("|---|---|---|---|---|---|")
    for seed_count in arguments.seed_counts:
        found = measure_in_child(seed_count, arguments.env_steps)
        seconds, megabytes = found["seconds"], found["peak_bytes"] / 1e6
        print(
            f"| {seed_count} | {seconds:.1f} | {megabytes:.0f} MB "
            f"| {found['metrics'] / seconds:.1%} | {found['tracking'] / seconds:.1%} "
            f"| {'yes' if found['kept'] else 'NO'} |",
            flush=True,
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
