"""A check's result for the terminal and as JSON: the answer, then where, then what to do."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

from rlharness_core.changes.edits import FileLines
from rlharness_core.checking.explain.cause_text import cause_lines
from rlharness_core.checking.model.result import CheckResult
from rlharness_core.records.text import count, listed, printable

RESULT_FORMAT = 1
_LISTED_FILES = 8
_OUTPUT_LINES = 25


def check_text(result: CheckResult) -> str:
    if result.checks:
        return _table_text(result)
    lines = []
    if (divergence := result.first_divergence) and result.verdict != "rounding":
        if result.comparison is not None:
            lines.append(f"the computation first differs at {divergence.where}")
        lines.append(divergence.detail)
        if divergence.same_until:
            lines.append(f"same until then: {divergence.same_until}")
        if divergence.changed_lines and not result.causes:
            lines.append(f"changed lines that ran before it: {_listed(divergence.changed_lines)}")
    elif divergence and divergence.signal in ("metric", "saved"):
        lines.append(f"first bit that differs: {divergence.detail}")
    elif divergence:
        lines.append(f"first bit that differs: {divergence.signal} at {divergence.where}")
    lines += cause_lines(result)
    lines += [own_command_sentence(result)] if result.variation else []
    if result.replay and result.replay.explained_steps:
        steps = count(len(result.replay.explained_steps), "step")
        lines.append(
            f"apart from {steps} where rounding tipped a value over a threshold: with the "
            "parameters moved slightly, the sides agree there too"
        )
    if result.comparison is not None and result.verdict != "error":
        from rlharness_core.stats.text import comparison_lines

        lines += comparison_lines(result.comparison)
    if result.allowed:
        lines.append(f"allowed: {listed(result.allowed)}")
    if result.compared:
        lines.append(f"compared: {', '.join(result.compared)}")
    if result.not_compared:
        lines.append(f"not compared: {'; '.join(result.not_compared)}")
    lines += _untested(result)
    shown = [warning for warning in result.warnings if warning.message not in result.not_compared]
    lines += [f"warning [{warning.code}]: {warning.message}" for warning in shown]
    return answer_text(
        result.verdict, result.summary, lines, result.output, result.advice, result.report
    )


def answer_text(
    verdict: str, summary: str, findings: Iterable[str], output: str, advice: str, report: object
) -> str:
    """The layout that a check and an audit share. `output` is that of a run that failed."""
    lines = [*findings, *(f"| {line}" for line in output.splitlines()[-_OUTPUT_LINES:])]
    lines += [advice] if advice else []
    lines += [f"report: {report}"] if report else []
    headline = f"{verdict.upper()}  {summary}"
    return printable("\n".join([headline, *(f"  {line}".rstrip() for line in lines)]))


def own_command_sentence(result: CheckResult) -> str:
    other = result.variation_command and f"; this one does: `{result.variation_command}`"
    return f"your own command does not show this{other}"


def _untested(result: CheckResult) -> list[str]:
    return [f"{what}: {_listed(found)}" for what, found in result.untested_lines.items() if found]


def _table_text(result: CheckResult) -> str:
    """A row for each check, then all about those that do not pass."""
    checks, width = result.checks, max(len(each.name) for each in result.checks)
    passed = sum(each.passed for each in checks)
    lines = [f"{result.verdict.upper()}  {passed} of {count(len(checks), 'check')} passed"]
    lines += [f"  {each.name:{width}}  {each.verdict:12}  {each.summary}" for each in checks]
    judged = next((each for each in checks if each.verdict != "error"), result)
    lines += [f"  in all of them, {line}" for line in _untested(judged)]
    failed = {each.summary: each for each in reversed(checks) if not each.passed}
    bare = (replace(each, unexercised=(), never_took_effect=()) for each in failed.values())
    details = [f"{each.name}: {check_text(each)}" for each in bare]
    return "\n\n".join([printable("\n".join(lines)), *reversed(details)])


def _listed(places: Iterable[FileLines]) -> str:
    return listed(map(str, places), _LISTED_FILES)


def check_json(result: CheckResult) -> dict[str, Any]:
    plain = ("verdict", "passed", "name", "require", "summary", "advice", "output", "command")
    lists = ("seeds", "differences", "allowed", "compared", "not_compared")
    replay = result.replay
    return {
        **{key: getattr(result, key) for key in plain},
        "format": RESULT_FORMAT,
        **{key: list(getattr(result, key)) for key in lists},
        "first_divergence": result.first_divergence and asdict(result.first_divergence),
        "causes": [{**asdict(cause), "lines": list(cause.lines)} for cause in result.causes],
        "variation": [
            {"kind": a.kind, "name": a.name, "value": a.value, "was": a.was, "text": str(a)}
            for a in result.variation
        ],
        "variation_command": result.variation_command,
        **({"checks": list(map(check_json, result.checks))} if result.checks else {}),
        "verdict_without_causes": result.verdict_without_causes,
        "cause_search_limit": result.cause_search_limit,
        "unexercised": [{"file": p.file, "lines": list(p.lines)} for p in result.unexercised],
        "warnings": [asdict(warning) for warning in result.warnings],
        "observed": asdict(result.observed),
        "replay": replay
        and {
            "tolerance": replay.tolerance,
            "largest_error": replay.largest_error,
            "noise_floor": replay.noise_floor,
            "explained_steps": list(replay.explained_steps),
        },
        "comparison": result.comparison and result.comparison.to_json(),
        **{
            key: getattr(result.comparison, key, None)
            for key in ("difference", "interval", "margin")
        },
        "base": asdict(result.base),
        "head": asdict(result.head),
        "report": result.report and str(result.report),
        "run_id": result.run_id,
    }
