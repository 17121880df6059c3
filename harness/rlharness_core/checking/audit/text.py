"""An audit's result for the terminal and as JSON."""

from dataclasses import asdict
from typing import Any

from rlharness_core.checking.audit.result import AuditResult, Reach
from rlharness_core.checking.explain.text import answer_text
from rlharness_core.records.text import count

RESULT_FORMAT = 1
_ORDER = ("violated", "holds", "not-tested")


def audit_text(result: AuditResult) -> str:
    lines = []
    for each in sorted(result.properties, key=lambda each: _ORDER.index(each.status)):
        lines.append(f"{each.name:12} {each.status:11} {each.evidence}")
        lines += [f"{'':24} {each.advice}"] if each.advice else []
    lines += [f"measured: {reach_sentence(result.reach)}"] if result.reach else []
    return answer_text(
        result.verdict, result.summary, lines, result.output, result.advice, result.report
    )


def reach_sentence(reach: Reach) -> str:
    if not reach.steps:
        return "a reward reaches only its own step"
    far = "" if reach.steps == reach.episode_steps - 1 else f" {count(reach.steps, 'step')}"
    factor = f" by a factor of {reach.factor:.3g} a step" if reach.factor else ""
    return f"a reward reaches back{far}{factor}"


def audit_json(result: AuditResult) -> dict[str, Any]:
    data = {"format": RESULT_FORMAT, "passed": result.passed, **asdict(result)}
    if reach := result.reach:
        data["reach"] = {"steps": reach.steps, "factor": reach.factor, **asdict(reach)}
    return data
