"""Train one setting on some seeds of every task, keeping whatever has been trained before."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import Any, TypeVar

from rlharness_core.experiments.command import Job
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import RunHistory
from rlharness_core.records.progress import Progress
from rlharness_core.records.results import RunResult
from rlharness_core.running.processes import WorkerLostError
from rlharness_core.running.reuse import Reuse
from rlharness_core.running.runner import Runner
from rlharness_core.tracking.layout import STUDY, STUDY_ORIGIN
from rlharness_core.tracking.store import Store
from rlharness_studies.definition import Study
from rlharness_studies.optuna_study import StoredStudy
from rlharness_studies.scoring import Measured, SeedRun, measure_tasks

STAGE_TAG = "rlharness.study.stage"

Key = TypeVar("Key")


class SettingRuns:
    """The runs of one setting, as they come in."""

    def __init__(self, study: Study, seeds: Sequence[int], progress: Progress) -> None:
        self._objective, self.seeds, self._progress = study.objective, seeds, progress
        self._runs: dict[str, dict[int | None, SeedRun]] = {t: {} for t in study.tasks or [""]}
        self._counting, self._trained, self._ended, self._counted = threading.Lock(), 0.0, 0, 0
        self.pending: dict[Future[Any], Callable[[Future[Any]], None]] = {}
        """Each future, with what takes in its runs."""

    def add(self, task: str, runs: Sequence[SeedRun]) -> None:
        self._runs[task] |= {run.history.seed: run for run in runs}
        self.advance()

    def advance(self, part_of_a_run: float = 0.0, ended: int = 0) -> None:
        """Show progress in whole runs. Any thread may call this."""
        with self._counting:
            self._trained, self._ended = self._trained + part_of_a_run, self._ended + ended
            done = max(int(self._trained), self._ended, sum(map(len, self._runs.values())))
            done = min(done, len(self.seeds) * len(self._runs))
            self._progress.advance(done - self._counted)
            self._counted = done

    def collect(self) -> Measured:
        runs = {task: [own[seed] for seed in self.seeds] for task, own in self._runs.items()}
        return measure_tasks(runs, self._objective)


def first_done(batches: Mapping[Key, SettingRuns]) -> Key:
    """Take in results until one of the batches has all of its own."""
    while True:
        for key, batch in batches.items():
            for future in [future for future in batch.pending if future.done()]:
                batch.pending.pop(future)(future)
            if not batch.pending:
                return key
        wait([f for batch in batches.values() for f in batch.pending], None, FIRST_COMPLETED)


class Launcher:
    """Starts batches, whose runs are stored as the group `<study>-<stage>`."""

    def __init__(
        self, study: Study, runner: Runner, store: Store, stored: StoredStudy, reuse: Reuse
    ) -> None:
        self._study, self._runner, self._stored, self._reuse = study, runner, stored, reuse
        self._origin = origin = stored.get("start")["id"]
        """Tells this study's runs from those of another with the same name."""
        interrupted = (
            run for run in store.find({STUDY_ORIGIN: origin}) if run.status == "interrupted"
        )
        self._interrupted = {run.run_id for run in interrupted}

    @property
    def capacity(self) -> int:
        """How many batches to have under way, so that a free worker finds its next one ready."""
        return 2 * max(self._runner.workers, 1)

    def launch(
        self, params: Mapping[str, Any], seeds: Sequence[int], stage: str, progress: Progress
    ) -> SettingRuns:
        tags = {STUDY: self._study.name, STAGE_TAG: stage, STUDY_ORIGIN: self._origin}
        batch = SettingRuns(self._study, seeds, progress)
        for task, job in self._study.jobs(params).items():
            job = replace(job, name=f"{self._study.name}-{stage}", seeds=tuple(seeds))
            self._submit(batch, task, job, tags, self._reuse)
        return batch

    def _submit(
        self, batch: SettingRuns, task: str, job: Job, tags: Mapping[str, str], reuse: Reuse
    ) -> None:
        inspected = self._runner.inspect(job, python=self._study.python)

        def advance(env_steps: int) -> None:
            if total := inspected.result().total_env_steps:
                batch.advance(env_steps / total)

        def take_in(done: Future[list[RunResult]]) -> None:
            try:
                plan = inspected.result().resolved.plan
            except (UsageError, WorkerLostError) as error:  # The trainer cannot even be built.
                batch.add(task, [_crashed(seed, str(error)) for seed in job.seeds])
                return
            for result in done.result():
                self._stored.add_used_files(result.used_files)
            # An interruption must not change a trial, so a seed that resumed badly starts over.
            again = tuple(result.seed for result in done.result() if self._resumed_badly(result))
            if again:
                self._submit(batch, task, replace(job, seeds=again), tags, "none")
            batch.add(task, [_seed_run(r, plan) for r in done.result() if r.seed not in again])

        future = self._runner.submit(
            job,
            tags=tags,
            python=self._study.python,
            reuse=reuse,
            on_progress=advance,
            on_result=lambda _: batch.advance(ended=1),
        )
        batch.pending[future] = take_in

    def _resumed_badly(self, result: RunResult) -> bool:
        failed = result.status == "failed" and result.run_id in self._interrupted
        return failed or result.resumed_inexactly


def _seed_run(result: RunResult, plan: Mapping[str, Any]) -> SeedRun:
    if result.status == "interrupted":
        raise KeyboardInterrupt
    planned = plan.get("optimizer_steps")
    steps = result.optimizer_steps or (planned if isinstance(planned, int | float) else None)
    error = f"{result.error}\n{result.traceback}".strip() if result.status == "failed" else None
    return SeedRun(result.history, result.cpu_seconds, steps, error)


def _crashed(seed: int, error: str) -> SeedRun:
    return SeedRun(RunHistory(f"seed {seed}", {}, "failed", seed=seed), error=error.strip())
