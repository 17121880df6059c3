"""A whole check: check out both sides, judge each seed, and test learning if need be."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rlharness_core.checking import diagnostics, scope
from rlharness_core.checking.cache import TraceCache
from rlharness_core.checking.causes.explaining import explain
from rlharness_core.checking.deciding.finding import Finding
from rlharness_core.checking.deciding.seed import decide
from rlharness_core.checking.evidence import Conditions, SideError
from rlharness_core.checking.gathering import Gatherer
from rlharness_core.checking.lines.changes import Changes, find_changes
from rlharness_core.checking.lines.coverage import Coverage
from rlharness_core.checking.options import command_line
from rlharness_core.checking.planning import (
    SLACK,
    Plans,
    plan_sides,
    shrunk_by_plan,
    shrunk_by_trace,
)
from rlharness_core.checking.reasons import question_for
from rlharness_core.checking.request import CheckRequest
from rlharness_core.checking.result import CheckResult, CheckWarning, SideInfo
from rlharness_core.checking.setup import CheckSetup
from rlharness_core.checking.sides import Side, prepare_sides
from rlharness_core.checking.trace import Trace
from rlharness_core.execution.bootstrap import own_command
from rlharness_core.execution.command import fill, find_interpreter, with_interpreter
from rlharness_core.execution.containment import containment
from rlharness_core.execution.warm_start import warm_up
from rlharness_core.execution.watchdog import scratch_folder
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.experiments.loading import load_experiment
from rlharness_core.records.errors import UsageError
from rlharness_core.records.secrets import find_secrets, masked
from rlharness_core.records.text import listed
from rlharness_core.records.verdicts import PASSING
from rlharness_core.running.command_loading import command_name
from rlharness_core.sources.git import repository_root
from rlharness_core.sources.privacy import private_texts
from rlharness_core.sources.project import state_dir

if TYPE_CHECKING:
    from rlharness_core.tracking.store import Store

_NOT_INPUTS = {".py", ".pyi", ".md", ".rst", ".txt", ".png", ".jpg", ".svg", ".lock", ".ipynb", ""}


def run_check(
    request: CheckRequest,
    store: Callable[[], "Store | None"],
    meanwhile: Callable[[], object] = lambda: None,
) -> CheckResult:
    """`store` is called only if seeds have to be trained.

    `meanwhile` is called while another process imports torch for the runs.
    """
    repository = repository_root(request.folder)
    if repository is None:
        raise UsageError(f"{request.folder} is in no git repository; a check compares revisions")
    if request.require == "no-worse":
        from rlharness_core.checking.learning import validate_learning

        validate_learning(request)
    experiment = _load_experiment(request)
    if experiment and len(experiment.envs) > 1 and not request.envs:
        request = replace(request, envs=tuple(experiment.envs))
    seeds = request.seeds or (experiment.seeds[:1] if experiment else (0,))
    seeds = seeds[:1] if request.require == "no-worse" else seeds
    with scratch_folder() as workspace:
        python = request.head_python and find_interpreter(request.head_python)
        warm_up(with_interpreter(request.command or own_command(python, ""), python), python)
        containment()
        base, head = prepare_sides(request, experiment, repository, workspace)
        changes = find_changes(base, head)
        result = CheckResult(
            name=request.name or (experiment.name if experiment else command_name(request.command)),
            verdict="error",
            passed=False,
            require=request.require,
            summary="",
            base=SideInfo(base.revision, base.commit),
            head=SideInfo(head.revision, head.commit),
            command=command_line(replace(request, base=base.commit or "", head=head.commit)),
            seeds=tuple(seeds),
            diff=changes.diff,
        )
        meanwhile()
        given = [(s.command, s.then, s.experiment and s.experiment.settings) for s in (base, head)]
        texts = private_texts(repository, head.version.untracked_data)
        secrets = find_secrets(given, request.settings, texts=texts)
        setup = CheckSetup(request, repository, workspace, base, head, changes, secrets)
        try:
            result, finding = _compare_computation(setup, result)
        except SideError as error:
            said = replace(result, summary=str(error), advice=error.advice, output=error.output)
            return masked(said, secrets)
        if request.require == "no-worse" and not finding.passes and finding.seeds_may_settle:
            result = _compare_learning(setup, store(), result)
    return masked(_with_requirement(request, result), secrets)


def _load_experiment(request: CheckRequest) -> Experiment | None:
    if request.experiment is None:
        return None
    file = request.folder / request.experiment
    source = file if file.is_file() else request.experiment
    return load_experiment(source, settings=request.settings, seeds=request.seeds)


def _in_env(side: Side, env: str) -> Side:
    if side.experiment is not None:
        return replace(side, experiment=side.experiment.with_settings({"env": env}))
    command, then = (tuple(fill(words, {"env": env})) for words in (side.command, side.then))
    return replace(side, command=command, then=then)


def _seed_finding(setup: CheckSetup, seed: int, cache: TraceCache | None) -> Finding:
    budget = setup.request.optimizer_steps * (SLACK if setup.total_env_steps else 1)
    gatherer = Gatherer(setup, cache)
    conditions = Conditions(seed, budget, resumes=bool(setup.head.then))
    finding = gatherer.until_decided(
        partial(decide, conditions=conditions, question=question_for(setup))
    )
    if finding.verdict == "identical":
        _refuse_if_nothing_was_compared(setup, finding)
    if finding.verdict != "inconclusive":
        gatherer.keep_in_cache()
    is_intended = setup.request.require == "no-worse" and finding.seeds_may_settle
    if finding.verdict == "changed" and setup.request.cause_seconds and not is_intended:
        finding = replace(finding, explanation=explain(setup, gatherer, conditions, finding))
    return finding


def _refuse_if_nothing_was_compared(setup: CheckSetup, finding: Finding) -> None:
    traces = (finding.base, finding.head)
    used = any(t.own_code or t.read & setup.changes.paths for t in traces)
    if not used and setup.same_command and finding.base.python == finding.head.python:
        raise SideError(
            "nothing was compared: no code of this repository ran, and both sides have "
            "the same settings and interpreter",
            "Run the check in the trainer's repository. If its package lies in an unusual "
            "folder, name that with `--source-root`.",
        )


def _findings(setup: CheckSetup, seeds: Sequence[int]) -> Iterator[tuple[Finding, Plans]]:
    """One for each environment and seed, and a shrunk one after an experiment that was cut."""
    request = setup.request
    cache = TraceCache(state_dir(request.folder) / "cache") if request.cache else None
    in_envs = (
        replace(setup, base=_in_env(setup.base, env), head=_in_env(setup.head, env))
        for env in request.envs
    )
    for in_env in in_envs if request.envs else [setup]:
        plans = plan_sides(in_env) if in_env.head.experiment else {}
        planned = shrunk_by_plan(in_env, plans) if plans else in_env
        for seed in seeds:
            finding = _seed_finding(planned, seed, cache)
            yield finding, plans
            unshrunk = plans and not planned.total_env_steps and finding.base.cut_short
            if unshrunk and (shrunk := shrunk_by_trace(planned, plans, finding.base)):
                yield _seed_finding(shrunk, seed, cache), plans


def _compare_computation(setup: CheckSetup, result: CheckResult) -> tuple[CheckResult, Finding]:
    """Stops at the first environment and seed that does not pass."""
    findings: list[Finding] = []
    runs: list[tuple[Trace, Trace]] = []
    for finding, plans in _findings(setup, result.seeds):  # noqa: B007
        findings.append(finding)
        runs.append((finding.base, finding.head))
        passes = finding.passes
        if not passes:
            break
    finding = max(findings, key=_gravity)
    coverage = Coverage(setup.changes, runs)
    divergence = finding.divergence
    if divergence is not None and finding.time_ns is not None:
        lines = coverage.ran_before(finding.time_ns, findings.index(finding))
        divergence = replace(divergence, changed_lines=lines)
    seen = diagnostics.observed([head for _, head in runs])
    seen = replace(seen, cut_short=runs[-1][1].cut_short)
    warnings = [
        *_same_sides(setup, runs[-1]),
        *(CheckWarning("missing_files", missing.message) for missing in setup.head.missing),
        *(warning for each in findings for warning in each.warnings),
        *(warning for _, head in runs for warning in diagnostics.faults(head)),
        *(scope.blind_spots(findings, seen) if passes else ()),
        *(_untested_changes(setup.changes, coverage, runs[-1][1]) if passes else ()),
    ]
    by_code = {warning.code: warning for warning in reversed(warnings)}
    warnings = [warning for warning in dict.fromkeys(warnings) if by_code[warning.code] == warning]
    folded = (by_code[code].message for code in scope.FOLDED_CODES if code in by_code)
    result = replace(
        result,
        verdict=finding.verdict,
        summary=finding.summary,
        advice=finding.advice,
        base=_side_info(result.base, setup.base, plans, runs[-1][0]),
        head=_side_info(result.head, setup.head, plans, runs[-1][1]),
        first_divergence=divergence,
        replay=finding.replay,
        unexercised=coverage.unexercised(),
        warnings=tuple(warnings),
        observed=seen,
        output=finding.output,
        causes=finding.explanation.causes,
        verdict_without_causes=finding.explanation.rest,
        cause_search_limit=finding.explanation.limit,
        differences=tuple(dict.fromkeys(kind for each in findings for kind in each.differences)),
        allowed=tuple(dict.fromkeys(rule for each in findings for rule in each.allowed)),
        compared=tuple(scope.compared(findings, seen)) if passes else (),
        not_compared=tuple(folded) if passes else (),
    )
    return result, finding


def _gravity(finding: Finding) -> tuple[int, float]:
    rank = ("identical", "rounding", "inconclusive", "changed").index(finding.verdict)
    return rank, finding.replay.largest_error if finding.replay else 0.0


def _same_sides(setup: CheckSetup, traces: tuple[Trace, Trace]) -> Iterable[CheckWarning]:
    if not setup.changes.paths and setup.same_command and traces[0].python == traces[1].python:
        message = "both sides are the same code; to check the last commit, add `--base HEAD~1`"
        yield CheckWarning("no_change", message)


def _untested_changes(changes: Changes, coverage: Coverage, head: Trace) -> Iterable[CheckWarning]:
    if conditions := coverage.never_true():
        places = ", ".join(map(str, conditions))
        yield CheckWarning("condition_never_true", f"changed conditions never true: {places}")
    unread = [p for p in sorted(changes.paths - head.read) if Path(p).suffix not in _NOT_INPUTS]
    if unread := [path for path in unread if not path.startswith(".")]:
        message = f"changed files that training never opened: {listed(unread, 5)}"
        yield CheckWarning("files_not_read", message)


def _side_info(info: SideInfo, side: Side, plans: Plans, trace: Trace) -> SideInfo:
    settings = plans[side.label]["settings"] if plans else {"command": " ".join(side.command)}
    return replace(info, settings=settings, packages=diagnostics.used_packages(trace))


def _compare_learning(setup: CheckSetup, store: "Store | None", result: CheckResult) -> CheckResult:
    from rlharness_core.checking.learning import judge_learning

    comparison = judge_learning(setup.base, setup.head, setup.request, store)
    seeds = {run.seed for run in comparison.candidate.runs if run.seed is not None}
    return replace(
        result,
        verdict=comparison.verdict,
        summary=comparison.summary,
        advice=comparison.advice,
        output=comparison.output,
        comparison=comparison,
        seeds=tuple(sorted(seeds)) or result.seeds,
    )


def _with_requirement(request: CheckRequest, result: CheckResult) -> CheckResult:
    passed, advice = result.verdict in PASSING[request.require], result.advice
    if result.verdict == "changed" and not advice and request.require != "no-worse":
        again = command_line(replace(request, require="no-worse", seeds=None))
        advice = f"Intended? Test its effect on learning: `{again}`"
    elif result.verdict == "rounding" and not passed:
        advice = "That fails `--require identical`. The default, `rounding`, would pass."
    elif passed and request.require_exercised and result.unexercised:
        passed = False
        advice = (
            "Changed lines never ran, which fails `--require-exercised`: train so that they do."
        )
    return replace(result, passed=passed, advice=advice)
