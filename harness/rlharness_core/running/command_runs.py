"""A worker's job of running one seed of a user's command, and reading what it learned."""

import re
import resource
import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rlharness_core.experiments.command import Command
from rlharness_core.launching.command import fill
from rlharness_core.launching.episodes import read_episode_returns
from rlharness_core.launching.probed_run import POLL_SECONDS, Launch, ProbedRun
from rlharness_core.launching.trace_files import records
from rlharness_core.launching.watchdog import scratch_folder
from rlharness_core.logs.groups import read_run
from rlharness_core.probe.options import ProbeOptions
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import EPISODE_RETURN, Curve, RunHistory, pack_curves
from rlharness_core.records.snapshot import Snapshot
from rlharness_core.running.machine import describe_platform
from rlharness_core.running.training import JobProgress
from rlharness_core.running.worker import Channel


@dataclass(frozen=True)
class CommandJob:
    command: Command
    """It has one seed."""
    python: str | None
    """The interpreter that stands in for `python`."""


def run_command(channel: Channel, job: CommandJob) -> None:
    """Run the command to its end, and send the seed's snapshot. A crash is such a result too."""
    (seed,) = job.command.seeds
    with scratch_folder("command-") as scratch:
        launch = _launch(channel, job, scratch)
        origin = channel.code.origin if channel.code else None
        options = ProbeOptions(str(scratch / "trace"), episodes_only=True, repository=origin)
        cpu_at_start = _cpu_seconds_of_children()
        with ProbedRun(launch, options) as run:
            while not run.finished(job.command.timeout_seconds):
                time.sleep(POLL_SECONDS)
        snapshot = _snapshot(seed, run)
    snapshot = replace(snapshot, cpu_seconds=_cpu_seconds_of_children() - cpu_at_start)
    channel.send(JobProgress(snapshot.env_steps, (snapshot,)))


def _launch(channel: Channel, job: CommandJob, scratch: Path) -> Launch:
    """Code that was sent to the worker is copied for each run. The user's project is not."""
    command, code = job.command, channel.code
    argv = fill(command.argv, {**command.settings, "seed": command.seeds[0]})
    if code is None:
        return Launch(argv, channel.tree, scratch / "out", str(Path.cwd()), (), job.python)
    tree = shutil.copytree(channel.tree, scratch / "tree", symlinks=True)
    return Launch(argv, tree, scratch / "out", code.folder, code.source_roots, job.python)


def _snapshot(seed: int, run: ProbedRun) -> Snapshot:
    """The curves are those logged under `{out}`, and the probe's returns if the logs have none."""
    optimizer_steps = sum(kind == "step" for _, _, kind, _ in records(run.folder, "updates"))
    diverged = bool(run.problem and optimizer_steps and _blames_nan(run.problem, run.output()))
    if run.problem and not diverged:
        return _failure(seed, run.problem, run.output())
    try:
        logged = read_run(run.launch.out) or RunHistory("", {})
    except UsageError as error:
        reason = str(error).replace(str(run.launch.out), "{out}")
        return _failure(seed, "left a log that cannot be read", reason)
    curves = dict(logged.curves)
    if EPISODE_RETURN not in curves and (seen := read_episode_returns(run.folder)):
        curves[EPISODE_RETURN] = seen
    env_steps = max((int(curve.env_steps[-1]) for curve in curves.values()), default=0)
    if curves and optimizer_steps:
        count = Curve(np.array([env_steps]), np.array([optimizer_steps], float))
        curves.setdefault("optimizer_steps", count)
    return Snapshot(
        seed,
        "diverged" if diverged else logged.status,
        env_steps,
        pack_curves(curves),
        optimizer_steps=optimizer_steps,
        platform=describe_platform(),
    )


def _failure(seed: int, problem: str, output: str) -> Snapshot:
    error = ": ".join([f"the command {problem}", *output.splitlines()[-1:]])
    return Snapshot(seed, "failed", error=error, traceback=f"{output}\n" if output else "")


def _blames_nan(problem: str, output: str) -> bool:
    """Sampling from a policy whose weights are NaN raises, and the message shows them."""
    last_words = "\n".join(output.splitlines()[-3:])
    return "exit code" in problem and bool(re.search(r"(?i)\bnans?\b|non-?finite", last_words))


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
