"""Run a study's trials, several at a time.

Nothing here depends on the order in which results arrive. So a study has the same trials with any
number of workers, and across any interruption.
"""

import itertools
import json
from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

from rlharness_core.records.progress import Progress, note
from rlharness_core.records.study_result import Trial, setting_text
from rlharness_core.records.text import estimate_text, listed, number
from rlharness_core.stats.estimates import mean_interval
from rlharness_studies.batches import Launcher, SettingRuns, first_done
from rlharness_studies.definition import Study
from rlharness_studies.optuna_study import StoredStudy, suggestions
from rlharness_studies.space import grid
from rlharness_studies.statistics import should_prune
from rlharness_studies.tasks import with_totals


class Search:
    """Takes a stored study from wherever it stands to its last trial."""

    def __init__(self, study: Study, stored: StoredStudy, *, retry_failed: bool = False) -> None:
        self._study, self._stored = study, stored
        self._cells = grid(study.space) if study.sampler == "grid" else []
        self.trials = stored.trials()
        self._tried = {_identity(trial.params) for trial in self.trials}
        latest = {_identity(trial.params): trial for trial in self.trials}.values()
        self._retries = [t.params for t in latest if retry_failed and t.state == "failed"]
        self._running: dict[int, SettingRuns] = {}
        self.compute_unit: str | None = stored.get("compute_unit")
        self.score_name: str | None = stored.get("score_name")

    @property
    def runs_left(self) -> int:
        """At most this many runs, if no trial is pruned."""
        new = max(self._study.trials - len(self._tried), 0) + len(self._retries)
        begun = [trial.seeds_done for trial in self.trials if trial.state == "running"]
        return (
            (new + len(begun)) * len(self._study.seeds) - sum(begun)
        ) * self._study.runs_per_seed

    def run(self, launcher: Launcher, progress: Progress) -> tuple[Trial, ...]:
        while True:
            self._fill(launcher, progress)
            if not self._running:
                return tuple(with_totals(self.trials))
            index = first_done(self._running)
            self._record(index, self._running.pop(index), progress)

    def _fill(self, launcher: Launcher, progress: Progress) -> None:
        """Give the workers the next seeds of begun trials first, and then new trials."""
        for index in itertools.count():
            if len(self._running) >= launcher.capacity:
                return
            if index == len(self.trials) and not self._add_trial():
                return
            if self.trials[index].state == "running" and index not in self._running:
                self._advance(index, launcher, progress)

    def _add_trial(self) -> bool:
        params = self._retries.pop(0) if self._retries else self._next_params()
        if params is not None:
            self.trials.append(self._stored.start(params))
            self._tried.add(_identity(params))
        return params is not None

    def _next_params(self) -> Mapping[str, Any] | None:
        """A setting that is new, or None if there is none or TPE needs a result first."""
        study = self._study
        if len(self._tried) >= study.trials:
            return None
        history = None
        if study.sampler == "tpe":
            known = max(len(self.trials) - study.parallel_trials + 1, 0)
            if any(trial.state == "running" for trial in self.trials[:known]):
                return None
            # Whether the latest trials have ended depends on timing, so they count as running.
            unknown = [Trial(t.number, t.params, "running") for t in self.trials[known:]]
            history = with_totals(self.trials[:known]) + unknown
        seed = (study.sampler_seed, len(self._tried))
        offers = self._cells or suggestions(study.space, study.objective, history, seed)
        return next(params for params in offers if _identity(params) not in self._tried)

    def _advance(self, index: int, launcher: Launcher, progress: Progress) -> None:
        trial, seeds, first = self.trials[index], self._study.seeds, self._study.first_seeds
        done = trial.seeds_done
        if trial.error or done == len(seeds):  # Only the state was still to be stored.
            self._store(index, replace(trial, state="failed" if trial.error else "complete"))
            return
        if done:
            earlier = self.trials[:index]
            if any(other.state == "running" and not other.seeds_done for other in earlier):
                return
            begun = with_totals(_first_seeds(t, first) for t in (*earlier, trial) if t.seeds_done)
            *gains, own_gains = (self._study.gains(other.scores) for other in begun)
            if should_prune(own_gains, gains):
                self._store(index, replace(trial, state="pruned"))
                progress.advance((len(seeds) - done) * self._study.runs_per_seed)
                return
        next_seeds = seeds[done:] if done else seeds[:first]
        self._running[index] = launcher.launch(
            trial.params, next_seeds, f"trial-{trial.number}", progress
        )

    def _record(self, index: int, batch: SettingRuns, progress: Progress) -> None:
        before, found = self.trials[index], batch.collect()
        trial = replace(before, run_ids=before.run_ids + found.run_ids)
        if found.error:
            self._store(index, replace(trial, state="failed", score=None, error=found.error))
            skipped = len(self._study.seeds) - before.seeds_done - len(batch.seeds)
            progress.advance(skipped * self._study.runs_per_seed)
            return
        if found.compute_unit != self.compute_unit:
            self.compute_unit = found.compute_unit
            self._stored.put("compute_unit", self.compute_unit)
        if found.score_name != self.score_name:
            self.score_name = found.score_name
            self._stored.put("score_name", self.score_name)
        scores, compute = before.scores + found.sound_scores, found.compute
        task_scores = {
            task: (*before.task_scores.get(task, ()), *(x for x in own if x is not None))
            for task, own in found.task_scores.items()
        }
        seeds_done = before.seeds_done + len(batch.seeds)
        if compute is not None and before.compute is not None:
            compute += (before.compute - compute) * before.seeds_done / seeds_done
        score = mean_interval(scores) if scores else None
        trial = replace(trial, scores=scores, score=score, compute=compute, task_scores=task_scores)
        finished = seeds_done == len(self._study.seeds)
        self._store(index, replace(trial, state="complete") if finished else trial)

    def _store(self, index: int, trial: Trial) -> None:
        self._stored.save(trial)
        self.trials[index] = trial
        if trial.state != "running":
            setting = setting_text(trial.params)
            note(f"trial {trial.number} {trial.state}  {setting}  {_outcome(trial)}")


def _first_seeds(trial: Trial, count: int) -> Trial:
    task_scores = {task: own[:count] for task, own in trial.task_scores.items()}
    return replace(trial, scores=trial.scores[:count], task_scores=task_scores)


def _outcome(trial: Trial) -> str:
    if trial.error:
        return trial.error.partition("\n")[0]
    means = [f"{task} {number(fmean(own))}" for task, own in trial.task_scores.items()]
    return listed(means, 4) or estimate_text(trial.score)


def _identity(params: Mapping[str, Any]) -> str:
    return json.dumps(params, sort_keys=True)
