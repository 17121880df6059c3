"""Stable-Baselines3's `monitor.csv`: one file an environment, one row an episode, no steps."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlharness_core.logs.log import Log, Points, ReadOptions, unpacked
from rlharness_core.logs.numbers import NumberReader, is_number
from rlharness_core.logs.tables import DELIMITERS, split_rows
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import EPISODE_RETURN

_HEADER = re.compile(r'^[ "]*([rlt])[ "]*([,;\t|])[ "]*(?!\1)[rlt][ "]*\2', re.I | re.M)
_COLUMNS = ("r", "l", "t")


@dataclass(frozen=True)
class Episodes:
    """One environment's episodes. Times are in seconds; `started` is None without a header."""

    path: Path
    returns: NDArray[np.float64]
    lengths: NDArray[np.float64]
    ended: NDArray[np.float64]
    started: float | None
    env: str | None


def is_monitor(path: Path, text: str) -> bool:
    """Whether the file is a monitor's, going by its opening comment, its columns and its name."""
    top = text[:4000]
    if re.search(r'^"?#\{.*t_start', top, re.I | re.M) or _has_only_monitor_columns(top):
        return True
    is_headless = not re.search("[a-df-z]", top.split("\n")[0], re.I)
    return path.name.lower().endswith("monitor.csv") and (is_headless or bool(_HEADER.search(top)))


def _has_only_monitor_columns(top: str) -> bool:
    return any(
        sorted(re.findall(r"\w+", line.lower())) == ["l", "r", "t"] for line in top.split("\n")
    )


def read_monitor(path: Path, text: str, reading: ReadOptions) -> Episodes:
    """Read one file. Appending leaves out the comment and the header, and starts `t` again."""
    lines = text.split("\n")
    comment = next((line for line in lines[:100] if line.lstrip('"').startswith("#{")), "")
    metadata = _metadata(comment)
    sample = [line for line in lines[:200] if line != comment]
    delimiter = next(
        (mark for mark in reversed(DELIMITERS) if any(line.count(mark) > 1 for line in sample)), ","
    )
    header: list[str] | None = None
    rows: list[tuple[int, list[str]]] = []
    for line, row in split_rows(path, lines, delimiter):
        cells = [cell.strip().lower() for cell in row]
        if set(_COLUMNS) <= set(cells):
            header = cells[: max(index for index, cell in enumerate(cells) if cell) + 1]
        elif header is None and len(set(_COLUMNS) & set(cells)) == 2:
            missing = (set(_COLUMNS) - set(cells)).pop()
            raise UsageError(
                f"{path}, line {line}: no column {missing!r}; restore `r`, `l` and `t`"
            )
        elif rows or sum(map(is_number, cells)) > 1:
            rows.append((line, cells))
    width = len(header) if header else max(len(rows[0][1]) if rows else 0, len(_COLUMNS))
    places = [(header or list(_COLUMNS)).index(name) for name in _COLUMNS]
    if rows and (len(rows[-1][1]) < width or not all(rows[-1][1][at] for at in places)):
        reading.note(path, f"the last line, {rows.pop()[0]}, is cut off: left out")
    for line, cells in rows:
        is_whole = len(cells) >= width and not any(cells[width:])
        if not is_whole or not all(is_number(cells[at]) for at in places):
            raise _broken_row(path, line, lines)
    columns = [[cells[at] for _, cells in rows] for at in places]
    numbers = NumberReader(path, columns, [line for line, _ in rows], delimiter, reading)
    returns, lengths, seconds = (
        numbers.read(name, column, required=True, whole=name == "l")[1]
        for name, column in zip(_COLUMNS, columns, strict=True)
    )
    wrong = ~((lengths >= 1) & (lengths < 2**40) & (lengths == lengths.round()))
    wrong |= ~np.isfinite(seconds)
    if wrong.any():
        raise _broken_row(path, rows[int(wrong.argmax())][0], lines)
    # A last line without its line end may have lost digits of `t`.
    if len(rows) > 1 and rows[-1][0] == len(lines):
        seconds[-1] = seconds[-2:].max()
    started = metadata.get("t_start")
    started = float(started) if isinstance(started, int | float) else None
    env = metadata.get("env_id")
    env = env if isinstance(env, str) and env != "None" else None
    return Episodes(path, returns, lengths, (started or 0) + _rising_times(seconds), started, env)


def _metadata(comment: str) -> dict[str, Any]:
    """The JSON after `#`. A spreadsheet may have split it into cells and doubled its quotes."""
    try:
        return dict(json.loads(comment[1:]))
    except ValueError:
        started = re.search(r"t_start\W+(\d+(?:\.\d+)?)", comment, re.I)
        env = re.search(r'env_id"+: *"+([^"]+)', comment, re.I)
        return {"t_start": started and float(started[1]), "env_id": env and env[1]}


def _broken_row(path: Path, line: int, lines: list[str]) -> UsageError:
    return UsageError(
        f"{path}, line {line}: {lines[line - 1][:60]!r} is not one episode's return, length and"
        " time as numbers; mend or remove the line (two writers on one file fuse rows: give each"
        " environment its own)"
    )


def _rising_times(seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    """The times made to keep rising, where an appended session started its clock from zero."""
    before = np.concatenate([[0.0], seconds[:-1]])[: len(seconds)]
    rising: NDArray[np.float64] = seconds + np.cumsum(np.where(seconds < before, before, 0.0))
    return rising


def merge_monitors(files: Sequence[Episodes]) -> Log:
    """All episodes in the order in which they ended, at env_steps = the sum of lengths so far."""
    ended = [file.ended for file in files]
    if any(file.started is None for file in files):
        ended = [file.ended - (file.started or 0) for file in files]
    order = np.argsort(np.concatenate(ended), kind="stable")
    lengths = np.concatenate([file.lengths for file in files])[order]
    returns = np.concatenate([file.returns for file in files])[order]
    env_steps = np.cumsum(lengths).astype(np.int64)
    sessions = np.zeros_like(env_steps)
    metrics = {
        EPISODE_RETURN: Points(env_steps, returns, sessions),
        "episode_length": Points(env_steps, lengths, sessions),
    }
    env = next((file.env for file in files if file.env), None)
    return Log(files[0].path, "monitor", metrics if len(order) else {}, env=env)


def split_into_runs(files: Sequence[Episodes]) -> list[list[Episodes]]:
    """Loose files are of one run if they were open at once and only a rank tells them apart."""
    runs: list[list[Episodes]] = []
    for file in files:
        run = next((run for run in runs if _are_siblings(run[0], file)), None)
        if run is None:
            runs.append([file])
        else:
            run.append(file)
    return runs


def _are_siblings(first: Episodes, second: Episodes) -> bool:
    if _without_rank(first.path) != _without_rank(second.path) or first.env != second.env:
        return False
    if first.started is None or second.started is None:
        return True
    if not len(first.ended) or not len(second.ended):
        return True
    return bool(first.started <= second.ended[-1] and second.started <= first.ended[-1])


def _without_rank(path: Path) -> Path:
    stem = re.sub(r"[._-]?(monitor)?\.csv$", "", unpacked(path).name.lower())
    if re.search(r"(seed|run|trial|(^|[\W_])s)[\W_]?\d+$", stem):
        return path.parent / stem
    return path.parent / stem.rstrip("0123456789")
