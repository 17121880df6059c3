"""Time rlharness, Stable-Baselines3 and rejax in turn on the preset ppo-benchmark.

Each command runs in a new, empty folder, pinned to the same single core, and is timed from its
start to its exit. Needs Linux. See docs/benchmarks.md.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

SCRIPTS = Path(__file__).resolve().parent / "speed_contestants"
RUN = [sys.executable, "-m", "rlharness", "run", "ppo-benchmark", "--json"]
CORE = min(os.sched_getaffinity(0))
NAMES = {
    "rlharness": "rlharness",
    "gymnasium": "rlharness, Gymnasium's environments",
    "rejax": "rejax",
    "sb3": "Stable-Baselines3",
}


@dataclass(frozen=True)
class Timed:
    """One command: its output lines, each with the seconds at which it came, and its totals."""

    lines: list[tuple[float, str]]
    seconds: float
    peak_bytes: int

    def json(self) -> dict[str, Any]:
        return json.loads("".join(line for _, line in self.lines))


@dataclass(frozen=True)
class Result:
    seconds: float
    steady_rate: float
    returns: list[float]
    peak_bytes: int


def timed(command: list[str]) -> Timed:
    """Run a command. A failure ends the benchmark, since it would pass for a fast run."""
    # A new local store each time, and bytecode that stays cached, as after `pip install`.
    dropped = ("MLFLOW_TRACKING_URI", "PYTHONDONTWRITEBYTECODE")
    variables = {name: value for name, value in os.environ.items() if name not in dropped}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            preexec_fn=lambda: os.sched_setaffinity(0, [CORE]),
        )
        with process, sampled_memory(process.pid) as samples:
            lines = [(time.perf_counter() - start, line) for line in process.stdout]
            process.wait()
            seconds = time.perf_counter() - start
        if process.returncode:
            errors.seek(0)
            sys.exit(f"{' '.join(command)[:120]} failed:\n{errors.read()[-2000:]}")
    return Timed(lines, seconds, max(samples, default=0))


@contextlib.contextmanager
def sampled_memory(pid: int) -> Iterator[list[int]]:
    """The resident bytes of a process and its descendants, four times a second."""
    samples, done = [], threading.Event()

    def sample() -> None:
        while not done.wait(0.25):
            with contextlib.suppress(psutil.Error):
                root = psutil.Process(pid)
                family = [root, *root.children(recursive=True)]
                samples.append(sum(one.memory_info().rss for one in family))

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


def script(python: str, name: str, settings: dict[str, Any], seed_count: int) -> list[str]:
    return [python, str(SCRIPTS / name), json.dumps(settings), str(seed_count)]


def time_rlharness(settings: dict[str, Any], seed_count: int) -> Result:
    changed = [
        f"--set={key}={json.dumps(settings[key])}" for key in ("total_env_steps", "batched_env")
    ]
    whole = timed([*RUN, f"--seeds=0-{seed_count - 1}", *changed])
    # The runner trains at most 32 seeds together.
    steady = timed(script(sys.executable, "rlharness_rate.py", settings, min(seed_count, 32)))
    returns = [run["eval_return"] for run in whole.json()["runs"]]
    return Result(whole.seconds, steady.json()["rate"], returns, whole.peak_bytes)


def time_rejax(python: str, settings: dict[str, Any], seed_count: int) -> Result:
    whole = timed(script(python, "rejax_ppo.py", settings, seed_count))
    return Result(whole.seconds, whole.json()["rate"], whole.json()["returns"], whole.peak_bytes)


def time_sb3(settings: dict[str, Any], seed_counts: list[int]) -> dict[int, Result]:
    """It trains one seed after another, so one process's running totals give every count."""
    whole = timed(script(sys.executable, "sb3_ppo.py", settings, max(seed_counts)))
    exit_seconds = whole.seconds - whole.lines[-1][0]
    results = {}
    for count in seed_counts:
        seconds, line = whole.lines[count - 1]
        totals = json.loads(line)
        results[count] = Result(
            seconds + exit_seconds, totals["rate"], totals["returns"], whole.peak_bytes
        )
    return results


def measure(
    contestant: str, settings: dict[str, Any], counts: list[int], arguments: argparse.Namespace
) -> dict[int, Result]:
    if contestant == "sb3":
        return time_sb3(settings, counts)
    if contestant == "rejax":
        python = str(Path(arguments.rejax_python).absolute())
        return {count: time_rejax(python, settings, count) for count in counts}
    settings = settings | {"batched_env": contestant == "rlharness"}
    return {count: time_rlharness(settings, count) for count in counts}


def table(results: dict[str, dict[int, Result]], seed_counts: list[int]) -> str:
    lines = [
        "| seeds | library | whole command | × SB3 | steady steps/s | × SB3 | return | memory |",
        "|--:|---|--:|--:|--:|--:|--:|--:|",
    ]
    for count in seed_counts:
        sb3 = results.get("sb3", {}).get(count)
        for contestant, by_count in results.items():
            result = by_count[count]
            spread = f" ± {statistics.stdev(result.returns):.0f}" if count > 1 else ""
            cells = [
                str(count),
                NAMES[contestant],
                f"{result.seconds:.1f} s",
                f"{sb3.seconds / result.seconds:.1f}" if sb3 else "",
                f"{result.steady_rate:,.0f}",
                f"{result.steady_rate / sb3.steady_rate:.1f}" if sb3 else "",
                f"{statistics.fmean(result.returns):.0f}{spread}",
                f"{result.peak_bytes / 1e6:,.0f} MB",
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed-counts", type=int, nargs="+", default=[1, 8, 32], metavar="N")
    parser.add_argument("--env-steps", type=int, default=100_000, help="of each seed")
    parser.add_argument("--only", nargs="+", choices=NAMES, default=list(NAMES))
    parser.add_argument("--rejax-python", help="the interpreter of an environment that has rejax")
    parser.add_argument("--cold", action="store_true", help="skip each library's untimed first run")
    arguments = parser.parse_args()
    if "rejax" in arguments.only and not Path(arguments.rejax_python or "").is_file():
        parser.error("give --rejax-python (see docs/benchmarks.md), or leave it out with --only")
    if min(arguments.seed_counts) < 1 or arguments.env_steps < 1:
        parser.error("--seed-counts and --env-steps must be at least 1")

    settings = timed([*RUN, "--dry-run"]).json()["config"]
    results = {}
    for contestant in arguments.only:
        print(f"timing {NAMES[contestant]}", file=sys.stderr)
        if not arguments.cold:
            # So that nobody pays for files that are not cached, or modules that are not compiled.
            measure(contestant, settings | {"total_env_steps": 1}, [1], arguments)
        budget = {"total_env_steps": arguments.env_steps}
        results[contestant] = measure(
            contestant, settings | budget, arguments.seed_counts, arguments
        )
    print(table(results, arguments.seed_counts))


if __name__ == "__main__":
    main()
