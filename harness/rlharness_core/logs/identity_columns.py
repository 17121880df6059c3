"""The columns of a table that say whose each row is: its task, variant, run and seed."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from rlharness_core.logs.numbers import is_number
from rlharness_core.records import metric_names as names

Rows = NDArray[np.int64]
Cells = Mapping[str, Sequence[str]]

_SUMMARY = re.compile(
    r"(.+ )?(sub)?total|totals|sum|mean|average|avg|median|overall|std|stdev|sd|min|max", re.I
)
_INDEXES = ("env", "env_id", "env_index", "worker", "rank", "pid", "eval_episode", "index")


def distinct(column: Sequence[str]) -> list[str]:
    return sorted({cell.strip() for cell in set(column)} - {""})


def identity_columns(cells: Cells) -> dict[str, str]:
    """The column of each role that the table has."""
    roles = {
        "variant": names.VARIANTS,
        "domain": names.DOMAINS,
        "env": names.ENVS,
        "task": names.TASKS,
        "run": names.RUNS,
        "seed": names.SEEDS,
    }
    found = {role: column for role in roles if (column := names.find(roles[role], cells))}
    for role in found.keys() & {"variant", "domain", "env", "task"}:
        values = distinct(cells[found[role]])
        # A number under `env` is the index of a parallel environment, and under `agent` a name.
        is_name = role in ("variant", "task") and found[role] != "group"
        if all(map(is_number, values)) and not (is_name and all(map(str.isdecimal, values))):
            del found[role]
        elif found[role] == "model" and len(values) > len(cells["model"]) / 2:
            del found[role]  # It names a checkpoint for each row.
    return found


def in_one_spelling(column: Sequence[str]) -> Sequence[str]:
    """Names that differ only in case, Unicode form or a full stop get their commonest spelling."""
    usual: dict[str, str] = {}
    spelled = {
        cell: usual.setdefault(unicodedata.normalize("NFKC", cell).casefold().strip(" ."), cell)
        for cell, _ in Counter(column).most_common()
    }
    return column if len(usual) == len(spelled) else [spelled[cell] for cell in column]


def summary_rows(cells: Cells) -> list[int]:
    """The rows that a spreadsheet's user added, with `Total` or `Mean` in one of these columns."""
    rows: set[int] = set()
    for name, column in cells.items():
        if labels := _summary_labels(name, Counter(column)):
            rows |= {row for row, cell in enumerate(column) if cell in labels}
    return sorted(rows)


def _summary_labels(name: str, times: Counter[str]) -> set[str]:
    """Variants may well be called `mean` and `max`, but then they have as many rows as the rest."""
    words = {cell for cell in times if _SUMMARY.fullmatch(cell.strip(" :.\t"))}
    if not words:
        return words
    others = {cell: n for cell, n in times.items() if cell.strip() and cell not in words}
    if name in names.RUNS or all(map(is_number, others)):
        return words
    return {word for word in words if times[word] < min(others.values()) or "total" in word.lower()}


def rows_by_run(count: int, columns: list[Sequence[str]]) -> list[tuple[tuple[str, ...], Rows]]:
    """The rows of each combination of values. An empty cell means the same as the one above it."""
    if not columns:
        return [((), np.arange(count))]
    runs: dict[tuple[str, ...], list[int]] = {}
    current, written = ("",) * len(columns), None
    for row, cells in enumerate(zip(*columns, strict=True)):
        if cells != written:
            written = cells
            current = tuple(c.strip() or above for c, above in zip(cells, current, strict=True))
        runs.setdefault(current, []).append(row)
    return [(identity, np.array(rows, np.int64)) for identity, rows in runs.items()]


def setting_column(cells: Cells, identity: Mapping[str, str], steps: Rows) -> str | None:
    """A column of unknown name, such as `lr`, under each value of which the steps start over."""
    known = [cells[column] for column in identity.values()]

    def repeat(runs: list[tuple[tuple[str, ...], Rows]]) -> bool:
        logged = (steps[rows][steps[rows] >= 0] for _, rows in runs)
        return any(np.unique(own).size < own.size for own in logged)

    runs = rows_by_run(len(steps), known)
    if not repeat(runs):
        return None
    reserved = (*_INDEXES, *names.OTHER_COUNTERS, *names.CLOCKS, *names.PHASES, *names.METRIC_NAMES)
    for name, column in cells.items():
        if name in identity.values() or names.find(reserved, [name]) or names.is_return(name):
            continue
        if 1 < len(set(column)) <= len(column) / 2 and all(column):
            finer = rows_by_run(len(steps), [*known, column])
            starts = {(values[:-1], int(steps[rows].min())) for values, rows in finer}
            if len(starts) == len(runs) and not repeat(finer):
                return name
    return None
