"""The CSV that a Weights & Biases chart exports: columns named `RUN - METRIC` beside an axis."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from rlharness_core.logs.columns import logs_of_table
from rlharness_core.logs.log import Log, NotALogError, ReadOptions
from rlharness_core.logs.tables import Table
from rlharness_core.records.errors import UsageError

_BANDS = ("__MIN", "__MAX")


def refuse_runs_table(table: Table) -> None:
    """Refuse the export of the runs table, whose rows would be taken for one run's history."""
    header = {name.lower() for name in table.header}
    if "name" in header and len(header & {"state", "created", "runtime", "sweep", "tags"}) > 1:
        raise NotALogError(
            f"{table.path}: a Weights & Biases table of runs has only each run's last values;"
            " export a chart's panel data instead"
        )


def is_chart_export(table: Table) -> bool:
    """Whether the table has the bands of an export, or its names after they were deleted."""
    shared = [name for name in table.header if " - " not in name]
    return _has_bands(table) or (len(shared) == 1 < len(table.header))


def _has_bands(table: Table) -> bool:
    return any(name.upper().endswith(_BANDS) for name in table.header)


def _spans_a_range(table: Table, name: str) -> bool:
    """Whether a series' lowest and highest values differ, as those of several runs do."""
    columns = dict(zip(map(str.upper, table.header), table.columns, strict=True))
    low, high = (columns.get(name.upper() + band) for band in _BANDS)
    return low != high


def logs_of_chart_export(table: Table, reading: ReadOptions) -> list[Log]:
    """One log for each run in the chart. Runs that share a name stay apart."""
    shared: dict[str, Sequence[str]] = {}
    runs: dict[str, dict[str, Sequence[str]]] = {}
    seen: Counter[str] = Counter()
    for name, column in zip(table.header, table.columns, strict=True):
        if name.upper().endswith(_BANDS):
            continue
        run, _, metric = name.rpartition(" - ")
        if not run:
            # `Step` counts calls of `wandb.log`, unless the user says otherwise.
            is_counter = name.lower() == "step" and (reading.step_column or "").lower() != "step"
            shared["_step" if is_counter else name] = column
            continue
        seen[name] += 1
        label = run if seen[name] == 1 else f"{run} ({seen[name]})"
        runs.setdefault(label, {})[metric] = column
        if (": " in run or run.lower() == "grouped runs") and _spans_a_range(table, name):
            raise UsageError(
                f"{table.path}: {run!r} is the mean of a group of runs, whose seeds the export does"
                " not hold; turn grouping off in Weights & Biases, and export the chart again"
            )
    if not _has_bands(table):
        reading.note(
            table.path, "columns are read as `RUN - METRIC`, as Weights & Biases names them"
        )
    logs = []
    for label, own in (runs or {"": {}}).items():
        columns = {**shared, **own}
        rows = [
            row
            for row, cells in enumerate(zip(*(own or shared).values(), strict=True))
            if any(cells)
        ]
        single = Table(
            table.path,
            list(columns),
            [[column[row] for row in rows] for column in columns.values()],
            [table.lines[row] for row in rows],
            delimiter=table.delimiter,
        )
        found = logs_of_table(single, "table", reading)
        logs += [replace(log, part=label, run_name=label) for log in found]
    return logs
