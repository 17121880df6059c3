"""Which files are logs, how large they may be, and which reader each one needs."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlharness_core.logs import evaluations
from rlharness_core.logs.columns import logs_of_table
from rlharness_core.logs.json_lines import logs_of_json
from rlharness_core.logs.log import Log, NotALogError, ReadOptions, unpacked
from rlharness_core.logs.monitor import Episodes, is_monitor, read_monitor
from rlharness_core.logs.reshaping import headless_table, with_seeds_as_rows
from rlharness_core.logs.tables import read_table
from rlharness_core.logs.wandb import is_chart_export, logs_of_chart_export, refuse_runs_table
from rlharness_core.records.errors import UsageError

MAX_TEXT_BYTES = 100_000_000
MAX_EVENT_BYTES = 1_000_000_000
MAX_GROUP_BYTES = 2_000_000_000
MAX_GROUP_FILES = 20_000

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
LOG_SUFFIXES = (".csv", ".tsv", *JSON_SUFFIXES)
FORMATS = "TensorBoard events, CSV, TSV or JSON Lines"

_OTHER_LOGS = ("progress.txt", evaluations.FILE_NAME)
# These hold copies of a run's logs, or JSON of other kinds.
_OTHER_FOLDERS = re.compile(r"\..*|__.*|wandb|mlruns|node_modules|site-packages|checkpoint-\d+")
_OTHER_FILES = re.compile(r"[.~].*|(tokenizer|vocab).*\.json|.*\.(profile-empty|trace\.json)")


def _is_event_file(path: Path) -> bool:
    return "tfevents" in path.name.lower()


def _is_named_like_a_log(path: Path) -> bool:
    name = unpacked(path).name.lower()
    if unpacked(path) != path and (unpacked(path).exists() or not name.endswith(LOG_SUFFIXES)):
        return False  # A packed copy beside its original would count the run twice.
    is_known = name.endswith(LOG_SUFFIXES) or name in _OTHER_LOGS or _is_event_file(path)
    return is_known and not _OTHER_FILES.fullmatch(name)


def natural_order(path: Path) -> list[tuple[int, str]]:
    """A sort key that puts `seed2` before `seed10`."""
    parts = re.findall(r"\d{1,18}|\D+", path.as_posix())
    return [(int(part), part) if part.isdecimal() else (-1, part) for part in parts]


def find_logs(folder: Path) -> list[Path]:
    """The files at any depth whose names are those of logs."""
    found = []
    for path in _walk(folder, (folder.resolve(),)):
        found.append(path)
        if len(found) > MAX_GROUP_FILES:
            raise UsageError(
                f"{folder}: over the limit of {MAX_GROUP_FILES:,} log files; name a folder below it"
            )
    return sorted(found, key=natural_order)


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """The logs below a folder. Links are followed, unless they lead back to a folder above."""
    for path in folder.iterdir():
        if path.is_dir():
            target = path.resolve()
            is_loop = any(parent.is_relative_to(target) for parent in above)
            if not is_loop and not _OTHER_FOLDERS.fullmatch(path.name):
                yield from _walk(path, (*above, target))
        elif _is_named_like_a_log(path) and path.is_file():
            yield path


def size_limit(path: Path) -> int:
    return MAX_EVENT_BYTES if _is_event_file(path) else MAX_TEXT_BYTES


def refuse_oversized(paths: Sequence[Path]) -> None:
    """Refuse files that are over the size limits, before any of them is read."""
    total = 0
    for path in paths:
        size = path.stat().st_size
        limit = size_limit(path)
        if size > limit:
            raise UsageError(
                f"{path}: {size / 1e6:,.0f} MB is over the size limit of {limit / 1e6:,.0f} MB"
                " a file; thin it, or keep only the metrics that you need"
            )
        total += size
    if total > MAX_GROUP_BYTES:
        raise UsageError(
            f"the logs in {paths[0].parent} and beside it take {total / 1e6:,.0f} MB, over the size"
            f" limit of {MAX_GROUP_BYTES / 1e6:,.0f} MB a group; import them in parts"
        )


def read_text(path: Path) -> str:
    """The file's text, without the zeros that a machine leaves if it goes down in mid-write."""
    opened = open if unpacked(path) == path else gzip.open
    try:
        with opened(path, "rb") as file:
            encoding = json.detect_encoding(file.read(4))
        with opened(path, "rt", encoding=encoding, errors="replace") as file:
            text = str(file.read(MAX_TEXT_BYTES + 1))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"{path}: cannot be unpacked ({error}); copy it again") from None
    if len(text) > MAX_TEXT_BYTES:
        raise UsageError(
            f"{path}: it unpacks to over the size limit of {MAX_TEXT_BYTES / 1e6:,.0f} MB a file;"
            " thin it, or keep only the metrics that you need"
        )
    return text.rstrip("\0")


def read_file(path: Path, reading: ReadOptions) -> Sequence[Log | Episodes]:
    """What one file holds. An empty file gives a log without metrics."""
    if _is_event_file(path):
        from rlharness_core.logs.events import read_events  # Only these need TensorBoard.

        return [read_events(path, reading)]
    if path.suffix.lower() == ".npz":
        return [evaluations.read_evaluations(path, MAX_TEXT_BYTES, reading)]
    text, suffix = read_text(path), unpacked(path).suffix.lower()
    if not text.strip():
        return [Log(path, "table", {})]
    if suffix in JSON_SUFFIXES or text.lstrip().startswith('{"'):
        return logs_of_json(path, text, reading)
    if is_monitor(path, text):
        return [read_monitor(path, text, reading)]
    if "\0" in text:
        kind = UsageError if suffix in LOG_SUFFIXES else NotALogError
        raise kind(f"{path}: not a text file; unpack it, or save it as {FORMATS}")
    table = headless_table(path, text) or read_table(path, text, reading)
    refuse_runs_table(table)
    if is_chart_export(table):
        return logs_of_chart_export(table, reading)
    return logs_of_table(with_seeds_as_rows(table, reading), "table", reading)
