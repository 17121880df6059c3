"""`rlharness.report`."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from rlharness._api.compare import compare
from rlharness._api.load_runs import load_groups
from rlharness._api.selecting import Names, Seeds, selection_of, selection_options
from rlharness_core.logs.references import read_references
from rlharness_core.records.errors import UsageError
from rlharness_core.records.progress import note
from rlharness_core.records.selection import Selection
from rlharness_core.records.text import command_line
from rlharness_core.records.verdicts import Verdict
from rlharness_core.sources.project import state_dir
from rlharness_core.stats.finals import parse_final
from rlharness_core.stats.text import found_lines
from rlharness_core.stats.variants import split_variants
from rlharness_core.tracking.store import Store, open_store, store_exists
from rlharness_reports.figure_options import figure_flags, parse_figure_options, using
from rlharness_reports.labels import group_labels, short_names
from rlharness_reports.page import plain
from rlharness_reports.writing import copy_stored, file_stem, format_of, write_page, write_paper


@dataclass(frozen=True)
class ReportResult:
    """A report that was written."""

    report: Path
    files: tuple[Path, ...]
    """The report, then the images of a Markdown one, then the files for a paper."""
    summary: str
    verdict: Verdict | None = None
    """Where groups were compared."""


def report(
    *sources: str | Path,
    out: str | Path | None = None,
    metric: str | None = None,
    margin: str | float | None = None,
    lower_is_better: bool | None = None,
    paper: str | Path | None = None,
    test: str | None = None,
    final: str | int | None = None,
    base_variant: str | None = None,
    reference: str | Path | Mapping[str, Any] | None = None,
    env: Names = None,
    variant: Names = None,
    seeds: Seeds = None,
    where: Mapping[str, Any] | None = None,
    layout: str | None = None,
    smooth: str | int | None = None,
    band: str | None = None,
    labels: Mapping[str, str] | None = None,
    figure_size: str | float | tuple[float, float] | None = None,
) -> ReportResult:
    """Describe one group of runs, compare several, or give back a check's or a study's report.

    Args:
        sources: Stored names, run ids, or paths to logs. Of several, the first is the base.
        out: A file that ends in `.html`, `.md` or `.csv`, which picks the format. By default
            an HTML file in `.rlharness/reports/`.
        metric: What is judged and drawn first. By default the return of the training episodes.
        paper: A folder for the main figures as PDF and SVG, and the tables as LaTeX and CSV.
        margin, lower_is_better, test, final, base_variant, reference: As for `compare`.
        env, variant, seeds, where, layout: Which runs count, as for `load_runs`.
        smooth: Draw each run as a moving average over so many points, or over `"5%"` of the steps.
        band: What is shown around a mean: `"ci"`, the default, for its 95% interval, or `"se"`,
            `"std"`, `"quartiles"`, `"range"` or `"none"`.
        labels: What figures and LaTeX tables call a group, a task, a metric or the axis `"x"`.
        figure_size: The width of the figures for a paper in inches, or their width and height.
    """
    if not sources:
        raise UsageError("there is nothing to report on; name a group, a run id or a path to logs")
    path = None if out is None else Path(out).expanduser().absolute()
    folder = None if paper is None else Path(paper).expanduser().absolute()
    _refuse_among_logs(path if path and format_of(path) == "csv" else None, sources)
    _refuse_among_logs(folder, sources)
    selection = selection_of(env, variant, seeds, where)
    drawing = parse_figure_options(smooth, band, labels, figure_size)
    judging: dict[str, Any] = {"margin": margin, "test": test, "base_variant": base_variant}
    options = {
        "metric": metric,
        **judging,
        "final": final,
        "lower_is_better": lower_is_better,
        "higher_is_better": lower_is_better is False,
        "reference": "FILE" if isinstance(reference, Mapping) else reference,
        "layout": layout,
        **selection_options(selection),
        **figure_flags(smooth, band, labels, figure_size),
    }
    command = command_line("report", sources, options)
    if len(sources) > 1 or base_variant is not None:
        from rlharness_reports.comparison_report import comparison_page

        found = compare(
            *sources,
            metric=metric,
            lower_is_better=lower_is_better,
            final=final,
            reference=reference,
            env=selection.envs,
            variant=selection.variants,
            seeds=selection.seeds or None,
            where=where,
            layout=layout,
            **judging,
        )
        verdict: Verdict | None = found.verdict
        groups = found.groups
        make_page = partial(
            comparison_page, found.comparisons, tasks=found.tasks, across=found.across_tasks
        )
    else:
        if margin is not None or test is not None:
            raise UsageError("a margin or a test needs two groups; name the base first")
        final_points = parse_final(final)
        references = None if reference is None else read_references(reference)
        try:
            (group,) = load_groups(sources, selection, layout)
        except UsageError:
            if isinstance(sources[0], Path) or not store_exists() or selection != Selection():
                raise
            given = [name for name, value in {**options, "paper": paper}.items() if value]
            if stored := _stored_report(open_store(), sources[0], path, given):
                return stored
            raise
        from rlharness_reports.group_report import group_page

        verdict, groups = None, split_variants([group])
        note("\n".join(found_lines(groups)))
        make_page = partial(
            group_page,
            group,
            metric=metric,
            lower_is_better=lower_is_better,
            references=references,
            final_points=final_points,
        )
    given_labels = group_labels(drawing.labels, groups)
    with using(replace(drawing, labels=short_names(groups) | given_labels)):
        page = make_page(command=command)
    files = write_page(page, path or _default_path(sources, command))
    files += write_paper(page, folder, given_labels) if folder else ()
    return ReportResult(files[0], files, plain(page.verdict.sentence), verdict)


def _stored_report(
    store: Store, name: str, path: Path | None, options: Sequence[str]
) -> ReportResult | None:
    record = store.find_record(name)
    if record is None:
        return None
    if options:
        flag = f"--{options[0].replace('_', '-')}"
        other_way = ", or give it to `rlharness study`" * (
            record.kind == "study" and flag == "--paper"
        )
        raise UsageError(
            f"a {record.kind}'s report is given back as it is; leave out {flag}{other_way}"
        )
    path = path or _default_path([record.kind, record.group], record.run_id)
    files = copy_stored(store.read_files(record), path)
    when = f"{record.started:%Y-%m-%d %H:%M} UTC"
    return ReportResult(files[0], files, f"The report of the {record.kind} {record.group}, {when}.")


def _refuse_among_logs(path: Path | None, sources: Sequence[str | Path]) -> None:
    """A CSV file among the logs would replace one, or be taken for one later."""
    for source in sources:
        logs = os.path.realpath(os.path.expanduser(source))  # noqa: PTH111 - takes any name
        if path and os.path.exists(logs) and path.resolve().is_relative_to(logs):  # noqa: PTH110
            raise UsageError(f"{path} would lie among the logs of {source}; write it elsewhere")


def _default_path(names: Sequence[str | Path], identity: str) -> Path:
    """A path that depends on the request, so that only the same request replaces the report."""
    digest = hashlib.sha256(os.fsencode(identity)).hexdigest()[:6]
    stem = file_stem(" ".join(Path(name).name for name in names))
    return state_dir() / "reports" / f"{stem}-{digest}.html"
