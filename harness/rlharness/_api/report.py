"""`rlharness.report`."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rlharness._api.compare import compare
from rlharness_core.logs.groups import load_group
from rlharness_core.records.errors import UsageError
from rlharness_core.records.text import command_line
from rlharness_core.records.verdicts import Verdict
from rlharness_core.sources.project import state_dir
from rlharness_core.tracking.store import Store, open_store, store_exists
from rlharness_reports.page import plain
from rlharness_reports.writing import copy_stored, file_stem, format_of, write_page


@dataclass(frozen=True)
class ReportResult:
    """A report that was written."""

    report: Path
    files: tuple[Path, ...]
    """The report, then the images of a Markdown one."""
    summary: str
    verdict: Verdict | None = None
    """Where groups were compared."""


def report(
    *sources: str | Path,
    out: str | Path | None = None,
    metric: str | None = None,
    margin: str | float | None = None,
    lower_is_better: bool | None = None,
) -> ReportResult:
    """Describe one group of runs, compare several, or give back a check's or a study's report.

    Args:
        sources: Stored names, run ids, or paths to logs. Of several, the first is the base.
        out: A file that ends in `.html`, `.md` or `.csv`, which picks the format. By default
            an HTML file in `.rlharness/reports/`.
        metric: What is judged and drawn first. By default the return of the training episodes.
        margin: As for `compare`.
        lower_is_better: As for `compare`.
    """
    if not sources:
        raise UsageError("there is nothing to report on; name a group, a run id or a path to logs")
    path = None if out is None else _checked(Path(out).expanduser(), sources)
    direction = {"lower_is_better": lower_is_better, "higher_is_better": lower_is_better is False}
    command = command_line("report", sources, {"metric": metric, "margin": margin, **direction})
    if len(sources) > 1:
        from rlharness_reports.comparison_report import comparison_page

        found = compare(*sources, metric=metric, margin=margin, lower_is_better=lower_is_better)
        page, verdict = comparison_page(found.comparisons, command=command), found.verdict
    else:
        if margin is not None or lower_is_better is not None:
            raise UsageError("a margin or a direction needs two groups; name the base first")
        try:
            group = load_group(sources[0], open_store)
        except UsageError:
            if isinstance(sources[0], Path) or not store_exists():
                raise
            if stored := _stored_report(open_store(), sources[0], path, metric):
                return stored
            raise
        from rlharness_reports.group_report import group_page

        page, verdict = group_page(group, metric=metric, command=command), None
    files = write_page(page, path or _default_path(sources, command))
    return ReportResult(files[0], files, plain(page.verdict.sentence), verdict)


def _stored_report(
    store: Store, name: str, path: Path | None, metric: str | None
) -> ReportResult | None:
    record = store.find_record(name)
    if record is None:
        return None
    if metric is not None:
        raise UsageError(f"a {record.kind}'s report is given back as it is; leave out --metric")
    path = path or _default_path([record.kind, record.group], record.run_id)
    files = copy_stored(store.read_files(record), path)
    when = f"{record.started:%Y-%m-%d %H:%M} UTC"
    return ReportResult(files[0], files, f"The report of the {record.kind} {record.group}, {when}.")


def _checked(path: Path, sources: Sequence[str | Path]) -> Path:
    """The path, unless a report there would replace a log or be taken for one later."""
    if format_of(path) == "csv":
        for source in sources:
            logs = os.path.realpath(os.path.expanduser(source))  # noqa: PTH111 - takes any name
            if os.path.exists(logs) and path.resolve().is_relative_to(logs):  # noqa: PTH110
                raise UsageError(f"{path} would lie among the logs of {source}; write it elsewhere")
    return path.absolute()


def _default_path(names: Sequence[str | Path], identity: str) -> Path:
    """The same request replaces its own report, and no other."""
    digest = hashlib.sha256(os.fsencode(identity)).hexdigest()[:6]
    stem = file_stem(" ".join(Path(name).name for name in names))
    return state_dir() / "reports" / f"{stem}-{digest}.html"
