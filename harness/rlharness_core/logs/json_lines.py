"""Logs in JSON: lines or an array of records, Dreamer's scores, and `trainer_state.json`."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlharness_core.logs.columns import logs_of_table
from rlharness_core.logs.log import Log, NotALogError, ReadOptions, unpacked
from rlharness_core.logs.tables import Table
from rlharness_core.records import metric_names as names
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import EPISODE_RETURN

MAX_CELLS = 100_000_000

Records = list[tuple[int, dict[str, Any]]]
"""Each record with its line, or with its position in an array."""


def logs_of_json(path: Path, text: str, reading: ReadOptions) -> list[Log]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        document, records = None, _one_record_a_line(path, text, reading)
    else:
        records = _records(path, document)
    if any(_curve_keys(record) for _, record in records):
        records = list(_points_of_curves(path, records))
    logs = logs_of_table(_table(path, records), "json", reading)
    if isinstance(document, dict) and "log_history" in document and not reading.step_column:
        axis = {names.STEP_AXIS: names.OPTIMIZER_STEPS}
        return [replace(log, config=axis | log.config) for log in logs]
    return logs


def _curve_keys(record: dict[str, Any]) -> tuple[str, str] | None:
    """The keys `xs` and `ys`, under which Dreamer's score files hold a whole run in one record."""
    lists = [key for key, value in record.items() if isinstance(value, list)]
    steps, returns = names.find(["xs"], lists), names.find(["ys"], lists)
    return (steps, returns) if steps and returns else None


def _points_of_curves(path: Path, runs: Records) -> Iterator[tuple[int, dict[str, Any]]]:
    """A record for each point. Runs with the same task, method and seed, or none, stay apart."""
    points, identities = [], []
    for place, record in runs:
        keys = _curve_keys(record)
        steps, returns = (record[key] for key in keys) if keys else ([], [])
        if len(steps) != len(returns) or all(value is None for value in returns):
            raise UsageError(
                f"{path}, record {place}: a run needs one score in `ys` for each step in `xs`, and"
                f" this has {sum(y is not None for y in returns):,} for {len(steps):,}; mend or"
                " remove it"
            )
        points.append(zip(steps, returns, strict=True))
        identities.append({key: cell for key, cell in _flatten(record) if cell.strip()})
    roles = (names.TASKS, names.ENVS, names.VARIANTS, names.SEEDS)
    used = {names.find(role, identity) for role in roles for identity in identities} - {None}
    for (place, _), identity in zip(runs, identities, strict=True):
        if lacking := sorted(map(str, used - identity.keys())):
            raise UsageError(
                f"{path}, record {place}: unlike others, it has no {lacking[0]}; add it"
            )
    are_named = len({frozenset(identity.items()) for identity in identities}) == len(runs)
    for (place, _), identity, own in zip(runs, identities, points, strict=True):
        identity = identity if are_named else {**identity, "run_id": f"run{place}"}
        for env_step, value in own:
            yield place, {**identity, "env_steps": env_step, EPISODE_RETURN: value}


def _table(path: Path, records: Records) -> Table:
    """One row a record, and one column for each key. Nested keys are joined by `/`."""
    columns: dict[str, list[str]] = {}
    for row, (line, record) in enumerate(records):
        # verl wraps a step's metrics in `data`.
        if isinstance(record.get("data"), dict):
            record = {**record.pop("data"), **record}
        for name, cell in _flatten(record):
            if name not in columns:
                if (len(columns) + 1) * len(records) > MAX_CELLS:
                    raise UsageError(
                        f"{path}: records times distinct keys is over the limit of {MAX_CELLS:,};"
                        " keep only the keys that you need"
                    )
                columns[name] = [""] * len(records)
            if columns[name][row] not in ("", cell):
                raise UsageError(
                    f"{path}, line {line}: two different keys are named {name!r}; rename one"
                )
            columns[name][row] = cell
    return Table(path, list(columns), list(columns.values()), [line for line, _ in records])


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}/")
        elif isinstance(value, str | int | float):
            yield f"{prefix}{name}".strip().lower(), str(value)


def _records(path: Path, document: Any) -> Records:
    if isinstance(document, dict):
        name = unpacked(path)
        is_line = name.suffix.lower() != ".json" or name.stem.lower() in ("progress", "result")
        document = document.get(
            "log_history", [document] if is_line or _curve_keys(document) else None
        )
    if not isinstance(document, list) or not all(isinstance(item, dict) for item in document):
        raise NotALogError(f"{path}: this JSON is not a series of records; write one object a line")
    return list(enumerate(document, 1))


def _one_record_a_line(path: Path, text: str, reading: ReadOptions) -> Records:
    lines = [
        (number, line.strip().removesuffix(","))
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip() and not line.lstrip().startswith(("#", "//", "```"))
    ]
    records: Records = []
    for number, line in lines:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            if number == lines[-1][0] and line.startswith("{"):
                reading.note(
                    path, f"the last line, {number}, is cut off or is not valid JSON: left out"
                )
                break
            if not records and not line.startswith(("{", "[")):
                reading.note(path, f"line {number}, above the records, is not JSON: left out")
                continue
            kind = NotALogError if line in ("{", "[") and not records else UsageError
            problem = getattr(error, "msg", "nested too deeply")
            raise kind(
                f"{path}, line {number}: not valid JSON ({problem}); mend or remove the line"
            ) from None
        if not isinstance(record, dict):
            raise UsageError(f"{path}, line {number}: not a JSON object; write one object a line")
        records.append((number, record))
    return records
