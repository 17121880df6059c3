"""What a table's columns mean: which is the step, which tell runs apart, which are metrics."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rlharness_core.logs.curves import is_unordered
from rlharness_core.logs.log import Kind, Log, NoStepsError, NotALogError, Points, Reading
from rlharness_core.logs.numbers import NumberReader, is_number
from rlharness_core.logs.tables import Table
from rlharness_core.records import metric_names as names
from rlharness_core.records.errors import UsageError
from rlharness_core.records.text import listed

Rows = NDArray[np.int64]
LARGEST_STEP = 2**53


@dataclass(frozen=True)
class _Axis:
    column: str
    are_env_steps: bool = True
    are_lengths: bool = False


def logs_of_table(table: Table, kind: Kind, reading: Reading) -> list[Log]:
    """One log for each run in the table."""
    if not table.lines:
        return [Log(table.path, kind, {})]
    cells = _cells_by_name(table)
    _refuse_mixed_variants(table, cells)
    numbers = NumberReader(table.path, table.columns, table.lines, table.delimiter, reading)
    axis = _choose_axis(table, cells, reading)
    counts = _counts(table, numbers, axis.column, cells[axis.column])
    identity = _identity_columns(cells)
    ignored = {*identity.values(), names.find(names.ENV_STEPS, cells)}
    ignored |= {names.find([name], cells) for name in ("_step", *names.CLOCKS)}
    ignored = ignored - {axis.column} if axis.are_lengths else ignored | {axis.column}
    metrics = {
        name: numbers.read(name, column, required=name == _return_column(cells))
        for name, column in cells.items()
        if name not in ignored
    }
    metrics = _name_metrics(table, cells, metrics)
    if not any(len(rows) for rows, _ in metrics.values()):
        raise NotALogError(f"{table.path}: no column beside {axis.column!r} holds numbers")
    stepless = {int(row) for rows, _ in metrics.values() for row in rows[counts[rows] < 0]}
    if stepless:
        first = table.lines[min(stepless)]
        message = f"rows without {axis.column!r} are left out: {len(stepless)}, from line {first}"
        reading.note(table.path, message)

    logs = []
    for values, rows in _rows_by_run(len(table.lines), [cells[c] for c in identity.values()]):
        known = dict(zip(identity, values, strict=True))
        points = _points(table, cells, axis, counts, rows[counts[rows] >= 0], metrics, reading)
        seed = re.fullmatch(r"(\d{1,18})(\.0*)?", known.get("seed", ""))
        logs.append(
            Log(
                table.path,
                kind,
                points,
                part=" ".join(f"seed {v}" if k == "seed" else v for k, v in known.items() if v),
                env=known.get("env") or None,
                seed=int(seed[1]) if seed else None,
                config={} if axis.are_env_steps else {names.STEP_AXIS: axis.column},
            )
        )
    return [log for log in logs if log.metrics] or logs[:1]


def _cells_by_name(table: Table) -> dict[str, Sequence[str]]:
    cells: dict[str, Sequence[str]] = {}
    for name, column in zip(table.header, table.columns, strict=True):
        name = " ".join(name.lower().split())
        if name and not name.startswith("unnamed:") and cells.setdefault(name, column) != column:
            raise UsageError(f"{table.path}: two different columns are named {name!r}; rename one")
    return cells


def _return_column(cells: dict[str, Sequence[str]]) -> str | None:
    return names.find(names.RETURNS["episode_return"], cells)


def _has_a_row_per_episode(cells: dict[str, Sequence[str]]) -> bool:
    """Beside a count of anything else, a length is a mean or a sample, and does not add up."""
    counter = names.find(names.OTHER_COUNTERS, cells) or "episode"
    return _return_column(cells) is not None and names.key(counter).startswith("episode")


def _distinct(column: Sequence[str]) -> list[str]:
    return sorted({cell.strip() for cell in set(column)} - {""})


def _refuse_mixed_variants(table: Table, cells: dict[str, Sequence[str]]) -> None:
    column = names.find(names.VARIANTS, cells)
    variants = _distinct(cells[column]) if column else []
    if len(variants) > 1 and not all(map(is_number, variants)):
        raise UsageError(
            f"{table.path}: {column!r} holds both {variants[0]!r} and {variants[1]!r}, which are"
            " not seeds of one group; save a file for each"
        )


def _choose_axis(table: Table, cells: dict[str, Sequence[str]], reading: Reading) -> _Axis:
    filled = [name for name, column in cells.items() if any(column)]
    found = listed(map(repr, filled), 12)
    if reading.step_column is not None:
        if column := names.find([reading.step_column], filled):
            return _Axis(column)
        problem = f"no column {reading.step_column!r} among {found}; correct --step-column"
    elif column := names.find(names.ENV_STEPS, filled):
        return _Axis(column)
    elif _has_a_row_per_episode(cells) and (column := names.find(names.EPISODE_LENGTHS, filled)):
        return _Axis(column, are_lengths=True)
    elif column := names.find(names.OTHER_COUNTERS, filled):
        reading.note(
            table.path,
            "no column holds environment steps, so the axis is "
            + ("Weights & Biases' own Step" if column == "_step" else repr(column))
            + "; compare it only with runs on that axis",
        )
        return _Axis(column, are_env_steps=False)
    else:
        problem = f"no step column among {found}; name it `env_steps` or import with --step-column"
    kind = NoStepsError if any(map(names.is_return, filled)) else NotALogError
    raise kind(f"{table.path}: {problem}")


def _counts(table: Table, numbers: NumberReader, name: str, column: Sequence[str]) -> Rows:
    """The column's whole number in each row, and -1 where it has none."""
    rows, values = numbers.read(name, column, required=True, whole=True)
    rows, values = rows[~np.isnan(values)], values[~np.isnan(values)]
    wrong = (values < 0) | (values > LARGEST_STEP) | ~np.isclose(values, values.round(), rtol=1e-12)
    if wrong.any():
        row = rows[wrong][0]
        raise UsageError(
            f"{table.path}, line {table.lines[row]}: {column[row].strip()!r} under {name!r} is not"
            " a count of steps; write whole numbers from 0, not thousands or millions"
        )
    counts = np.full(len(column), -1, np.int64)
    counts[rows] = values.round()
    return counts


def _identity_columns(cells: dict[str, Sequence[str]]) -> dict[str, str]:
    """The columns that tell runs apart. A numeric `env` is the index of a parallel environment."""
    roles = {"env": names.ENVS, "run": names.RUNS, "seed": names.SEEDS}
    found = {role: column for role in roles if (column := names.find(roles[role], cells))}
    if "env" in found and all(map(is_number, _distinct(cells[found["env"]]))):
        del found["env"]
    return found


def _rows_by_run(count: int, columns: list[Sequence[str]]) -> list[tuple[tuple[str, ...], Rows]]:
    """An empty cell means the same as the one above it."""
    if not columns:
        return [((), np.arange(count))]
    runs: dict[tuple[str, ...], list[int]] = {}
    current = ("",) * len(columns)
    for row, cells in enumerate(zip(*columns, strict=True)):
        current = tuple(cell.strip() or above for cell, above in zip(cells, current, strict=True))
        runs.setdefault(current, []).append(row)
    return [(identity, np.array(rows, np.int64)) for identity, rows in runs.items()]


def _name_metrics(
    table: Table,
    cells: dict[str, Sequence[str]],
    metrics: dict[str, tuple[Rows, NDArray[np.float64]]],
) -> dict[str, tuple[Rows, NDArray[np.float64]]]:
    """Take a metric's name from where it stands, if not in the header: a column or the file."""
    name_column = names.find(names.METRIC_NAMES, cells) if "value" in metrics else None
    phase_column = names.find(names.PHASES, cells)
    if phase_column and not 1 < len(_distinct(cells[phase_column])) < 5:
        phase_column = None
    # TensorBoard's download button writes run-NAME-tag-TAG.csv.
    if "value" in metrics and not name_column and "-tag-" in table.path.stem:
        metrics[table.path.stem.rpartition("-tag-")[2].lower()] = metrics.pop("value")
    parts = [
        np.array([cell.strip().lower() for cell in cells[column]])
        for column in (phase_column, name_column)
        if column and not all(map(is_number, _distinct(cells[column])))
    ]
    if not parts:
        return metrics
    prefixes = np.array(["/".join(filter(None, words)) for words in zip(*parts, strict=True)])
    named = {}
    for name, (rows, values) in metrics.items():
        suffix = "" if name_column and name == "value" else name
        for prefix in np.unique(prefixes[rows]):
            chosen = prefixes[rows] == prefix
            named["/".join(filter(None, (str(prefix), suffix)))] = rows[chosen], values[chosen]
    return named


def _points(
    table: Table,
    cells: dict[str, Sequence[str]],
    axis: _Axis,
    counts: Rows,
    run_rows: Rows,
    metrics: dict[str, tuple[Rows, NDArray[np.float64]]],
    reading: Reading,
) -> dict[str, Points]:
    """Each metric's points in one run's rows."""
    env_steps = counts[run_rows]
    per_episode = names.key(axis.column) in ("steps", "timesteps", "frames") and "episode" in cells
    if axis.are_lengths or (per_episode and is_unordered(env_steps)):
        reading.note(table.path, f"{axis.column!r} is summed, as the length of each episode")
        env_steps = np.cumsum(env_steps)
    sessions = np.searchsorted(table.restarts, run_rows, side="right")
    sessions += np.cumsum(np.diff(env_steps, prepend=0) < 0)
    position = np.full(len(counts), -1)
    position[run_rows] = np.arange(len(run_rows))
    points = {}
    for name, (rows, values) in metrics.items():
        mine = position[rows] >= 0
        if mine.any():
            at = position[rows[mine]]
            points[name] = Points(env_steps[at], values[mine], sessions[at].astype(np.int64))
    return points
