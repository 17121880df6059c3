"""A check's result for the terminal and as JSON: the answer, then where, then what to do."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from rlharness_core.changes.edits import FileLines
from rlharness_core.checking.explain.cause_text import cause_lines
from rlharness_core.checking.model.result import CheckResult
from rlharness_core.records.text import count, listed, printable

RESULT_FORMAT = 1
_LISTED_FILES = 8
_OUTPUT_LINES = 25


def check_text(result: CheckResult) -> str:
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
    lines += [f"{what}: {_listed(found)}" for what, found in result.untested_lines.items() if found]
    shown = [warning for warning in result.warnings if warning.message not in result.not_compared]
    lines += [f"warning [{warning.code}]: {warning.message}" for warning in shown]
    lines += [f"| {line}" for line in result.output.splitlines()[-_OUTPUT_LINES:]]
    lines += [result.advice] if result.advice else []
    lines += [f"report: {result.report}"] if result.report else []
    headline = f"{result.verdict.upper()}  {result.summary}"
    return printable("\n".join([headline, *(f"  {line}".rstrip() for line in lines)]))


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
