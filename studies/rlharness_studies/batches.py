"""Train one setting on some seeds, going on from whatever an interrupted study left of them."""

import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from rlharness_core.experiments.experiment import Experiment
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import RunHistory
from rlharness_core.records.manifest import Manifest, read_manifest
from rlharness_core.records.progress import Progress
from rlharness_core.records.results import RunResult, run_result
from rlharness_core.records.snapshot import COMPLETE, Snapshot, read_snapshot
from rlharness_core.running.commands import CommandError
from rlharness_core.running.processes import WorkerLostError
from rlharness_core.running.runner import Runner
from rlharness_core.sources.bundle import CodeBundle
from rlharness_core.tracking.store import Store, StoredRun
from rlharness_studies.commands import timed_command
from rlharness_studies.definition import Study
from rlharness_studies.scoring import Measured, SeedRun, measure

STUDY_TAG = "rlharness.study"
STAGE_TAG = "rlharness.study.stage"
ORIGIN_TAG = "rlharness.study.origin"
SECONDS_TAG = "rlharness.study.seconds"

Key = TypeVar("Key")


class Batch:
    """The runs of one setting, as they come in."""

    def __init__(self, study: Study, seeds: Sequence[int], progress: Progress) -> None:
        self._objective, self.seeds, self._progress = study.objective, seeds, progress
        self._runs: dict[int | None, SeedRun] = {}
        self._counting, self._trained, self._counted = threading.Lock(), 0.0, 0
        self.pending: dict[Future[Any], Callable[[Future[Any]], Sequence[SeedRun]]] = {}
        """Each future, with what reads its runs."""

    def add(self, runs: Sequence[SeedRun]) -> None:
        self._runs |= {run.history.seed: run for run in runs}
        self.advance(0)

    def advance(self, part_of_a_run: float) -> None:
        """Show progress in whole runs. Any thread may call this."""
        with self._counting:
            self._trained += part_of_a_run
            done = min(max(int(self._trained), len(self._runs)), len(self.seeds))
            self._progress.advance(done - self._counted)
            self._counted = done

    def collect(self) -> Measured:
        return measure([self._runs[seed] for seed in self.seeds], self._objective)


def first_done(batches: Mapping[Key, Batch]) -> Key:
    """Take in results until one of the batches has all of its own."""
    while True:
        for key, batch in batches.items():
            for future in [future for future in batch.pending if future.done()]:
                batch.add(batch.pending.pop(future)(future))
            if not batch.pending:
                return key
        wait([f for batch in batches.values() for f in batch.pending], None, FIRST_COMPLETED)


class Launcher:
    """Starts batches, whose runs are stored as the group `<study>-<stage>`."""

    def __init__(
        self, study: Study, runner: Runner, store: Store, origin: str, code: CodeBundle | None
    ) -> None:
        """`origin` stands for this study and this code: runs that carry it are not made again."""
        self._study, self._runner, self._store = study, runner, store
        self._origin, self._code = origin, code

    @property
    def capacity(self) -> int:
        """How many batches to have under way, so that a free worker finds its next one ready."""
        return 2 * max(self._runner.workers, 1)

    def launch(
        self, params: Mapping[str, Any], seeds: Sequence[int], stage: str, progress: Progress
    ) -> Batch:
        tags = {STUDY_TAG: self._study.name, STAGE_TAG: stage, ORIGIN_TAG: self._origin}
        found = self._store.find({STAGE_TAG: stage, ORIGIN_TAG: self._origin})
        usable = [run for run in found if run.status in (*COMPLETE, "interrupted")]
        earlier = {run.seed: run for run in reversed(usable) if run.seed in seeds}  # The newest.
        batch, group = Batch(self._study, seeds, progress), f"{self._study.name}-{stage}"
        if self._study.experiment:
            experiment = replace(self._study.experiment.with_settings(params), name=group)
            resumed = self._resume(batch, experiment, list(earlier.values()), tags)
            self._submit(batch, experiment, [seed for seed in seeds if seed not in resumed], tags)
            return batch
        for seed in seeds:
            if run := earlier.get(seed):
                batch.add([SeedRun(self._store.load_history(run), float(run.tags[SECONDS_TAG]))])
            else:
                self._submit_command(batch, {**self._study.settings, **params}, seed, group, tags)
        return batch

    def _submit(
        self, batch: Batch, experiment: Experiment, seeds: Sequence[int], tags: Mapping[str, str]
    ) -> None:
        if not seeds:
            return
        experiment = replace(experiment, seeds=tuple(seeds))
        inspected = self._runner.inspect(experiment)

        def advance(env_steps: int) -> None:
            batch.advance(env_steps / inspected.result().resolved.settings["total_env_steps"])

        def read(done: Future[list[RunResult]]) -> list[SeedRun]:
            try:
                plan = inspected.result().resolved.plan
            except (UsageError, WorkerLostError) as error:  # The trainer cannot even be built.
                return [_crashed(seed, str(error)) for seed in seeds]
            return [_seed_run(result, plan) for result in done.result()]

        batch.pending[self._runner.submit(experiment, tags=tags, on_progress=advance)] = read

    def _resume(
        self,
        batch: Batch,
        experiment: Experiment,
        runs: Sequence[StoredRun],
        tags: Mapping[str, str],
    ) -> set[int]:
        """Take the results of runs that have ended, and resume the others. Returns their seeds."""
        unfinished: dict[str, tuple[Manifest, list[tuple[StoredRun, Snapshot]]]] = {}
        taken = set()
        for run in runs:
            read_file = self._store.file_reader(run)
            manifest = read_manifest(read_file)
            snapshot = read_snapshot(read_file) or Snapshot(run.seed or 0)
            if manifest is None or snapshot.resumed_inexactly:
                continue
            taken.add(snapshot.seed)
            if snapshot.status in COMPLETE:
                batch.add([_seed_run(run_result(run.run_id, manifest, snapshot), manifest.plan)])
            else:
                start = replace(snapshot, status="running")
                unfinished.setdefault(manifest.submission, (manifest, []))[1].append((run, start))

        def read(plan: Mapping[str, Any], done: Future[list[RunResult]]) -> list[SeedRun]:
            # An interruption must not change a trial, so a seed that resumed badly starts over.
            bad = [r.seed for r in done.result() if r.status == "failed" or r.resumed_inexactly]
            self._submit(batch, experiment, bad, tags)
            return [_seed_run(result, plan) for result in done.result() if result.seed not in bad]

        for manifest, starts in unfinished.values():
            _, future = self._runner.resume(manifest, starts)
            batch.pending[future] = partial(read, manifest.plan)
        return taken

    def _submit_command(
        self,
        batch: Batch,
        values: Mapping[str, Any],
        seed: int,
        group: str,
        tags: Mapping[str, str],
    ) -> None:
        command = self._study.command

        def read(done: Future[SeedRun]) -> list[SeedRun]:
            try:
                run = done.result()
            except CommandError as error:
                run = _crashed(seed, f"{error}\n{error.output}")
            except WorkerLostError as error:
                run = _crashed(seed, str(error))
            config = {**run.history.config, **values, "command": shlex.join(command)}
            history = replace(run.history, config=config)
            timed = {**tags, SECONDS_TAG: str(run.seconds)}
            run_id = self._store.save_history(history, group=group, tags=timed)
            return [replace(run, history=replace(history, run_id=run_id))]

        future = self._runner.submit_call(timed_command, command, self._code, seed, values)
        batch.pending[future] = read


def _seed_run(result: RunResult, plan: Mapping[str, Any]) -> SeedRun:
    if result.status == "interrupted":
        raise KeyboardInterrupt
    planned = plan.get("optimizer_steps")
    steps = result.optimizer_steps or (planned if isinstance(planned, int | float) else None)
    error = f"{result.error}\n{result.traceback}".strip() if result.status == "failed" else None
    return SeedRun(result.history, result.cpu_seconds, steps, error)


def _crashed(seed: int, error: str) -> SeedRun:
    return SeedRun(RunHistory(f"seed {seed}", {}, "failed", seed=seed), error=error.strip())
