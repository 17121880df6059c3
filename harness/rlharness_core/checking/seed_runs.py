"""Train seeds of both sides of a check at full length, and store them."""

import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import replace
from typing import Any

from rlharness_core.checking.request import CheckRequest
from rlharness_core.checking.sides import Side
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.records import metric_names as names
from rlharness_core.records.histories import Provenance, RunGroup, RunHistory
from rlharness_core.records.progress import Progress
from rlharness_core.records.results import RunResult
from rlharness_core.running.commands import CommandError, run_command
from rlharness_core.running.processes import WorkerLostError
from rlharness_core.running.runner import Runner
from rlharness_core.sources.bundle import CodeBundle
from rlharness_core.sources.project import project_root


class SeedError(Exception):
    """A run that gives no evidence, which ends the test."""

    def __init__(self, summary: str, output: str = "", advice: str = "") -> None:
        super().__init__(summary)
        self.output, self.advice = output, advice


class SeedRuns:
    """The runs of both sides so far. An environment of None is the one that a side has anyway."""

    def __init__(self, base: Side, head: Side, request: CheckRequest, runner: Runner) -> None:
        self._sides, self._request, self._runner = (base, head), request, runner
        origin = str(project_root(request.folder))
        self._code = {
            side.label: replace(
                CodeBundle.of(
                    side.tree,
                    side.source_roots,
                    side.folder,
                    for_other_machines=bool(request.cluster),
                ),
                origin=origin,
            )
            for side in self._sides
        }
        self._runs: dict[str, list[RunHistory]] = {side.label: [] for side in self._sides}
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
        work = [(side, env) for env in envs for side in self._sides]
        if self._sides[1].experiment:
            self._train_experiments(work, seeds, description)
        else:
            self._run_commands(work, seeds, description)

    def _train_experiments(
        self, work: Sequence[tuple[Side, str | None]], seeds: Sequence[int], description: str
    ) -> None:
        # Everything is validated before anything is trained.
        inspected = [
            self._runner.inspect(
                _experiment(side, env, seeds), code=self._code[side.label], python=side.python
            )
            for side, env in work
        ]
        settings = [future.result().resolved.settings for future in inspected]
        total = len(seeds) * sum(each["total_env_steps"] for each in settings)
        with Progress(description, total, "env steps") as progress:
            futures = {
                self._submit(side, env, seeds, progress.advance): (side, env) for side, env in work
            }
            for future in as_completed(futures):
                side, env = futures[future]
                for result in future.result():
                    if result.status not in ("finished", "diverged"):
                        summary = f"{_which(side, env, result.seed)} failed: {result.error}"
                        raise SeedError(summary, result.traceback)
                    # The base's name for the environment, since the change may rename it.
                    self._keep(side, replace(result.history, env=env or str(settings[0]["env"])))

    def _submit(
        self, side: Side, env: str | None, seeds: Sequence[int], advance: Callable[[int], None]
    ) -> Future[list[RunResult]]:
        return self._runner.submit(
            _experiment(side, env, seeds),
            group=self.stored_name(side),
            code=self._code[side.label],
            commit=side.commit if side.label == "base" or self._request.head else None,
            python=side.python,
            on_progress=advance,
        )

    def _run_commands(
        self, work: Sequence[tuple[Side, str | None]], seeds: Sequence[int], description: str
    ) -> None:
        futures: dict[Future[RunHistory], Any] = {}
        for seed in seeds:
            for side, env in work:
                job = (side.command, self._code[side.label], seed, {"env": env} if env else {})
                limits = (side.python, self._request.timeout_seconds)
                futures[self._runner.submit_call(run_command, *job, *limits)] = (side, env, seed)
        with Progress(description, len(futures), "runs") as progress:
            for future in as_completed(futures):
                side, env, seed = futures[future]
                try:
                    history = future.result()
                except CommandError as error:
                    summary = f"{_which(side, env, seed)} {error.problem}"
                    raise SeedError(summary, error.output) from None
                except WorkerLostError as error:
                    raise SeedError(f"{_which(side, env, seed)} failed: {error}") from None
                history = replace(history, env=env, provenance=Provenance(side.commit))
                if store := self._runner.store:
                    run_id = store.save_history(history, group=self.stored_name(side))
                    history = replace(history, run_id=run_id)
                self._keep(side, history)
                progress.advance()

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


def _experiment(side: Side, env: str | None, seeds: Sequence[int]) -> Experiment:
    assert side.experiment is not None
    return replace(side.experiment.with_settings({"env": env} if env else {}), seeds=tuple(seeds))


def _which(side: Side, env: str | None, seed: int | None) -> str:
    return f"seed {seed} of the {side.label}{f' in {env}' if env else ''}"
