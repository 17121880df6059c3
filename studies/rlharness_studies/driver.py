"""A study from start to end: validate, search, test on fresh seeds, and report."""

import json
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rlharness_core.experiments.seeds import format_seeds
from rlharness_core.records.progress import Progress, note
from rlharness_core.records.secrets import masked
from rlharness_core.records.study_result import HeldOut, StudyResult, Trial
from rlharness_core.records.text import count, listed
from rlharness_core.running.runner import Runner
from rlharness_core.running.source_digests import content_digest
from rlharness_core.sources.project import project_root
from rlharness_core.tracking.store import open_store
from rlharness_studies import winner
from rlharness_studies.batches import Launcher
from rlharness_studies.database import database_url, public_url
from rlharness_studies.definition import Prepared, Study
from rlharness_studies.held_out import held_out_entries, run_held_out
from rlharness_studies.optuna_study import StoredStudy, importances, open_study
from rlharness_studies.outputs import write_outputs
from rlharness_studies.preparing import prepare, with_coupled_default
from rlharness_studies.scoring import GRADIENT_STEPS, SECONDS, Measured
from rlharness_studies.search import Search
from rlharness_studies.space import Range
from rlharness_studies.statistics import SEEDS_TO_SEE_A_COLLAPSE, noise_share
from rlharness_studies.tasks import common_scale, with_totals


def run_study(
    study: Study,
    *,
    command: str,
    out: Path | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    retry_failed: bool = False,
    reuse: bool = True,
    paper: Path | None = None,
) -> StudyResult:
    """Run whatever of the study is still to do. `command` is how the user would repeat it."""
    with Runner(open_store, jobs=jobs, cluster=cluster) as runner:
        prepared = prepare(study, runner, local=cluster is None)
        study, url = prepared.study, database_url(study.storage)
        if out:
            out.mkdir(parents=True, exist_ok=True)
        with open_study(url, study, partial(_changed_code, prepared)) as stored:
            store, study = open_store(), study.as_begun(stored.get("rlharness"))
            prepared = replace(prepared, study=study)
            prepared = with_coupled_default(prepared) if stored.version == 1 else prepared
            stored.put(
                "start", stored.get("start") or {"id": uuid.uuid4().hex, "code": prepared.code}
            )
            launcher = Launcher(study, runner, store, stored, "store" if reuse else "group")
            search = Search(study, stored, retry_failed=retry_failed)
            note(_plan(study, search.trials))
            fresh_runs = (study.finalists + 1) * len(study.held_out_seeds) * study.runs_per_seed
            with Progress("study", search.runs_left + fresh_runs, "runs") as progress:
                trials = search.run(launcher, progress)
            finalists = winner.choose_finalists(
                trials,
                prepared.default,
                study.finalists,
                study.objective.sign,
                by_front=study.objective.with_compute,
                epochs=prepared.epochs,
            )
            fresh: list[Measured] = []
            if any(trial.state == "complete" for trial in trials):
                fresh = run_held_out(
                    prepared, finalists, stored, launcher, retry_failed=retry_failed
                )
            result = _conclude(prepared, trials, finalists, fresh, search)
            warnings = (*prepared.warnings, *result.warnings)
            result = replace(result, warnings=warnings, command=command, storage=public_url(url))
            result, prepared = masked((result, prepared), study.secrets())
            return write_outputs(result, prepared, out, paper, store, stored)


def _changed_code(prepared: Prepared, stored: StoredStudy) -> list[str]:
    """The modules and files that are not as they were when a stored study's runs used them."""
    began, project = (stored.get("start") or {}).get("code", {}), project_root()
    modules = [name for name, digest in prepared.code.items() if began.get(name, digest) != digest]
    files = stored.get("used_files") or {}
    return [name for name in files if content_digest(project / name) != files[name]] or modules


def _plan(study: Study, stored: Sequence[Trial]) -> str:
    done = sum(trial.state != "running" for trial in stored)
    exhausted = " (every setting in the space)" if study.trials < (study.most_trials or 0) else ""
    caveat = ""
    if len(study.held_out_seeds) < SEEDS_TO_SEE_A_COLLAPSE:
        caveat = (
            f"\nnote: under {SEEDS_TO_SEE_A_COLLAPSE} fresh seeds can miss that a winner collapses "
            "on one seed in ten"
        )
    tasks = f" over {listed(study.tasks)}" if study.tasks else ""
    return (
        f"{study.name}: {count(study.trials, f'{study.sampler} trial')}{exhausted}{tasks} on seeds "
        f"{format_seeds(study.seeds)}, then the best and the default on "
        f"{format_seeds(study.held_out_seeds)}{f'; {done} already done' if done else ''}{caveat}"
    )


def _conclude(
    prepared: Prepared,
    trials: Sequence[Trial],
    finalists: Sequence[Trial],
    fresh: Sequence[Measured],
    search: Search,
) -> StudyResult:
    study, objective, compute_unit = prepared.study, prepared.study.objective, search.compute_unit
    score_name = search.score_name or study.expected_score_name
    entries, warnings = held_out_entries(prepared, trials, finalists, fresh) if fresh else ([], [])
    scale = common_scale(trials)
    complete = [trial for trial in trials if trial.state == "complete"]
    held_out: tuple[HeldOut, ...] = ()
    best, error = None, None
    if complete:
        held_out, best = winner.judge_finalists(with_totals(entries, scale), objective.sign)
        if held_out[0].error:
            error = f"The default failed, so nothing can be said to beat it: {_line(held_out[0])}"
    else:
        error = f"No trial completed. The last one failed with: {_line(trials[-1])}"
    result = StudyResult(
        name=study.name,
        summary=error or "",
        trials=tuple(trials),
        held_out=held_out,
        winner=best,
        error=error,
        seeds=study.seeds,
        held_out_seeds=study.held_out_seeds,
        space={
            key: str(part) if isinstance(part, Range) and study.sampler != "grid" else part.values
            for key, part in study.space.items()
        },
        log_keys=tuple(
            k for k, part in study.space.items() if isinstance(part, Range) and part.log
        ),
        sampler=study.sampler,
        settings=_shared(study),
        score_name=score_name,
        lower_is_better=objective.lower_is_better,
        compute_unit=compute_unit or GRADIENT_STEPS,
        pareto_front=tuple(trial.number for trial in winner.front_of(trials, objective.sign)),
        importances=importances(study.space, [trial for trial in trials if trial.score]),
        noise_share=noise_share([trial.scores for trial in complete]),
        warnings=(*warnings, *_warnings(study, trials, held_out, compute_unit)),
        tasks=scale,
    )
    if error:
        return result
    summary = winner.summarise(held_out, best, objective.sign, result.total_name, prepared.epochs)
    return replace(result, summary=summary)


def _shared(study: Study) -> dict[str, object]:
    what = {"trainer": study.experiment.trainer} if study.experiment else {"command": study.command}
    return {
        **what,
        **{key: value for key, value in study.settings.items() if key not in study.space},
        **({"env": study.tasks} if study.tasks else {}),
    }


def _warnings(
    study: Study, trials: Sequence[Trial], held_out: Sequence[HeldOut], compute_unit: str | None
) -> Iterator[str]:
    latest = {json.dumps(trial.params, sort_keys=True): trial for trial in trials}.values()
    entries: list[Trial | HeldOut] = [*latest, *held_out]
    if failed := sum(bool(entry.error) for entry in entries):
        yield f"{count(failed, 'setting')} failed; once the cause is fixed, add --retry-failed"
    scored = [entry.scores for entry in entries if len(entry.scores) > 1]
    if len({scores[0] for scores in scored}) == 1 and all(len(set(s)) == 1 for s in scored):
        yield "every run has the same score, so it cannot tell settings apart"
    elif scored and all(len(set(scores)) == 1 for scores in scored):
        yield "no setting's score depends on the seed; check that the trainer uses it"
    if study.objective.with_compute and compute_unit == SECONDS:
        yield "compute is in seconds, which vary from run to run; log gradient_steps to count it"


def _line(entry: Trial | HeldOut) -> str:
    return (entry.error or "").partition("\n")[0]
