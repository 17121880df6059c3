"""What a table's columns mean: which is the step, which tell runs apart, which are metrics."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rlharness_core.logs.configs import task_name
from rlharness_core.logs.curves import is_unordered
from rlharness_core.logs.identity_columns import (
    Rows,
    distinct,
    identity_columns,
    in_one_spelling,
    rows_by_run,
    setting_column,
    summary_rows,
)
from rlharness_core.logs.log import Kind, Log, NoStepsError, NotALogError, Points, ReadOptions
from rlharness_core.logs.numbers import NumberReader, is_number
from rlharness_core.logs.tables import Table
from rlharness_core.records import metric_names as names
from rlharness_core.records.errors import UsageError
from rlharness_core.records.text import listed

LARGEST_STEP = 2**53


@dataclass(frozen=True)
class _Axis:
    column: str
    are_env_steps: bool = True
    are_lengths: bool = False


def logs_of_table(table: Table, kind: Kind, reading: ReadOptions) -> list[Log]:
    """One log for each run in the table."""
    table = _without_summaries(table, reading)
    if not table.lines:
        return [Log(table.path, kind, {})]
    cells = _cells_by_name(table)
    numbers = NumberReader(table.path, table.columns, table.lines, table.delimiter, reading)
    identity = identity_columns(cells)
    if reading.is_one_run:
        identity = {role: identity[role] for role in ("env", "run", "seed") if role in identity}
    for role in identity.keys() & {"variant", "domain", "env", "task"}:
        cells[identity[role]] = in_one_spelling(cells[identity[role]])
    axis = _choose_axis(table, cells, identity, reading)
    counts = np.zeros(len(table.lines), np.int64)
    if axis.column != names.FINAL_SCORES:
        counts = _counts(table, numbers, axis.column, cells[axis.column])
    may_hide_runs = not axis.are_lengths and not reading.is_one_run
    if may_hide_runs and (setting := setting_column(cells, identity, counts)):
        reading.note(table.path, f"each value of {setting!r} is read as a variant")
        identity["setting"] = setting
    ignored = {*identity.values(), names.find(names.ENV_STEPS, cells)}
    ignored |= {names.find([name], cells) for name in ("_step", *names.CLOCKS)}
    ignored = ignored - {axis.column} if axis.are_lengths else ignored | {axis.column}
    returns = _return_column(cells)
    metrics = {
        name: numbers.read(name, column, required=name == returns)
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

    runs = rows_by_run(len(table.lines), [cells[column] for column in identity.values()])
    if axis.column == names.FINAL_SCORES and len(runs) < len(table.lines):
        raise NoStepsError(
            f"{table.path}: a run has several rows, and no column holds their steps; name it"
            " `env_steps` or import with --step-column"
        )
    # A variant or task that all rows share is no part of a run's name.
    in_name = [
        role
        for role, column in identity.items()
        if role in ("env", "run", "seed") or len(distinct(cells[column])) > 1
    ]
    config = {} if axis.are_env_steps else {names.STEP_AXIS: axis.column}
    logs = []
    for values, rows in runs:
        points = _points(table, cells, axis, counts, rows[counts[rows] >= 0], metrics, reading)
        own = dict(zip(identity, values, strict=True))
        logs.append(_named(Log(table.path, kind, points, config=config), own, identity, in_name))
    if axis.column == names.FINAL_SCORES:
        return logs  # A seed without a score is refused later, and does not go missing.
    return [log for log in logs if log.metrics] or logs[:1]


def _named(log: Log, own: dict[str, str], columns: dict[str, str], in_name: list[str]) -> Log:
    """The log with what its identity columns say: `own` has this run's cell for each role."""
    config = dict(log.config)
    if "setting" in own:
        config[columns["setting"]] = own["setting"]
        own["setting"] = f"{columns['setting']}={own['setting']}"
    seed = re.fullmatch(r"(?:seed|s)?[ _]?(\d{1,18})([.,]0*)?", own.get("seed", ""), re.I)
    words = [f"seed {own[role]}" if role == "seed" else own[role] for role in in_name if own[role]]
    return replace(
        log,
        part=" ".join(words),
        env=task_name([own.get(role) for role in ("domain", "env", "task")]),
        seed=int(seed[1]) if seed else None,
        config=config,
        variant=" ".join(filter(None, (own.get("variant"), own.get("setting")))) or None,
        run_name=own.get("run", ""),
    )


def _without_summaries(table: Table, reading: ReadOptions) -> Table:
    """Leave out rows with a label such as `Total` first, or where the step or the seed belongs."""
    cells = _cells_by_name(table)
    labels = [*identity_columns(cells).values(), names.find(names.ENV_STEPS, cells)]
    columns = {label: cells[label] for label in labels if label}
    if table.columns and not names.find((*names.METRIC_NAMES, *names.PHASES), table.header[:1]):
        columns.setdefault(table.header[0].lower(), table.columns[0])
    left_out = summary_rows(columns)
    if not left_out:
        return table
    lines = listed(dict.fromkeys(str(table.lines[row]) for row in left_out), 3)
    reading.note(table.path, f"rows of totals or means are left out, at line {lines}")
    kept = np.delete(np.arange(len(table.lines)), left_out).tolist()
    return replace(
        table,
        columns=[[column[row] for row in kept] for column in table.columns],
        lines=[table.lines[row] for row in kept],
        restarts=tuple(np.searchsorted(kept, table.restarts).tolist()),
    )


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
    """Whether each row is one episode. Only then do the lengths add up to environment steps."""
    counter = names.find(names.OTHER_COUNTERS, cells) or "episode"
    return _return_column(cells) is not None and names.key(counter).startswith("episode")


def _choose_axis(
    table: Table, cells: dict[str, Sequence[str]], identity: dict[str, str], reading: ReadOptions
) -> _Axis:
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
    elif identity.keys() & {"seed", "run"} and any(map(names.is_return, filled)):
        return _Axis(names.FINAL_SCORES, are_env_steps=False)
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


def _name_metrics(
    table: Table,
    cells: dict[str, Sequence[str]],
    metrics: dict[str, tuple[Rows, NDArray[np.float64]]],
) -> dict[str, tuple[Rows, NDArray[np.float64]]]:
    """Take a metric's name from where it stands, if not in the header: a column or the file."""
    name_column = names.find(names.METRIC_NAMES, cells) if "value" in metrics else None
    phase_column = names.find(names.PHASES, cells)
    if phase_column and not 1 < len(distinct(cells[phase_column])) < 5:
        phase_column = None
    # TensorBoard's download button writes run-NAME-tag-TAG.csv.
    if "value" in metrics and not name_column and "-tag-" in table.path.stem:
        metrics[table.path.stem.rpartition("-tag-")[2].lower()] = metrics.pop("value")
    parts = [
        np.array([cell.strip().lower() for cell in cells[column]])
        for column in (phase_column, name_column)
        if column and not all(map(is_number, distinct(cells[column])))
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
    reading: ReadOptions,
) -> dict[str, Points]:
    """Each metric's points in one run's rows."""
    env_steps = counts[run_rows]
    per_episode = names.key(axis.column) in ("steps", "timesteps", "frames") and "episode" in cells
    if axis.are_lengths or (per_episode and is_unordered(env_steps)):
        reading.note(table.path, f"{axis.column!r} is summed, as the length of each episode")
        env_steps = np.cumsum(env_steps)
    sessions = np.searchsorted(table.restarts, run_rows, side="right")
    sessions += np.cumsum(np.diff(env_steps, prepend=0) < 0)
    points = {}
    for name, (rows, values) in metrics.items():
        found = np.searchsorted(rows, run_rows).clip(max=len(rows) - 1)
        at = np.flatnonzero(rows[found] == run_rows) if len(rows) else rows
        if len(at):
            points[name] = Points(env_steps[at], values[found[at]], sessions[at].astype(np.int64))
    return points
