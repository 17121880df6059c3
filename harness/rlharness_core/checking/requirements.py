"""Say whether checks pass. Whether the change ran is judged over all that are made together."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rlharness_core.changes.edits import FileLines
from rlharness_core.checking.model.allowing import UNEXERCISED
from rlharness_core.checking.model.options import command_line
from rlharness_core.checking.model.request import CheckRequest
from rlharness_core.checking.model.result import CheckResult
from rlharness_core.records.text import listed
from rlharness_core.records.verdicts import PASSING


def conclude(checks: Sequence[tuple[CheckRequest, CheckResult]]) -> list[CheckResult]:
    concluded = []
    for request, result in checks:
        alike = [
            other
            for its, other in checks
            if (its.base, its.head) == (request.base, request.head) and other.verdict != "error"
        ]
        joined = _with_coverage_of(alike, result) if result.verdict != "error" else result
        concluded.append(_with_requirement(request, _unless_vacuous(request, joined)))
    return concluded


def _with_coverage_of(results: Sequence[CheckResult], result: CheckResult) -> CheckResult:
    unexercised = _in_all(result.unexercised, [other.unexercised for other in results])
    return replace(
        result,
        unexercised=unexercised,
        never_took_effect=_in_all(result.never_took_effect, [unexercised]),
        idle_change=result.idle_change if all(other.idle_change for other in results) else (),
    )


def _in_all(
    own: Iterable[FileLines], lists: Iterable[Iterable[FileLines]]
) -> tuple[FileLines, ...]:
    sets = [{(place.file, line) for place in each for line in place.lines} for each in lists]
    shared = set.intersection(*sets)
    places = (replace(p, lines=tuple(n for n in p.lines if (p.file, n) in shared)) for p in own)
    return tuple(place for place in places if place.lines)


def _unless_vacuous(request: CheckRequest, result: CheckResult) -> CheckResult:
    if result.verdict not in ("identical", "rounding") or UNEXERCISED in request.allow:
        return result
    if result.stale_sources:
        summary = f"both sides ran with one build of {listed(result.stale_sources, 3)}"
        advice = "Compare two builds with `--base-python` and `--head-python`."
    elif result.idle_change:
        summary = f"none of the change took part in a run ({listed(result.idle_change, 3)})"
        advice = (
            "Give a command that runs it, or several with `--each`. "
            "For packages, give `--base-python` and `--head-python`."
        )
    else:
        return result
    advice += f" If it does not concern this trainer, say so with `--allow {UNEXERCISED}`."
    summary = f"the sides agree, but {summary}"
    return replace(result, verdict="inconclusive", summary=summary, advice=advice)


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
