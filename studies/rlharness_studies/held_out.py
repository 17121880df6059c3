"""Run the default and the finalists again, on seeds that the search never saw."""

from collections.abc import Sequence
from dataclasses import asdict

from rlharness_core.records.progress import Progress
from rlharness_core.records.study_result import HeldOut, Trial
from rlharness_core.stats.estimates import mean_interval
from rlharness_studies.batches import Launcher, first_done
from rlharness_studies.definition import Prepared
from rlharness_studies.optuna_study import StoredStudy
from rlharness_studies.scoring import SCORE_VERSION, Measured

DEFAULT_STAGE = "held-out-default"


def run_held_out(
    prepared: Prepared,
    finalists: Sequence[Trial],
    stored: StoredStudy,
    launcher: Launcher,
    *,
    retry_failed: bool,
) -> list[Measured]:
    """The default's results, then each finalist's. Each is stored as it ends, and run once."""
    seeds = prepared.study.held_out_seeds
    stages = {DEFAULT_STAGE: prepared.default_overrides}
    stages |= {f"held-out-{trial.number}": trial.params for trial in finalists}
    results = {stage: Measured(**saved) for stage in stages if (saved := stored.get(stage))}
    if retry_failed:
        results = {stage: found for stage, found in results.items() if found.by_task}
    if len(results) < len(stages):  # What is compared has to be scored by one rule.
        results = {s: found for s, found in results.items() if found.score_version == SCORE_VERSION}
    runs_left = (len(stages) - len(results)) * len(seeds) * prepared.study.runs_per_seed
    with Progress("held out", runs_left, "runs") as progress:
        running = {
            stage: launcher.launch(params, seeds, stage, progress)
            for stage, params in stages.items()
            if stage not in results
        }
        while running:
            stage = first_done(running)
            results[stage] = running.pop(stage).collect()
            stored.put(stage, asdict(results[stage]))
    return [results[stage] for stage in stages]


def held_out_entries(
    prepared: Prepared,
    trials: Sequence[Trial],
    finalists: Sequence[Trial],
    results: Sequence[Measured],
) -> tuple[list[HeldOut], list[str]]:
    """The rows of the held-out table, still without verdicts, and any warning about them.

    A finalist with a seed that diverged is out. The default cannot be, so such a seed gets the
    worst score that any fresh seed had on that task.
    """
    sign, entries, warnings = prepared.study.objective.sign, [], []
    tried = [t for t in trials if t.params == prepared.default and t.state != "failed"]
    seen: dict[str, list[float]] = {}
    for task, own in (entry for found in results for entry in found.by_task.items()):
        seen.setdefault(task, []).extend(sign * score for score in own if score is not None)
    for trial, found in zip([None, *finalists], results, strict=True):
        error = found.error
        if trial is None and error and found.by_task and all(seen.values()):
            warnings.append(f"the default's {error}, and counts as the worst fresh score")
            error = None
        by_task = {
            task: tuple(sign * min(seen[task]) if score is None else score for score in own)
            for task, own in found.by_task.items()
            if not error
        }
        scores, searched = by_task.pop("", ()), trial or next(iter(tried), None)
        entries.append(
            HeldOut(
                params=trial.params if trial else prepared.default,
                is_default=trial is None,
                trial=searched.number if searched else None,
                scores=scores,
                score=mean_interval(scores) if scores else None,
                compute=found.compute,
                run_ids=tuple(found.run_ids),
                error=error,
                task_scores=by_task,
            )
        )
    return entries, warnings
