"""`rlharness.audit`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlharness_core.checking.audit.auditing import run_audit
from rlharness_core.checking.audit.result import AuditResult
from rlharness_core.checking.model.options import build_request
from rlharness_core.checking.model.request import AUDIT_OPTIONS
from rlharness_core.experiments.values import suggestion
from rlharness_core.records.errors import UsageError
from rlharness_core.records.progress import note
from rlharness_core.sources.project import state_dir
from rlharness_reports.audit_report import audit_page
from rlharness_reports.writing import dated_name, format_of, write_page


def audit(
    experiment: str | Path | None = None,
    *,
    allow: str | Sequence[str] = (),
    report: str | Path | None = None,
    **options: Any,
) -> AuditResult:
    """Intervene in one unedited trainer, and test what any correct one must satisfy.

    Give an `experiment` or a `command`. `allow` names the properties to leave untested, and
    `report` a path for a copy of the report. A trainer that fails gives the verdict `error`; only
    bad options raise, as `UsageError`.
    """
    known = ("folder", "command", *AUDIT_OPTIONS)
    for key in (key for key in options if key not in known):
        raise UsageError(f"an audit has no option {key!r}; {suggestion(key, known)}")
    if report is not None:
        format_of(Path(report))
    request = build_request(experiment, options)
    result = run_audit(request, [allow] if isinstance(allow, str) else allow)
    name = dated_name(f"audit {result.name}")
    try:
        page = audit_page(result)
        if report is not None:
            write_page(page, Path(report))
        (kept,) = write_page(page, state_dir(request.folder) / "reports" / name)
    except (OSError, UsageError) as error:  # A full disk costs the report, never the verdict.
        note(f"this audit's report was not written: {error}")
        return result
    return replace(result, report=kept)
