"""JSON Lines, an array of records, or a Hugging Face `trainer_state.json`, as a table."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlharness_core.logs.log import NotALogError, ReadOptions
from rlharness_core.logs.tables import Table
from rlharness_core.records.errors import UsageError

MAX_CELLS = 100_000_000


def read_json(path: Path, text: str, reading: ReadOptions) -> Table:
    """One row a record, and one column for each key. Nested keys are joined by `/`."""
    records = _records(path, text, reading)
    columns: dict[str, list[str]] = {}
    for row, (_, record) in enumerate(records):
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
            columns[name][row] = cell
    return Table(path, list(columns), list(columns.values()), [line for line, _ in records])


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}/")
        elif isinstance(value, str | int | float):
            yield f"{prefix}{name}".strip().lower(), str(value)


def _records(path: Path, text: str, reading: ReadOptions) -> list[tuple[int, dict[str, Any]]]:
    """Each record with its line, or with its position in an array."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return _one_record_a_line(path, text, reading)
    if isinstance(document, dict):
        is_line = path.suffix.lower() != ".json" or path.stem.lower() in ("progress", "result")
        document = document.get("log_history", [document] if is_line else None)
    if not isinstance(document, list) or not all(isinstance(item, dict) for item in document):
        raise NotALogError(f"{path}: this JSON is not a series of records; write one object a line")
    return list(enumerate(document, 1))


def _one_record_a_line(
    path: Path, text: str, reading: ReadOptions
) -> list[tuple[int, dict[str, Any]]]:
    lines = [
        (number, line.strip().removesuffix(","))
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip() and not line.lstrip().startswith(("#", "//", "```"))
    ]
    records: list[tuple[int, dict[str, Any]]] = []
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
