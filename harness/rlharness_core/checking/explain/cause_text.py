"""Causes in words: for the terminal, for reports, and as annotations of GitHub Actions."""

from collections.abc import Iterator

from rlharness_core.changes.edits import Cause
from rlharness_core.checking.model.result import CheckResult
from rlharness_core.records.text import first_lines, listed, one_line, printable

_MOST_DIFF_LINES = 8
_REST = {
    "identical": "is the same bit for bit",
    "rounding": "is the same but for rounding",
    "changed": "still makes a difference",
    "inconclusive": "cannot be judged",
    "error": "fails to run",
}


def confirmation(result: CheckResult) -> str:
    if result.cause_is_only_edit:
        return "the only edit"
    confirmed = sum(cause.confirmed for cause in result.causes)
    return f"confirmed by undoing {'it' if confirmed == 1 else 'them'}"


def rest_sentence(result: CheckResult) -> str:
    """What a check says once the confirmed causes are undone, if that was tried."""
    if result.verdict_without_causes is None:
        return ""
    first, *others = (cause for cause in result.causes if cause.confirmed)
    what = "those" if others else "that line" if len(first.lines) == 1 else "that"
    rest = _REST[result.verdict_without_causes]
    return f"with {what} undone, the rest of the change {rest} in that run"


def cause_lines(result: CheckResult) -> Iterator[str]:
    confirmed = [cause for cause in result.causes if cause.confirmed]
    for number, cause in enumerate(confirmed, 1):
        label = f"cause {number} of {len(confirmed)}" if len(confirmed) > 1 else "cause"
        yield f"{label} ({confirmation(result)}): {cause.place}"
        yield from _diff(cause)
    if rest := rest_sentence(result):
        yield rest
    if suspects := [cause for cause in result.causes if not cause.confirmed]:
        places = listed(cause.place for cause in suspects)
        yield f"possible causes (unconfirmed), likeliest first: {places}"
        yield from () if confirmed else _diff(suspects[0])
    if result.cause_search_limit:
        yield result.cause_search_limit


def _diff(cause: Cause) -> list[str]:
    return [f"  {line}" for line in first_lines(cause.text.splitlines(), _MOST_DIFF_LINES)]


def annotations(result: CheckResult) -> Iterator[str]:
    """Workflow commands: an error on each confirmed cause, or else a warning on the likeliest."""
    for cause in [cause for cause in result.causes if cause.confirmed] or result.causes[:1]:
        status = confirmation(result) if cause.confirmed else "unconfirmed"
        properties: dict[str, object] = {"file": cause.file} if cause.file else {}
        if cause.lines:
            properties |= {"line": cause.lines[0], "endLine": cause.lines[-1]}
        properties["title"] = f"rlharness {result.name}: cause of a change ({status})"
        escaped = (
            f"{key}={_escaped(one_line(str(value))).replace(':', '%3A').replace(',', '%2C')}"
            for key, value in properties.items()
        )
        detail = result.first_divergence.detail if result.first_divergence else ""
        message = "\n".join(filter(None, (result.summary, detail, cause.place, cause.text)))
        level = "error" if cause.confirmed else "warning"
        yield f"::{level} {','.join(escaped)}::{_escaped(printable(message))}"


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\n", "%0A")
