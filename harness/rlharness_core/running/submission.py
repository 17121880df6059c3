"""See a job's seeds through to their ends, whatever happens to the workers that train them."""

import contextlib
import shutil
import threading
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rlharness_core.experiments.command import Command, recorded_job
from rlharness_core.experiments.configs import one_line
from rlharness_core.experiments.seeds import format_seeds
from rlharness_core.records.errors import UsageError
from rlharness_core.records.file_set import FileSet
from rlharness_core.records.manifest import Manifest
from rlharness_core.records.progress import note
from rlharness_core.records.results import RunResult, run_result
from rlharness_core.records.secrets import Secrets, find_secrets, masked
from rlharness_core.records.snapshot import COMPLETE, Snapshot
from rlharness_core.records.text import listed, printable
from rlharness_core.running import attempts
from rlharness_core.running.capacity import Capacity, group_count, split_evenly
from rlharness_core.running.command_runs import CommandJob, run_command, take_in
from rlharness_core.running.dispatch import Dispatcher, Task
from rlharness_core.running.inspection import Inspection
from rlharness_core.running.out_files import copy_artifacts
from rlharness_core.running.processes import ClusterLostError, StoppedError, WorkerLostError
from rlharness_core.running.training import JobProgress, TrainJob, train
from rlharness_core.running.worker import Call, WorkerSpec
from rlharness_core.tracking.recorder import Recorder

MAX_LOSSES = 2
"""A lone seed fails once it has lost this many workers with no checkpoint in between."""


@dataclass(frozen=True)
class Listeners:
    """Functions that are told how a submission is going. Any thread may call them."""

    on_progress: Callable[[int], None] | None = None
    on_result: Callable[[RunResult], None] | None = None


@dataclass(frozen=True)
class PendingSeeds:
    """Seeds to train, each from its snapshot. One whose snapshot is complete is reused."""

    manifest: Manifest
    secrets: Secrets
    spec: WorkerSpec
    run_ids: Sequence[str]
    starts: Sequence[Snapshot]
    inspection: Inspection
    listeners: Listeners
    remote: bool
    spread: bool = True
    exact: bool = True
    """Whether a seed starts over where its checkpoint cannot restore everything."""
    reusable: bool = True
    """False for runs that go on under other conditions than their reuse key stands for."""
    stored_seeds: Collection[int] = ()
    """Seeds whose runs have ended, and are in the store as they are."""
    outputs: Path | None = None
    """For a hidden run, the folder that is to get all that it saves."""

    @cached_property
    def stored_manifest(self) -> Manifest:
        return self.manifest.without(self.secrets)


def files_in(folder: Path | None) -> str | None:
    """The path of a folder, if anything is in it."""
    return str(folder) if folder and any(folder.glob("*")) else None


def write_saved_files(snapshot: Snapshot, folder: Path) -> None:
    """An experiment's checkpoint and exported policy, under their names among a run's artifacts."""
    if snapshot.file_set:
        shutil.copytree(snapshot.file_set.folder, folder, dirs_exist_ok=True)
    if snapshot.checkpoint and snapshot.checkpoint_name:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / snapshot.checkpoint_name).write_bytes(snapshot.checkpoint)


class Submission:
    """Resolves `future` with a result for each seed, in their order."""

    def __init__(
        self,
        work: PendingSeeds,
        future: Future[list[RunResult]],
        dispatcher: Dispatcher,
        writer: Executor,
        recorder: Recorder | None,
    ) -> None:
        """Only the `writer` thread talks to MLflow, so that a slow server holds up no worker."""
        self._work, self._future = work, future
        self._dispatcher, self._writer, self._recorder = dispatcher, writer, recorder
        self._seeds = [start.seed for start in work.starts]
        self._run_ids = dict(zip(self._seeds, work.run_ids, strict=True))
        self._latest = {start.seed: start for start in work.starts}
        """The last snapshot of each seed that has not ended."""
        self._results: dict[int, RunResult] = {}
        self._losses: Counter[int] = Counter()
        self._counted_env_steps = {
            start.seed: 0 if work.exact else start.env_steps for start in work.starts
        }
        self._counting = threading.Lock()
        self._reused = {start.seed for start in work.starts if start.status in COMPLETE}
        self._unsent: set[int] = set()
        """The running seeds whose newest points wait for the writer."""
        self._backups: dict[int, Path] = {}
        self._written: set[str] = set()
        self._written_twice: set[str] = set()

    def start(self, capacity: Capacity) -> None:
        work, groups = self._work, []
        for start in work.starts:
            if start.seed in self._reused:
                self._accept(start)
        for seeds in self._by_checkpoint(list(self._latest)):
            count = group_count(
                len(seeds), capacity, work.inspection.worker_bytes, work.inspection.seed_bytes
            )
            groups += split_evenly(seeds, count if work.manifest.stackable else len(seeds))
        self._dispatcher.add(*map(self._task, groups), expected=1)

    def _by_checkpoint(self, seeds: Sequence[int]) -> list[list[int]]:
        """Only seeds that are at the same step can be stacked."""
        at_step: dict[int, list[int]] = {}
        for seed in seeds:
            at_step.setdefault(self._latest[seed].checkpoint_env_steps, []).append(seed)
        return list(at_step.values())

    def _task(self, seeds: Sequence[int]) -> Task:
        work = self._work
        starts = [self._latest[seed] for seed in seeds]
        job = recorded_job(work.manifest, seeds)
        if isinstance(job, Command):
            out = self._out_folder(seeds[0])
            if out and (backup := attempts.back_up(out)):
                self._backups[seeds[0]] = backup
            kept = str(out) if out and not work.remote else None
            sends_files = bool(out or work.outputs) and not kept
            command_job = CommandJob(
                job, work.manifest.python, kept, sends_files, bool(self._recorder)
            )
            call = Call(run_command, (command_job,), streams=True)
        else:
            exact = work.exact and work.manifest.reproducible
            call = Call(train, (TrainJob(job, starts, exact),), streams=True, saves=True)

        def split(parts: int) -> list[Task]:
            return [self._task(part) for part in split_evenly(seeds, parts)]

        return Task(
            work.spec,
            call,
            on_done=lambda _, error: self._guarded(self._on_done, seeds, error),
            on_event=lambda report: self._on_report(seeds, report),
            on_start=lambda: self._send_soon(seeds),
            memory_bytes=work.inspection.worker_bytes + len(seeds) * work.inspection.seed_bytes,
            split=split if work.spread and len(seeds) > 1 else None,
        )

    def _out_folder(self, seed: int) -> Path | None:
        kept = self._work.manifest.command and not self._work.spec.hidden
        return self._recorder.out_folder(self._run_ids[seed]) if self._recorder and kept else None

    def _on_report(self, seeds: Sequence[int], report: JobProgress | FileSet) -> None:
        if isinstance(report, FileSet):
            folder = self._work.outputs or self._out_folder(seeds[0])
            assert folder is not None
            take_in(report, folder, hidden=self._work.spec.hidden)
            return
        self._count([seed for seed in seeds if seed in self._latest], report.env_steps)
        for snapshot in report.snapshots:
            if snapshot.checkpoint_name:
                self._losses[snapshot.seed] = 0
            if self._work.outputs and snapshot.status in COMPLETE:
                write_saved_files(snapshot, self._work.outputs / "out")
            secrets = self._secrets_in(snapshot)
            snapshot = self._with_out_files(self._with_files_taken(snapshot), secrets)
            self._accept(snapshot if self._work.reusable else replace(snapshot, inputs=b""))

    def _with_files_taken(self, snapshot: Snapshot) -> Snapshot:
        """A run that is not recorded keeps no large files, so it starts over on a lost worker."""
        if snapshot.file_set is None:
            return snapshot
        if self._recorder:
            return self._recorder.take_files(snapshot)
        snapshot.file_set.remove()
        return replace(snapshot, large_files=(), file_set=None)

    def _secrets_in(self, snapshot: Snapshot) -> Secrets:
        """The job's, and those among the settings that its command parsed."""
        secrets = dict(self._work.secrets)
        for name, value in find_secrets(snapshot.settings).items() if snapshot.settings else ():
            if value not in secrets.values():
                secrets[f"{name}_{len(secrets)}" if name in secrets else name] = value
        return secrets

    def _with_out_files(self, snapshot: Snapshot, secrets: Secrets) -> Snapshot:
        """A command that has ended gets the files under its `{out}` as artifacts."""
        out = self._out_folder(snapshot.seed)
        if not (self._recorder and out and snapshot.status != "running" and files_in(out)):
            return snapshot
        with contextlib.ExitStack() as on_failure:
            try:
                files = self._recorder.new_files()
                on_failure.callback(files.remove)
                left_out = copy_artifacts(out, files, secrets)
            except OSError as error:
                note(f"note: the files in {out} stay only there: {error.strerror}")
                return snapshot
            on_failure.pop_all()
        for reason, names in left_out.items():
            note(printable(f"note: kept only in {out}: {listed(names, 3)} ({reason})"))
        return replace(snapshot, large_files=tuple(files.paths()), file_set=files)

    def _accept(self, snapshot: Snapshot) -> None:
        seed, secrets = snapshot.seed, self._secrets_in(snapshot)
        texts = ("error", "traceback", "output", "samples", "settings", "env")
        said = {name: masked(getattr(snapshot, name), secrets) for name in texts}
        snapshot = replace(snapshot, **said)
        if snapshot.status == "failed" and not self._work.manifest.command:
            last = self._latest[seed]
            reached = snapshot if snapshot.history else last
            snapshot = replace(
                last,
                status="failed",
                error=snapshot.error,
                traceback=snapshot.traceback,
                env_steps=reached.env_steps,
                history=reached.history,
            )
        if self._recorder and seed not in self._work.stored_seeds:
            self._recorder.save(self._run_ids[seed], snapshot)
        if snapshot.status == "running":
            self._latest[seed] = snapshot
            self._send_soon([seed])
        else:
            del self._latest[seed]
            if snapshot.status != "interrupted":
                self._count([seed], self._work.manifest.total_env_steps or snapshot.env_steps)
            self._writer.submit(self._guarded, self._write, seed, snapshot)

    def _send_soon(self, seeds: Sequence[int]) -> None:
        """A seed waits for the writer only once, so that a slow server leaves no backlog."""
        for seed in seeds:
            if seed not in self._unsent:
                self._unsent.add(seed)
                self._writer.submit(self._guarded, self._write, seed, None)

    def _write(self, seed: int, ended: Snapshot | None) -> None:
        """On the writer's thread. Of a seed that is still running, only the newest points go."""
        run_id, recorder = self._run_ids[seed], self._recorder
        self._unsent.discard(seed)
        snapshot = ended or self._latest.get(seed)
        stored = seed in self._work.stored_seeds
        if recorder and snapshot and not stored:
            stored = recorder.send(run_id, snapshot)
        if ended is None:
            return
        locate = recorder.location if recorder and stored else None
        result = run_result(run_id, self._work.stored_manifest, ended, locate)
        if (folder := self._out_folder(seed)) and seed in self._backups:
            attempts.drop_unchanged(self._backups.pop(seed), folder)
        out = files_in(folder)
        self._results[seed] = replace(result, out=out, reused=seed in self._reused)
        self._written_twice |= self._written.intersection(ended.written)
        self._written.update(ended.written)
        if on_result := self._work.listeners.on_result:
            on_result(self._results[seed])
        if len(self._results) == len(self._seeds) and not self._future.done():
            if self._written_twice and not (self._work.remote or self._work.spec.hidden):
                note(
                    f"note: several seeds wrote {listed(sorted(self._written_twice), 3)}, so what "
                    "is there may be mixed or lost; put {seed} or {out} into the path"
                )
            self._future.set_result([self._results[seed] for seed in self._seeds])

    def _on_done(self, seeds: Sequence[int], error: Exception | None) -> None:
        open_seeds = [seed for seed in seeds if seed in self._latest]
        if not open_seeds or error is None:
            return
        if isinstance(error, StoppedError) or self._dispatcher.stopping:
            for seed in open_seeds:
                self._accept(replace(self._latest[seed], status="interrupted"))
            return
        lost = isinstance(error, WorkerLostError)
        reason = str(error) if lost or isinstance(error, UsageError) else one_line(error)
        alone = len(seeds) == 1
        self._losses[seeds[0]] += alone
        hopeless = alone and (not lost or self._losses[seeds[0]] >= MAX_LOSSES)
        if hopeless or isinstance(error, ClusterLostError):
            for seed in open_seeds:
                self._accept(replace(self._latest[seed], status="failed", error=reason))
            return
        if lost:
            label = f"{self._work.manifest.group}, seeds {format_seeds(open_seeds)}"
            note(f"{label}: {reason}; going on from the last checkpoint")
        self._retry(open_seeds)

    def _retry(self, seeds: Sequence[int]) -> None:
        """Go on in halves, which narrows a fault down to its seed and eases a lack of memory."""
        halves = [half for same in self._by_checkpoint(seeds) for half in split_evenly(same, 2)]
        self._dispatcher.add(*map(self._task, halves), first=True)

    def _count(self, seeds: Sequence[int], env_steps: int) -> None:
        env_steps = min(env_steps, self._work.manifest.total_env_steps or env_steps)
        with self._counting:
            gains = {seed: max(env_steps - self._counted_env_steps[seed], 0) for seed in seeds}
            for seed, gain in gains.items():
                self._counted_env_steps[seed] += gain
            if self._work.listeners.on_progress and any(gains.values()):
                self._work.listeners.on_progress(sum(gains.values()))

    def _guarded(self, function: Callable[..., None], *arguments: Any) -> None:
        """A fault on one of the runner's own threads must reach whoever waits, not hang them."""
        try:
            function(*arguments)
        except Exception as error:
            if not self._future.done():
                self._future.set_exception(error)
