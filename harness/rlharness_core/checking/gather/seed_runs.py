"""Train seeds of both sides of a check at full length, and store them."""

import queue
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace

from rlharness_core.checking.gather.sides import Side
from rlharness_core.checking.model.request import CheckRequest
from rlharness_core.experiments.command import Command, Job
from rlharness_core.records import metric_names as names
from rlharness_core.records.histories import RunGroup, RunHistory
from rlharness_core.records.manifest import CodeState
from rlharness_core.records.results import RunResult
from rlharness_core.running.progress import TrainingProgress
from rlharness_core.running.runner import Runner


class SeedError(Exception):
    """A run that gives no evidence, which ends the test."""

    def __init__(self, summary: str, output: str = "", advice: str = "") -> None:
        super().__init__(summary)
        self.output, self.advice = output, advice


class SeedRuns:
    """The runs of both sides so far. An environment of None is the one that a side has anyway."""

    def __init__(self, base: Side, head: Side, request: CheckRequest, runner: Runner) -> None:
        self._sides, self._request, self._runner = (base, head), request, runner
        self._runs: dict[str, list[RunHistory]] = {side.label: [] for side in self._sides}
        self._ended: queue.SimpleQueue[tuple[Side, str | None, RunResult | BaseException]]
        self._ended = queue.SimpleQueue()
        name = request.name or (head.experiment.name if head.experiment else "check")
        # Unique, so that the seeds of two checks are never taken for one group.
        self._prefix = f"{name[:200]}-{uuid.uuid4().hex[:6]}"

    def stored_name(self, side: Side) -> str:
        return f"{self._prefix}-{side.label}"

    def group(self, side: Side) -> RunGroup:
        runs = sorted(self._runs[side.label], key=lambda run: (run.env or "", run.seed))
        return RunGroup(side.label, tuple(runs))

    def add(self, envs: Sequence[str | None], seeds: Sequence[int], description: str) -> None:
        """Train these seeds on both sides in each environment. Raises `SeedError`."""
        work = [(side, env, self._job(side, env, seeds)) for env in envs for side in self._sides]
        # Everything is validated before anything is trained.
        inspected = [
            self._runner.inspect(job, code=side.code, python=side.python) for side, _, job in work
        ]
        inspections = [future.result() for future in inspected]
        lengths = [inspection.total_env_steps for inspection in inspections for _ in seeds]
        with TrainingProgress(description, lengths) as progress:
            for side, env, job in work:
                self._submit(side, env, job, progress)
            for _ in lengths:
                side, env, result = self._ended.get()
                if isinstance(result, BaseException):
                    raise result
                progress.end_run(result)
                if result.status not in ("finished", "diverged"):
                    summary = f"{_which(side, env, result.seed)} failed: {result.error}"
                    raise SeedError(summary, result.traceback)
                # The base's name for the environment, since the change may rename it.
                env = env or inspections[0].resolved.settings.get("env")
                self._keep(side, replace(result.history, env=env and str(env)))

    def _job(self, side: Side, env: str | None, seeds: Sequence[int]) -> Job:
        timeout_seconds = self._request.timeout_seconds
        job = side.experiment or Command("check", side.command, timeout_seconds=timeout_seconds)
        return replace(job.with_settings({"env": env} if env else {}), seeds=tuple(seeds))

    def _submit(self, side: Side, env: str | None, job: Job, progress: TrainingProgress) -> None:
        def on_done(future: Future[list[RunResult]]) -> None:
            if error := future.exception():
                self._ended.put((side, env, error))

        self._runner.submit(
            job,
            group=self.stored_name(side),
            code=side.code,
            state=CodeState(side.commit) if side.commit else None,
            python=side.python,
            reuse="store" if side.label == "base" and self._request.cache else "none",
            on_progress=progress.advance,
            on_result=lambda result: self._ended.put((side, env, result)),
        ).add_done_callback(on_done)

    def _keep(self, side: Side, history: RunHistory) -> None:
        """Runs can take hours, so the first one that has nothing to judge ends the test."""
        metric = self._request.metric
        found = names.find([metric], history.curves) if metric else history.curves
        if history.status == "finished" and not found:
            logged = ", ".join(sorted(history.curves))
            raise SeedError(
                f"{_which(side, history.env, history.seed)} gave no {metric or 'learning curve'}",
                advice=f"Pick a --metric from {logged}."
                if logged
                else "No Gymnasium episode ended during training. Have the script write a CSV, "
                "JSON Lines or TensorBoard log under {out}.",
            )
        self._runs[side.label].append(history)


def _which(side: Side, env: str | None, seed: int | None) -> str:
    return f"seed {seed} of the {side.label}{f' in {env}' if env else ''}"
