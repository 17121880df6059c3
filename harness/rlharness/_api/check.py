"""`rlharness.check`."""

import contextlib
import json
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlharness_core.checking.check import run_checks
from rlharness_core.checking.explain.text import check_json
from rlharness_core.checking.model.options import build_request, each_request
from rlharness_core.checking.model.request import CheckRequest
from rlharness_core.checking.model.result import CheckResult, CheckWarning
from rlharness_core.execution.watchdog import scratch_folder
from rlharness_core.records.errors import UsageError
from rlharness_core.records.verdicts import gravity
from rlharness_core.sources.project import state_dir
from rlharness_reports.check_report import check_page
from rlharness_reports.writing import (
    copy_stored,
    dated_name,
    file_stem,
    format_of,
    write_every_format,
)

if TYPE_CHECKING:
    from rlharness_core.tracking.store import Store


def check(
    experiment: str | Path | None = None,
    *,
    report: str | Path | None = None,
    **options: Any,
) -> CheckResult:
    """Say whether the head trains as the base does, and record the answer.

    Give an `experiment` (a file, a preset or a named check) or a `command`. `report` is a path
    for a copy of the report, as `.html`, `.md` or `.csv`. A side that fails gives the verdict
    `error`; only bad options raise, as `UsageError`. With `each`, this is the gravest result, and
    its `checks` has them all.
    """
    request = build_request(experiment, options)
    results = check_together({"": request}, report)
    if not request.each:
        return results[0]
    return replace(max(results, key=lambda r: gravity(r.verdict, r.passed)), checks=results)


def check_together(
    requests: Mapping[str, CheckRequest], report: str | Path | None
) -> tuple[CheckResult, ...]:
    """One result for each request and each of its values. Several add their names to `report`."""
    if report is not None:
        format_of(Path(report))
    expanded = {
        f"{name} {values}".strip(): each
        for name, request in requests.items()
        for values, each in each_request(request).items()
    }
    folder, lock = next(iter(requests.values())).folder, threading.Lock()
    store: list[Store | OSError] = []

    def open_once() -> "Store | None":
        with lock:
            if not store:
                from rlharness_core.tracking.store import open_store

                try:
                    store.append(open_store(folder))
                except OSError as error:
                    store.append(error)
        return None if isinstance(store[0], OSError) else store[0]

    results = run_checks(expanded, open_once, meanwhile=open_once)
    open_once()
    kept = []
    for label, result in zip(expanded, results, strict=True):
        named = replace(result, name=label or result.name)
        path = report
        if report is not None and len(results) > 1:
            path = Path(report).with_stem(f"{Path(report).stem}-{file_stem(named.name)}")
        kept.append(_kept(named, expanded[label].folder, path, store[0]))
    return tuple(kept)


def _kept(
    result: CheckResult, folder: Path, report: str | Path | None, store: "Store | OSError"
) -> CheckResult:
    with contextlib.ExitStack() as stack:
        try:
            scratch = stack.enter_context(scratch_folder())
            files = write_every_format(check_page(result), scratch)
            files["check.json"] = scratch / "check.json"
            files["check.json"].write_text(json.dumps(check_json(result), default=str))
            pages = {name: path for name, path in files.items() if name != "check.json"}
            if report is not None:
                copy_stored(pages, Path(report))
            (kept,) = copy_stored(pages, state_dir(folder) / "reports" / dated_name(result.name))
        except (OSError, UsageError) as error:  # A full disk costs the report, never the verdict.
            warning = CheckWarning("not_recorded", f"this check's report was not written: {error}")
            return replace(result, warnings=(*result.warnings, warning))
        return _recorded(replace(result, report=kept), store, files)


def _recorded(
    result: CheckResult, store: "Store | OSError", files: Mapping[str, Path]
) -> CheckResult:
    """A store that is down costs the record, never the verdict."""
    params = {
        "verdict": result.verdict,
        "passed": result.passed,
        "require": result.require,
        "summary": result.summary,
        "base": result.base.commit,
        "head": result.head.commit or result.head.revision,
        "command": result.command,
    }
    try:
        if isinstance(store, OSError):
            raise store
        tags = {"rlharness.verdict": result.verdict}
        run_id = store.save_record("check", result.name, params=params, tags=tags, files=files)
    except OSError as error:
        warning = CheckWarning("not_recorded", f"this check is not in MLflow: {error}")
        return replace(result, warnings=(*result.warnings, warning))
    return replace(result, run_id=run_id)
