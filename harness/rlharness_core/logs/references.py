"""Reference scores: for each task, the score that counts as 0 and the one that counts as 1."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlharness_core.logs.files import read_text
from rlharness_core.logs.log import ReadOptions
from rlharness_core.logs.numbers import NumberReader, is_number
from rlharness_core.logs.tables import DELIMITERS, split_rows
from rlharness_core.records import metric_names as names
from rlharness_core.records.errors import UsageError

_LOW = ("low", "min", "random", "worst", "min_score", "random_score", "ref_min_score")
_HIGH = (
    *("high", "max", "human", "expert", "best", "reference"),
    *("max_score", "human_score", "expert_score", "ref_max_score"),
)
_FORM = "write a row for each task under the header `task,low,high`"

References = dict[str, tuple[float, float]]


def read_references(given: str | Path | Mapping[str, Any]) -> References:
    """From a table or JSON file, a mapping of tasks to pairs, or `LOW:HIGH` for every task."""
    if isinstance(given, Mapping):
        return {str(task): _pair(pair, f"the reference of {task}") for task, pair in given.items()}
    path = Path(given).expanduser()
    if not path.is_file():
        if ends := re.fullmatch(r"([^:/]+):([^:/]+)", str(given)):
            return {"*": _pair(ends.groups(), f"--reference {given}")}
        raise UsageError(f"there is no file {given}; give one of reference scores, or LOW:HIGH")
    if path.suffix.lower() != ".json":
        return _read_table(path)
    try:
        return read_references(dict(json.loads(read_text(path))))
    except (ValueError, TypeError) as error:
        raise UsageError(f'{path}: {error}; write {{"TASK": [LOW, HIGH], ...}}') from None


def _pair(given: Any, where: str) -> tuple[float, float]:
    if isinstance(given, Mapping):
        given = [given.get(names.find(role, given)) for role in (_LOW, _HIGH)]
    try:
        low, high = map(float, given)
    except (TypeError, ValueError):
        low = high = math.nan
    if not math.isfinite(high - low) or low == high:
        raise UsageError(f"{where} is not two different numbers; give the scores for 0 and for 1")
    return low, high


def _is_header(row: list[str]) -> bool:
    return bool(names.find(_HIGH, row)) and len(row) > 1 and any(map(str.strip, row[1:]))


def _read_table(path: Path) -> References:
    lines = read_text(path).split("\n")
    for delimiter in DELIMITERS:
        rows = split_rows(path, lines, delimiter)
        starts = [index for index, (_, row) in enumerate(rows) if _is_header(row)]
        if starts:
            break
    else:
        raise UsageError(f"{path}: no column is named `high`, `max` or `human`; {_FORM}")
    (_, header), *rows = rows[starts[0] :]
    low, high = (names.find(role, header) for role in (_LOW, _HIGH))
    task = names.find((*names.TASKS, *names.ENVS), header)
    task = task or next((name for name in header if name not in (low, high)), None)
    if task is None:
        raise UsageError(f"{path}: no column names the tasks; {_FORM}")
    if low is None and any(is_number(cell) for _, row in rows[:1] for cell in row[2:]):
        raise UsageError(f"{path}: no column is named `low`, `min` or `random`; {_FORM}")
    cells = {
        name: [row[index] if index < len(row) else "" for _, row in rows]
        for index, name in enumerate(header)
    }
    numbers = NumberReader(
        path, list(cells.values()), [n for n, _ in rows], delimiter, ReadOptions()
    )
    lows, highs = (
        dict(zip(*numbers.read(name, cells[name], required=True), strict=True)) if name else None
        for name in (low, high)
    )
    references: References = {}
    for row, (line, _) in enumerate(rows):
        ends = (0.0 if lows is None else lows.get(row), (highs or {}).get(row))
        pair = _pair(ends, f"{path}, line {line}")
        if references.setdefault(cells[task][row].strip(), pair) != pair:
            raise UsageError(f"{path}, line {line}: the task is listed twice; remove one")
    return references
