"""A whole check: export, judge each seed, test learning if need be, and say what was not tested."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rlharness_core.checking import diagnostics
from rlharness_core.checking.cache import TraceCache
from rlharness_core.checking.deciding import Finding, decide
from rlharness_core.checking.evidence import Conditions, SideError
from rlharness_core.checking.gathering import Gatherer
from rlharness_core.checking.leaks import exported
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
from rlharness_core.checking.request import CheckRequest
from rlharness_core.checking.result import CheckResult, CheckWarning, SideInfo
from rlharness_core.checking.setup import CheckSetup
from rlharness_core.checking.sides import Side, prepare_sides
from rlharness_core.checking.trace import Trace
from rlharness_core.experiments.experiment import MAX_NAME_LENGTH, Experiment
from rlharness_core.experiments.loading import load_experiment
from rlharness_core.launching.command import fill
from rlharness_core.launching.watchdog import scratch_folder
from rlharness_core.records.errors import UsageError
from rlharness_core.records.verdicts import PASSING
from rlharness_core.sources.git import repository_root
from rlharness_core.sources.packages import installed_packages
from rlharness_core.sources.project import state_dir

if TYPE_CHECKING:
    from rlharness_core.tracking.store import Store

_NOT_INPUTS = {".py", ".pyi", ".md", ".rst", ".txt", ".png", ".jpg", ".svg", ".lock", ".ipynb", ""}


def run_check(request: CheckRequest, store: Callable[[], "Store | None"]) -> CheckResult:
    """`store` is called only if seeds have to be trained."""
    repository = repository_root(request.folder)
    if repository is None:
        raise UsageError(f"{request.folder} is in no git repository; a check compares revisions")
    if request.require == "no-worse":
        from rlharness_core.checking.learning import validate_learning

        validate_learning(request)
    experiment = _load_experiment(request)
    seeds = request.seeds or (experiment.seeds[:1] if experiment else (0,))
    seeds = seeds[:1] if request.require == "no-worse" else seeds
    with scratch_folder() as workspace:
        base, head = prepare_sides(request, experiment, repository, workspace)
        changes = find_changes(base, head)
        result = CheckResult(
            name=request.name or (experiment.name if experiment else _name_of(request.command)),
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
        setup = CheckSetup(request, repository, workspace, base, head, changes)
        try:
            result = _compare_computation(setup, result)
        except SideError as error:
            return replace(result, summary=str(error), advice=error.advice, output=error.output)
        if request.require == "no-worse" and result.verdict in ("changed", "inconclusive"):
            result = _compare_learning(base, head, request, store(), result)
    return _with_requirement(request, result)


def _load_experiment(request: CheckRequest) -> Experiment | None:
    if request.experiment is None:
        return None
    file = request.folder / request.experiment
    source = file if file.is_file() else request.experiment
    return load_experiment(source, settings=request.settings, seeds=request.seeds)


def _name_of(command: Sequence[str]) -> str:
    script = next((word for word in command if word.endswith((".py", ".sh"))), None)
    words = Path(script).stem if script else " ".join([Path(command[0]).name, *command[1:3]])
    return "".join(filter(str.isprintable, words))[:MAX_NAME_LENGTH].strip() or "check"


def _in_env(side: Side, env: str) -> Side:
    if side.experiment is not None:
        return replace(side, experiment=side.experiment.with_settings({"env": env}))
    return replace(side, command=tuple(fill(side.command, {"env": env})))


def _seed_finding(setup: CheckSetup, seed: int, cache: TraceCache | None) -> Finding:
    budget = setup.request.optimizer_steps * (SLACK if setup.total_env_steps else 1)
    gatherer = Gatherer(setup, cache)
    finding = gatherer.until_decided(partial(decide, conditions=Conditions(seed, budget)))
    if finding.verdict == "identical":
        _refuse_if_nothing_was_compared(setup, finding)
    if finding.verdict != "inconclusive":
        gatherer.keep_in_cache(finding.base)
    return finding


def _refuse_if_nothing_was_compared(setup: CheckSetup, finding: Finding) -> None:
    traces = (finding.base, finding.head)
    used = any(exported(t.ran) or t.read & setup.changes.paths for t in traces)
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


def _compare_computation(setup: CheckSetup, result: CheckResult) -> CheckResult:
    """Stops at the first environment and seed that does not pass."""
    findings: list[Finding] = []
    runs: list[tuple[Trace, Trace]] = []
    for finding, plans in _findings(setup, result.seeds):  # noqa: B007
        findings.append(finding)
        runs.append((finding.base, finding.head))
        passes = findings[-1].verdict in PASSING["rounding"]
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
        *(warning for each in findings for warning in each.warnings),
        *(warning for _, head in runs for warning in diagnostics.faults(head)),
        *(diagnostics.blind_spots(seen) if passes else ()),
        *(_untested_changes(setup.changes, coverage, runs[-1][1]) if passes else ()),
    ]
    first_of_code = {warning.code: warning for warning in reversed(warnings)}
    return replace(
        result,
        verdict=finding.verdict,
        summary=finding.summary,
        advice=finding.advice,
        base=_side_info(result.base, setup.base, plans, runs[-1][0]),
        head=_side_info(result.head, setup.head, plans, runs[-1][1]),
        first_divergence=divergence,
        replay=finding.replay,
        unexercised=coverage.unexercised(),
        warnings=tuple(w for w in dict.fromkeys(warnings) if first_of_code[w.code] == w),
        observed=seen,
    )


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
        more = f" and {len(unread) - 5} more" if len(unread) > 5 else ""
        message = f"changed files that training never opened: {', '.join(unread[:5])}{more}"
        yield CheckWarning("files_not_read", message)


def _side_info(info: SideInfo, side: Side, plans: Plans, trace: Trace) -> SideInfo:
    settings = plans[side.label]["settings"] if plans else {"command": " ".join(side.command)}
    return replace(info, settings=settings, packages=_packages(trace))


def _packages(trace: Trace) -> dict[str, str]:
    """The versions of Python and of the installed packages that ran."""
    folders = {part.replace("_", "-").lower() for path in trace.ran for part in Path(path).parts}
    installed = installed_packages(trace.import_path)
    used = {name: version for name, version in installed.items() if name in folders}
    return {"python": trace.python_version, **used}


def _compare_learning(
    base: Side, head: Side, request: CheckRequest, store: "Store | None", result: CheckResult
) -> CheckResult:
    from rlharness_core.checking.learning import judge_learning

    comparison = judge_learning(base, head, request, store)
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
    if result.verdict == "changed":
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
