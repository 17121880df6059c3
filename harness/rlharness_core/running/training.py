"""The training loop that a worker runs, the same on this machine and on a cluster."""

import contextlib
import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlharness_core.experiments.configs import build_config, import_object, one_line
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.experiments.protocol import TrainerGroup
from rlharness_core.experiments.validation import close, make_env
from rlharness_core.records.histories import (
    ENV_STEPS_PER_SECOND,
    EVAL_RETURN,
    RunStatus,
)
from rlharness_core.records.snapshot import COMPLETE, Snapshot
from rlharness_core.running import checkpoints
from rlharness_core.running.alone import Alone
from rlharness_core.running.evaluation import episode_returns, global_random_state_kept
from rlharness_core.running.machine import describe_platform
from rlharness_core.running.metric_log import MetricLog
from rlharness_core.running.sources import Source, refuse_edits
from rlharness_core.running.worker import Channel

PROGRESS_EVERY_SECONDS = 0.25
MAX_STALLED_UPDATES = 10_000
MAX_CHECKPOINT_SHARE = 0.1
"""A state so large that saving it would take more of the time than this is saved less often."""
DIVERGED = "a parameter became NaN or infinite"


@dataclass(frozen=True)
class Report:
    """What a job sends while it runs: how far it is, and any new snapshots."""

    env_steps: int
    snapshots: tuple[Snapshot, ...] = ()


@dataclass(frozen=True)
class Order:
    """Seeds to train together from their snapshots, which are all at the same step."""

    experiment: Experiment
    starts: Sequence[Snapshot]
    sources: Mapping[str, Source]
    """The code that the run is recorded with."""
    exact: bool
    """Whether to start over if the checkpoints cannot restore everything."""


def train(channel: Channel, order: Order) -> None:
    """A lone seed's exception is its result. A group's is raised, since it names no seed."""
    job = _Job(channel, order)
    try:
        job.run()
    except (Exception, SystemExit) as error:
        if len(order.starts) > 1:
            raise
        job.fail(error)
    finally:
        close(job.group)


class _Job:
    def __init__(self, channel: Channel, order: Order) -> None:
        self._channel, self._order = channel, order
        self._experiment, self._starts = order.experiment, order.starts
        self._live: dict[int, MetricLog] = {}
        self._cpu_at_start = time.process_time()
        self._env_steps = 0
        self.group: Any = None

    def run(self) -> None:
        group = self._build()
        checkpointed = reported = time.monotonic()
        interval = self._experiment.checkpoint_every_seconds
        stalled_updates = 0
        while self._live and self._env_steps < self._config.total_env_steps:
            if self._channel.stopping:
                self._send([self._snapshot(index, "interrupted") for index in self._live])
                return
            stalled_updates = 0 if self._update(group) else stalled_updates + 1
            if stalled_updates >= MAX_STALLED_UPDATES:
                raise RuntimeError(f"env_steps has not risen in {stalled_updates:,} updates")
            now = time.monotonic()
            if now - checkpointed >= interval:
                interval = self._checkpoint()
                checkpointed = time.monotonic()
            elif now - reported >= PROGRESS_EVERY_SECONDS:
                self._send([])
                reported = now
        self._finish()

    def fail(self, error: BaseException) -> None:
        """Report a lone seed's exception. NaN parameters often surface as one."""
        trace = "".join(traceback.format_exception(error))
        if self._live:
            with contextlib.suppress(Exception):  # It may be too broken to give its state.
                self._retire_diverged([0])
            if not self._live:
                return
        failed = Snapshot(self._starts[0].seed, "failed", error=one_line(error), traceback=trace)
        if self._live:
            failed = replace(failed, env_steps=self._env_steps, history=self._live[0].packed())
        self._send([failed])

    def _build(self) -> TrainerGroup:
        self._trainer_class = import_object(self._experiment.trainer)
        self._config, _ = build_config(self._trainer_class, self._experiment.settings)
        seeds = [start.seed for start in self._starts]
        if hasattr(self._trainer_class, "group"):
            group: TrainerGroup = self._trainer_class.group(self._config, seeds)
        else:
            group = Alone(self._trainer_class(self._config, seeds[0]))
        self.group = group
        refuse_edits(self._channel.tree, self._experiment.trainer, self._order.sources)
        for index, start in enumerate(self._starts):
            if start.checkpoint:
                group.load_state_dict(index, checkpoints.load_checkpoint(start.checkpoint))
        restored = bool(self._starts[0].checkpoint)
        self._restored_inexactly = restored and not getattr(group, "exact_resume", True)
        if self._restored_inexactly and self._order.exact:
            close(group)
            self._starts = [Snapshot(seed) for seed in seeds]
            return self._build()
        self._env_steps = int(group.env_steps)
        if restored and self._env_steps != self._starts[0].checkpoint_env_steps:
            raise RuntimeError("load_state_dict() did not restore env_steps")
        self._live = {index: MetricLog(start) for index, start in enumerate(self._starts)}
        return group

    def _update(self, group: TrainerGroup) -> bool:
        """One update, with its bookkeeping. Returns whether any environment step was taken."""
        before, began = self._env_steps, time.perf_counter()
        metrics = group.update()
        self._env_steps = after = int(group.env_steps)
        if after < before:
            raise RuntimeError(f"env_steps fell from {before} to {after}; it must count all steps")
        speed = {ENV_STEPS_PER_SECOND: (after - before) / max(time.perf_counter() - began, 1e-9)}
        suspects = []
        for index, log in self._live.items():
            not_finite = log.add(after, metrics[index])
            log.add(after, speed)
            # Some metrics are NaN for harmless reasons, so only a new one is worth a look.
            if not_finite - log.not_finite:
                suspects.append(index)
            log.not_finite = not_finite
        self._retire_diverged(suspects)
        every = self._experiment.eval_every_env_steps
        if every and after // every > before // every and after < self._config.total_env_steps:
            self._evaluate()
        return after > before

    def _checkpoint(self) -> float:
        """Send every seed's snapshot, and return the seconds until the next is due."""
        began = time.thread_time()
        self._send([self._snapshot(index, "running") for index in self._live])
        asked = self._experiment.checkpoint_every_seconds
        return max(asked, (time.thread_time() - began) / MAX_CHECKPOINT_SHARE) if asked else 0

    def _retire_diverged(self, suspects: Sequence[int]) -> None:
        diverged = [i for i in suspects if checkpoints.has_diverged(self.group.state_dict(i))]
        if diverged:
            self._send([replace(self._snapshot(i, "diverged"), error=DIVERGED) for i in diverged])
        for index in diverged:
            del self._live[index]

    def _evaluate(self) -> dict[int, float]:
        episodes = self._experiment.eval_episodes
        if not episodes or not self._live:
            return {}
        with global_random_state_kept():
            if hasattr(self.group, "evaluate"):
                returns = dict(enumerate(self.group.evaluate(episodes)))
            else:
                returns = {index: self._play(index, episodes) for index in self._live}
        means = {index: float(np.mean(np.asarray(returns[index], float))) for index in self._live}
        for index, log in self._live.items():
            log.add(self._env_steps, {EVAL_RETURN: means[index]})
        return means

    def _play(self, index: int, episodes: int) -> list[float]:
        env = make_env(self._trainer_class, self._config)
        try:
            policy = self.group.policy(index)
            return episode_returns(policy, env, self._starts[index].seed, episodes)
        finally:
            close(env)

    def _finish(self) -> None:
        self._retire_diverged(list(self._live))
        means = self._evaluate()
        finished = {index: self._snapshot(index, "finished") for index in self._live}
        self._send([replace(finished[i], eval_return=means.get(i)) for i in finished])

    def _snapshot(self, index: int, status: RunStatus) -> Snapshot:
        state, start = self.group.state_dict(index), self._starts[index]
        cpu_seconds = (time.process_time() - self._cpu_at_start) / len(self._starts)
        counted = self.group.optimizer_steps if isinstance(self.group, Alone) else 0
        return Snapshot(
            seed=start.seed,
            status=status,
            env_steps=self._env_steps,
            history=self._live[index].packed(),
            checkpoint=checkpoints.dump_checkpoint(state),
            checkpoint_env_steps=self._env_steps,
            resumed_inexactly=start.resumed_inexactly or self._restored_inexactly,
            fingerprint=checkpoints.fingerprint(state) if status in COMPLETE else None,
            cpu_seconds=start.cpu_seconds + cpu_seconds,
            optimizer_steps=start.optimizer_steps + counted,
            platform=describe_platform(),
        )

    def _send(self, snapshots: Sequence[Snapshot]) -> None:
        self._channel.send(Report(self._env_steps, tuple(snapshots)))
