"""Run a user's training command for one seed, at full length, and read its learning curve."""

import math
import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rlharness_core.launching.command import fill
from rlharness_core.launching.probed_run import Launch, ProbedRun, wait_for
from rlharness_core.launching.training_record import read_training
from rlharness_core.logs.groups import read_run
from rlharness_core.probe.options import ProbeOptions
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import EPISODE_RETURN, Curve, RunHistory
from rlharness_core.sources.bundle import CodeBundle


class CommandError(RuntimeError):
    """A command crashed, hung or left a log that cannot be read."""

    def __init__(self, problem: str, output: str) -> None:
        super().__init__(problem, output)
        self.problem, self.output = problem, output

    def __str__(self) -> str:
        return ": ".join([f"the command {self.problem}", *self.output.splitlines()[-1:]])


def run_command(
    argv: Sequence[str],
    code: CodeBundle | None,
    seed: int,
    values: Mapping[str, object] | None = None,
    python: str | None = None,
    timeout_seconds: float = math.inf,
) -> RunHistory:
    """A job for `Runner.submit_call`. The history is `finished` or `diverged`, and may be empty.

    Its curves are those of the logs under `{out}`, with the episode returns that the probe saw if
    the logs have none, and the final count of `optimizer_steps`. A crash raises `CommandError`,
    unless it is a complaint about NaN.

    Args:
        code: Each run gets a copy of its own. With None, the command runs in the current folder.
        values: For placeholders other than `{seed}` and `{out}`.
        python: An interpreter whose folder goes first on the PATH.
        timeout_seconds: How long it may go without ending an episode or stepping an optimizer.
    """
    with tempfile.TemporaryDirectory(prefix="rlharness-command-") as name:
        scratch = Path(name).resolve()
        out, trace, tree = scratch / "out", scratch / "trace", scratch / "tree"
        words = fill(argv, {**(values or {}), "seed": seed})
        if code:
            shutil.copytree(code.unpack(), tree, symlinks=True)
            launch = Launch(words, tree, out, code.folder, code.source_roots, python)
        else:
            launch = Launch(words, tree, out, str(Path.cwd()), (), python)
        options = ProbeOptions(str(trace), repository=code.origin if code else None)
        with ProbedRun(launch, options) as run:
            wait_for([run], timeout_seconds)
        optimizer_steps = read_training(trace).optimizer_steps
        trained = optimizer_steps > 0
        diverged = run.problem is not None and trained and _blames_nan(run.problem, run.output())
        if run.problem and not diverged:
            raise CommandError(run.problem, run.output())
        try:
            logged = read_run(out) or RunHistory("", {})
        except UsageError as error:
            reason = str(error).replace(str(out), "{out}")
            raise CommandError("left a log that cannot be read", reason) from None
        curves = dict(logged.curves)
        if EPISODE_RETURN not in curves and (seen := read_training(trace).episode_returns):
            curves[EPISODE_RETURN] = seen
    if curves and trained:
        end = max(curve.env_steps[-1] for curve in curves.values())
        curves.setdefault(
            "optimizer_steps", Curve(np.array([end]), np.array([optimizer_steps], float))
        )
    return replace(
        logged,
        label=f"seed {seed}",
        curves=curves,
        status="diverged" if diverged else logged.status,
        seed=seed,
        config={**logged.config, **(values or {}), "command": shlex.join(argv)},
    )


def _blames_nan(problem: str, output: str) -> bool:
    """Sampling from a policy whose weights are NaN raises, and the message shows them."""
    last_words = "\n".join(output.splitlines()[-3:])
    return "exit code" in problem and bool(re.search(r"(?i)\bnans?\b|non-?finite", last_words))
