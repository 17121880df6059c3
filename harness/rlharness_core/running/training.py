"""A worker's job of training some seeds: it logs, evaluates and saves between their updates."""

import contextlib
import math
import os
import shutil
import tempfile
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlharness_core.experiments.configs import build_config, import_object, one_line
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.experiments.protocol import TrainerGroup
from rlharness_core.experiments.validation import close, has_environment
from rlharness_core.probe.wire.machine import describe_platform
from rlharness_core.records.file_set import FileSet
from rlharness_core.records.histories import (
    ENV_STEPS_PER_SECOND,
    EVAL_RETURN,
    RunStatus,
    pack_curves,
)
from rlharness_core.records.snapshot import BEST_FOLDER, COMPLETE, POLICY_FOLDER, Snapshot
from rlharness_core.records.text_samples import TextSamples
from rlharness_core.running import checkpoints
from rlharness_core.running.best_checkpoints import BestCheckpoints
from rlharness_core.running.evaluation import (
    mean_returns,
    text_samples,
)
from rlharness_core.running.metric_log import MetricLog
from rlharness_core.running.single_seed import SingleSeedGroup, build_group
from rlharness_core.running.updates import Update, run_updates
from rlharness_core.running.worker import Channel

PROGRESS_EVERY_SECONDS = 0.25
MAX_CHECKPOINT_SHARE = 0.1
"""A state so large that saving it would take more of the time than this is saved less often."""
DIVERGED = "a parameter became NaN or infinite"


@dataclass(frozen=True)
class JobProgress:
    """What a job sends while it runs: how far it is, and any new snapshots."""

    env_steps: int
    snapshots: tuple[Snapshot, ...] = ()


@dataclass(frozen=True)
class TrainJob:
    """Seeds to train together from their snapshots, which are all at the same step."""

    experiment: Experiment
    starts: Sequence[Snapshot]
    exact: bool
    """Whether to start over if the checkpoints cannot restore everything."""


def train(channel: Channel, job: TrainJob) -> None:
    """Train the job's seeds.

    An exception is reported as the result of a lone seed. In a group it is raised, because it does
    not say which seed failed.
    """
    training = _Training(channel, job)
    try:
        training.run()
    except (Exception, SystemExit) as error:
        if len(job.starts) > 1:
            raise
        training.fail(error)
    finally:
        close(training.group)
        training.best.close()


class _Training:
    def __init__(self, channel: Channel, job: TrainJob) -> None:
        self._channel, self._job = channel, job
        self._experiment, self._starts = job.experiment, job.starts
        self._live: dict[int, MetricLog] = {}
        self._not_finite: dict[int, set[str]] = {}
        self._cpu_at_start = time.process_time()
        self._env_steps = 0
        self.group: Any = None
        self.best = BestCheckpoints()

    def run(self) -> None:
        group = self._build()
        if not self._starts[0].checkpoint_name:
            self._sample_text()
            if not has_environment(self._trainer_class, self._config):
                self._evaluate()
        checkpointed = reported = time.monotonic()
        interval = self._experiment.checkpoint_every_seconds
        updates = run_updates(group, self._config.total_env_steps)
        while self._live and self._env_steps < self._config.total_env_steps:
            if self._channel.stopping:
                self._send([self._snapshot(index, "interrupted") for index in self._live])
                return
            self._record(next(updates))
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
            failed = replace(
                failed, env_steps=self._env_steps, history=pack_curves(self._live[0].curves())
            )
        self._send([failed])

    def _build(self) -> TrainerGroup:
        self._trainer_class = import_object(self._experiment.trainer)
        self._config, _ = build_config(self._trainer_class, self._experiment.settings)
        seeds = [start.seed for start in self._starts]
        self.group = group = build_group(self._trainer_class, self._config, seeds)
        for index, start in enumerate(self._starts):
            if start.checkpoint_name:
                group.load_state_dict(index, _saved_state(start))
        restored = bool(self._starts[0].checkpoint_name)
        self._restored_inexactly = restored and not getattr(group, "exact_resume", True)
        if self._restored_inexactly and self._job.exact:
            close(group)
            self._starts = [Snapshot(seed) for seed in seeds]
            return self._build()
        self._env_steps = int(group.env_steps)
        if restored and self._env_steps != self._starts[0].checkpoint_env_steps:
            raise RuntimeError("load_state_dict() did not restore env_steps")
        self._live = {index: MetricLog(start) for index, start in enumerate(self._starts)}
        self._samples = [list(start.samples if restored else ()) for start in self._starts]
        for index, start in enumerate(self._starts) if restored else ():
            self.best.go_on_from(index, start)
        return group

    def _record(self, update: Update) -> None:
        """Log an update's metrics, retire the seeds that diverged, and evaluate if that is due."""
        before, after = update.env_steps_before, update.env_steps
        self._env_steps = after
        speed = {ENV_STEPS_PER_SECOND: (after - before) / max(update.seconds, 1e-9)}
        suspects = []
        for index, log in self._live.items():
            metrics = update.metrics[index]
            log.add(after, metrics | speed)
            not_finite = {name for name, value in metrics.items() if not math.isfinite(value)}
            # Some metrics are always NaN, so only a new one is a reason to look at the parameters.
            if not_finite.difference(self._not_finite.get(index, ())):
                suspects.append(index)
            self._not_finite[index] = not_finite
        self._retire_diverged(suspects)
        every = self._experiment.eval_every_env_steps
        if every and after // every > before // every and after < self._config.total_env_steps:
            self._evaluate()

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
        seeds = {index: self._starts[index].seed for index in self._live}
        means = mean_returns(self.group, self._trainer_class, self._config, seeds, episodes)
        for index, log in self._live.items():
            log.add(self._env_steps, {EVAL_RETURN: means[index]})
            # With a single evaluation, the last checkpoint is the best.
            if self._experiment.eval_every_env_steps and self.best.is_beaten(index, means[index]):
                self.best.keep(index, means[index], self.group.state_dict(index))
        return means

    def _sample_text(self) -> None:
        for index in self._live if hasattr(self._trainer_class, "text_samples") else ():
            self._samples[index].append(
                TextSamples(self._env_steps, text_samples(self.group, index))
            )

    def _finish(self) -> None:
        self._retire_diverged(list(self._live))
        means = self._evaluate()
        self._sample_text()
        finished = {index: self._snapshot(index, "finished") for index in self._live}
        self._send([replace(finished[i], eval_return=means.get(i)) for i in finished])

    def _snapshot(self, index: int, status: RunStatus) -> Snapshot:
        state, start = self.group.state_dict(index), self._starts[index]
        is_large = checkpoints.is_large(state)
        exports = status == "finished" and hasattr(self._trainer_class, "export_policy")
        best = self.best.folder(index)
        files = FileSet.create(Path(tempfile.gettempdir())) if is_large or exports or best else None
        if files and best:
            shutil.copytree(best, files.folder / BEST_FOLDER, copy_function=os.link)
        if files and is_large:
            checkpoints.write_checkpoint(state, files.folder)
        if files and exports:
            (files.folder / POLICY_FOLDER).mkdir()
            self.group.export_policy(index, files.folder / POLICY_FOLDER)
        large_files = tuple(files.paths()) if files else ()
        cpu_seconds = (time.process_time() - self._cpu_at_start) / len(self._starts)
        counted = self.group.optimizer_steps if isinstance(self.group, SingleSeedGroup) else 0
        return Snapshot(
            seed=start.seed,
            status=status,
            env_steps=self._env_steps,
            history=pack_curves(self._live[index].curves()),
            checkpoint=b"" if is_large else checkpoints.dump_checkpoint(state),
            large_files=large_files,
            file_set=files if large_files else None,
            samples=tuple(self._samples[index]),
            checkpoint_env_steps=self._env_steps,
            resumed_inexactly=start.resumed_inexactly or self._restored_inexactly,
            fingerprint=checkpoints.fingerprint(state) if status in COMPLETE else None,
            cpu_seconds=start.cpu_seconds + cpu_seconds,
            optimizer_steps=start.optimizer_steps + counted,
            platform=describe_platform(),
        )

    def _send(self, snapshots: Sequence[Snapshot]) -> None:
        self._channel.send(JobProgress(self._env_steps, tuple(snapshots)))


def _saved_state(snapshot: Snapshot) -> dict[str, Any]:
    if snapshot.checkpoint:
        return checkpoints.load_checkpoint(snapshot.checkpoint)
    assert snapshot.file_set and snapshot.checkpoint_name
    return checkpoints.load_checkpoint(snapshot.file_set.folder / snapshot.checkpoint_name)
