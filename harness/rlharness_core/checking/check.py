"""A whole check: check out both sides, judge each seed, and test learning if need be."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import TYPE_CHECKING

from rlharness_core.changes.finding import Changes
from rlharness_core.checking.compare.rows import Pair
from rlharness_core.checking.decide.decision import decide
from rlharness_core.checking.decide.verdict import Finding, judge
from rlharness_core.checking.explain import diagnostics, scope
from rlharness_core.checking.explain.causes import explain
from rlharness_core.checking.explain.coverage import Coverage, ran_before
from rlharness_core.checking.explain.narrowing import narrowed
from rlharness_core.checking.gather.cache import TraceCache
from rlharness_core.checking.gather.gatherer import Gatherer
from rlharness_core.checking.gather.planning import (
    SLACK,
    Plans,
    plan_sides,
    shrunk_by_plan,
    shrunk_by_trace,
)
from rlharness_core.checking.gather.question import question_for
from rlharness_core.checking.gather.runs import Runs
from rlharness_core.checking.gather.setup import CheckSetup, set_up
from rlharness_core.checking.gather.sides import Side
from rlharness_core.checking.gather.trace_reader import used_packages
from rlharness_core.checking.model.evidence import Question, SideError
from rlharness_core.checking.model.options import command_line, varied_request
from rlharness_core.checking.model.orders import Conditions
from rlharness_core.checking.model.request import CheckRequest
from rlharness_core.checking.model.result import CheckResult, CheckWarning, Explanation, SideInfo
from rlharness_core.checking.model.trace import Trace
from rlharness_core.checking.model.variations import Course
from rlharness_core.checking.requirements import conclude
from rlharness_core.execution.bootstrap import own_command
from rlharness_core.execution.command import fill, find_interpreter, with_interpreter
from rlharness_core.execution.containment import containment
from rlharness_core.execution.warm_start import warm_up
from rlharness_core.execution.watchdog import scratch_folder
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.experiments.loading import load_experiment
from rlharness_core.probe.wire.machine import describe_gpus
from rlharness_core.records.errors import UsageError
from rlharness_core.records.progress import labelled
from rlharness_core.records.secrets import Secrets, masked
from rlharness_core.records.text import count, listed
from rlharness_core.running.capacity import local_capacity
from rlharness_core.running.command_loading import command_name
from rlharness_core.sources.git import repository_root
from rlharness_core.sources.project import state_dir

if TYPE_CHECKING:
    from rlharness_core.tracking.store import Store

_NOT_INPUTS = {".py", ".pyi", ".md", ".rst", ".txt", ".png", ".jpg", ".svg", ".lock", ".ipynb", ""}


class SameSidesError(SideError):
    pass


@dataclass(frozen=True)
class _Judged:
    """One environment and seed."""

    finding: Finding
    pair: Pair
    """The runs that the finding is about."""
    traced: Sequence[Pair]
    """The pairs of first runs that were judged, also those of a variation."""
    plans: Plans
    explanation: Explanation


def run_checks(
    requests: Mapping[str, CheckRequest],
    store: Callable[[], "Store | None"],
    meanwhile: Callable[[], object] = lambda: None,
) -> list[CheckResult]:
    """The results of checks that count together. Each request has a label for its progress.

    `store` is called only if seeds have to be trained, and `meanwhile` while another process
    imports torch for the runs.
    """

    def run(label: str) -> tuple[CheckResult, Secrets]:
        with labelled(label if len(requests) > 1 else ""):
            return _run(requests[label], store, meanwhile)

    if (at_once := _checks_at_once(list(requests.values()))) > 1:
        with ThreadPool(at_once) as pool:  # Unlike an executor's, its threads let Ctrl-C through.
            found = pool.map(run, requests, chunksize=1)
    else:
        found = list(map(run, requests))
    results = conclude([(r, each[0]) for r, each in zip(requests.values(), found, strict=True)])
    return [masked(result, each[1]) for result, each in zip(results, found, strict=True)]


def run_check(request: CheckRequest, store: Callable[[], "Store | None"]) -> CheckResult:
    return run_checks({"": request}, store)[0]


def _checks_at_once(requests: Sequence[CheckRequest]) -> int:
    """A check has two runs at a time, and often one. Seeds and a GPU take all that there is."""
    if len(requests) == 1 or describe_gpus() or any(r.require == "no-worse" for r in requests):
        return 1
    jobs = [max(request.jobs // 2, 1) for request in requests if request.jobs]
    return min(len(requests), *jobs or [local_capacity().slots // 2 + 1])


def _run(
    request: CheckRequest, store: Callable[[], "Store | None"], meanwhile: Callable[[], object]
) -> tuple[CheckResult, Secrets]:
    repository = repository_root(request.folder)
    if repository is None:
        raise UsageError(f"{request.folder} is in no git repository; a check compares revisions")
    experiment = load_requested_experiment(request)
    if experiment and len(experiment.envs) > 1 and not request.envs:
        request = replace(request, envs=tuple(experiment.envs))
    seeds = request.seeds or (experiment.seeds[:1] if experiment else (0,))
    seeds = seeds[:1] if request.require == "no-worse" else seeds
    with scratch_folder() as workspace:
        python = request.head_python and find_interpreter(request.head_python)
        argv = with_interpreter(request.command or own_command(python, ""), python)
        warm_up(argv, python)
        containment()
        setup = set_up(request, experiment, repository, workspace)
        base, head, changes, secrets = setup.base, setup.head, setup.changes, setup.secrets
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
        if (question := question_for(setup)).variations and not question.is_harmless(Course()):
            warm_up(argv, python, question.hash_seed)
        try:
            _refuse_the_same_sides(setup, changes.paths)
            result, finding = _compare_computation(setup, question, result)
        except SideError as error:
            said = replace(result, summary=str(error), advice=error.advice, output=error.output)
            same = isinstance(error, SameSidesError)
            warnings = (CheckWarning("no_change", str(error)),) if same else ()
            return replace(said, warnings=warnings), secrets
        if request.require == "no-worse" and not finding.passes and finding.seeds_may_settle:
            result = _compare_learning(setup, store(), result)
    return result, secrets


def _refuse_the_same_sides(setup: CheckSetup, changed: Collection[str]) -> None:
    """A change that was committed before the check would pass against itself."""
    is_alike = setup.same_command and setup.base.python == setup.head.python
    if setup.request.base is None and is_alike and not changed:
        raise SameSidesError(
            "there is no change to check: the head is the same as HEAD, the default base",
            "Name the base: `--base HEAD~1` for the last commit, or `--base main` for a branch.",
        )


def load_requested_experiment(request: CheckRequest) -> Experiment | None:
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


def _judge_seed(
    setup: CheckSetup, seed: int, question: Question, plans: Plans, cache: TraceCache | None
) -> _Judged:
    """Decide, gather what the decision lacks, and decide again. Then look for the cause."""
    request, gatherer = setup.request, Gatherer(Runs(setup, cache))
    conditions = Conditions(seed, request.budget * (SLACK if setup.total_env_steps else 1))
    ledger = gatherer.until_decided(partial(decide, conditions=conditions, question=question))
    plain = gatherer.pair(conditions)
    if not ledger.open_rows:
        _refuse_if_nothing_was_compared(setup, plain)
        unread = {*setup.head.version.untracked_data} - ledger.course.used
        _refuse_the_same_sides(setup, setup.changes.paths - unread)
        ledger = replace(
            ledger, notes=(*ledger.notes, *diagnostics.slower_head(gatherer.runs, plain))
        )
    finding, explanation = judge(ledger), Explanation()
    if finding.verdict != "inconclusive":
        gatherer.runs.keep_in_cache()
    is_intended = request.require == "no-worse" and finding.seeds_may_settle
    if finding.verdict == "changed" and request.cause_seconds and not is_intended:
        finding = narrowed(gatherer, conditions, question, finding)
        explanation = explain(gatherer, conditions, question, finding)
    own, *others = (
        gatherer.pair(each.runs.conditions) if each.runs else plain
        for each in (finding.ledger, *finding.ledger.others)
    )
    return _Judged(finding, own, [plain, own, *others], plans, explanation)


def _ran_alike(setup: CheckSetup, pair: Pair) -> bool:
    return setup.same_command and pair.base.python == pair.head.python


def _refuse_if_nothing_was_compared(setup: CheckSetup, pair: Pair) -> None:
    used = any(t.own_code or t.read & setup.changes.paths for t in (pair.base, pair.head))
    if not used and _ran_alike(setup, pair):
        raise SideError(
            "nothing was compared: no code of this repository ran, and both sides have "
            "the same settings and interpreter",
            "Run the check in the trainer's repository. If its package lies in an unusual "
            "folder, name that with `--source-root`.",
        )


def _judge_all(setup: CheckSetup, seeds: Sequence[int], question: Question) -> Iterator[_Judged]:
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
            plain = replace(question, variations=0, max_seconds=None)
            asked = question if seed == max(seeds) else plain
            may_shrink = plans and not planned.total_env_steps
            first = replace(asked, max_seconds=None) if may_shrink else asked
            yield (judged := _judge_seed(planned, seed, first, plans, cache))
            if may_shrink and judged.pair.base.cut_short:
                shrunk = shrunk_by_trace(planned, plans, judged.pair.base) or planned
                yield _judge_seed(shrunk, seed, replace(asked, variations=0), plans, cache)


def _compare_computation(
    setup: CheckSetup, question: Question, result: CheckResult
) -> tuple[CheckResult, Finding]:
    """Stops at the first environment and seed that does not pass."""
    judged: list[_Judged] = []
    for each in _judge_all(setup, result.seeds, question):
        judged.append(each)
        if not each.finding.passes:
            break
    worst, last = max(judged, key=lambda each: _gravity(each.finding)), judged[-1].pair
    finding, explanation, passes = worst.finding, worst.explanation, worst.finding.passes
    findings, heads = [each.finding for each in judged], [each.pair.head for each in judged]
    ledgers, edits = [each.ledger for each in findings], setup.changes.with_helpers
    coverage = Coverage(edits, [(p.base, p.head) for each in judged for p in each.traced])
    if (divergence := finding.divergence) and finding.row and finding.verdict != "inconclusive":
        lines = ran_before(edits, worst.pair.base, worst.pair.head, finding.row.time_ns)
        divergence = replace(divergence, changed_lines=lines)
    seen = replace(diagnostics.observed(heads), cut_short=last.head.cut_short)
    all_heads = [pair.head for each in judged for pair in each.traced]
    ever = diagnostics.observed(all_heads)
    ever = replace(ever, cut_short=all(head.cut_short for head in all_heads))
    has_other_settings = not _ran_alike(setup, last)
    varied = varied_request(setup.request, finding.ledger.variation, setup.head.command)
    warnings = [
        *_same_sides(setup, last),
        *(CheckWarning("missing_files", missing.message) for missing in setup.head.missing),
        *(note for ledger in ledgers for note in ledger.notes),
        *scope.left_out(ledgers),
        *(warning for head in heads for warning in diagnostics.faults(head)),
        *(scope.blind_spots(ledgers, ever) if passes else ()),
        *(_untested_changes(setup.changes, coverage, last.head) if passes else ()),
    ]
    by_code = {warning.code: warning for warning in reversed(warnings)}
    warnings = [warning for warning in dict.fromkeys(warnings) if by_code[warning.code] == warning]
    folded = (by_code[code].message for code in scope.FOLDED_CODES if code in by_code)
    steps = f" over {count(len(worst.pair.head.step_times_ns), 'optimizer step')}"
    result = replace(
        result,
        verdict=finding.verdict,
        summary=finding.summary + steps * (finding.verdict == "identical"),
        advice=finding.advice,
        base=_side_info(result.base, setup.base, judged[-1].plans, last.base),
        head=_side_info(result.head, setup.head, judged[-1].plans, last.head),
        first_divergence=divergence,
        replay=finding.ledger.replay,
        unexercised=coverage.unexercised(),
        never_took_effect=coverage.never_took_effect(),
        idle_change=() if has_other_settings else coverage.idle_change(),
        stale_sources=() if has_other_settings else coverage.stale_sources(setup.repository),
        variation=finding.ledger.variation,
        variation_command=command_line(varied) if varied else "",
        warnings=tuple(warnings),
        observed=seen,
        output=finding.ledger.output,
        causes=explanation.causes,
        cause_is_only_edit=explanation.is_only_edit,
        verdict_without_causes=explanation.rest,
        cause_search_limit=explanation.limit,
        differences=tuple(dict.fromkeys(kind for each in findings for kind in each.differences)),
        allowed=tuple(dict.fromkeys(rule for each in findings for rule in each.allowed)),
        compared=tuple(scope.compared(ledgers, seen, len(last.head.ranks))) if passes else (),
        not_compared=tuple(folded) if passes else (),
    )
    return result, finding


def _gravity(finding: Finding) -> tuple[int, float]:
    rank = ("identical", "rounding", "inconclusive", "changed").index(finding.verdict)
    return rank, finding.ledger.replay.largest_error if finding.ledger.replay else 0.0


def _same_sides(setup: CheckSetup, pair: Pair) -> Iterable[CheckWarning]:
    if not setup.changes.paths and _ran_alike(setup, pair):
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
    return replace(info, settings=settings, packages=used_packages(trace))


def _compare_learning(setup: CheckSetup, store: "Store | None", result: CheckResult) -> CheckResult:
    from rlharness_core.checking.gather.learning import judge_learning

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
