"""Read one file that a run wrote, by its content: as saved entries, as logged points, or both."""

import contextlib
import csv
import gzip
import hashlib
import io
import json
import tomllib
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
import yaml

from rlharness_core.checking.outputs.arrays import Opener, in_file, in_memory
from rlharness_core.checking.outputs.entries import Entry, flatten
from rlharness_core.checking.outputs.pickles import read_old_torch_file, read_pickle
from rlharness_core.records import metric_names

Point = tuple[float, Entry]
"""A step, and the value that was logged at it."""

_OLD_TORCH_MAGIC = b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19"
_SAFETENSORS_DTYPES = {
    **{"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "BOOL": "bool"},
    **{"I64": "int64", "I32": "int32", "I16": "int16", "I8": "int8"},
}
_SOURCE_SUFFIXES = (".py", ".pyc", ".diff", ".patch", ".debug_pkl", ".lock")
_LARGEST_TEXT_BYTES = 200 << 20


@dataclass
class Content:
    entries: dict[str, Entry] = field(default_factory=dict)
    metrics: dict[str, list[Point]] = field(default_factory=lambda: defaultdict(list))
    texts: dict[str, str] = field(default_factory=dict)
    """Prose, such as a text log. A difference in it is named, and is not judged."""
    is_opaque: bool = False
    """Whether some of it could be taken only as a checksum."""

    def add_rows(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """Where a row has no step, the count of each metric's earlier points stands in."""
        counters = (*metric_names.ENV_STEPS, *metric_names.OTHER_COUNTERS)
        for row in rows:
            cells = dict(flatten(row))
            numeric = [name for name, cell in cells.items() if type(cell) in (int, float)]
            counter = metric_names.find(counters, numeric)
            for name, cell in cells.items():
                if cell is not None and (name != counter or len(cells) == 1):
                    step: Any = cells[counter] if counter else len(self.metrics[name])
                    self.metrics[name].append((step, cell))


def read_content(paths: Iterable[Path]) -> Content:
    """Several paths are the files of one TensorBoard log."""
    content = Content()
    for path in paths:
        opener: Any = partial(path.open, "rb")
        try:
            if is_event_file(path):
                _read_events(path, content)
            else:
                _read(opener, path.name, "", content)
        except Exception:  # The bytes are the user's, and any parser may trip over them.
            _add_checksum(opener, "", content)
    return content


def is_event_file(path: Path) -> bool:
    return "tfevents" in path.name


def _read_events(path: Path, content: Content) -> None:
    from rlharness_core.logs.events import read_events  # TensorBoard is slow to import.
    from rlharness_core.logs.log import ReadOptions

    for name, points in read_events(path, ReadOptions()).metrics.items():
        content.metrics[name] += zip(points.env_steps.tolist(), points.values.tolist(), strict=True)


def _add_checksum(opener: Opener, path: str, content: Content) -> None:
    with opener() as file:
        checksum = hashlib.file_digest(file, "sha1").hexdigest()  # type: ignore[call-overload]
    content.entries[path], content.is_opaque = f"bytes with the checksum _{checksum[:12]}", True


def _read(opener: Opener, name: str, path: str, content: Content) -> None:
    """`path` says where the file lies inside of an archive."""
    if name.endswith(_SOURCE_SUFFIXES):
        return
    with opener() as file:
        start = file.read(4096)
        file.seek(0)
        if start.startswith(b"PK\x03\x04"):
            _read_zip(opener, path, content)
        elif start.startswith(b"\x1f\x8b"):
            _read(partial(_decompressed, opener), name.removesuffix(".gz"), path, content)
        elif start.startswith(_OLD_TORCH_MAGIC):
            content.entries.update(flatten(read_old_torch_file(file), path))
        elif start.startswith(b"\x80"):
            if name.endswith(".safetensors"):
                content.entries.update(flatten(_safetensors(opener, file), path))
            else:
                content.entries.update(flatten(read_pickle(file), path))
        elif start.startswith(b"\x93NUMPY"):
            content.entries.update(flatten(_npy(opener, file), path))
        elif name.endswith(".safetensors"):
            content.entries.update(flatten(_safetensors(opener, file), path))
        elif b"\0" in start:
            _add_checksum(opener, path, content)
        else:
            _read_text(file.read(_LARGEST_TEXT_BYTES).decode(errors="replace"), name, path, content)


@contextlib.contextmanager
def _decompressed(opener: Opener) -> Iterator[Any]:
    with opener() as file, gzip.open(file) as inner:
        yield inner


@contextlib.contextmanager
def _member(opener: Opener, name: str) -> Iterator[IO[bytes]]:
    with opener() as file, zipfile.ZipFile(file) as archive, archive.open(name) as member:
        yield member


def _read_zip(opener: Opener, path: str, content: Content) -> None:
    with opener() as file:
        if path:  # Seeking inside of a member reads it again each time.
            data = file.read()
            opener, file = partial(io.BytesIO, data), io.BytesIO(data)
        names = [name for name in zipfile.ZipFile(file).namelist() if not name.endswith("/")]
    if main := next((name for name in names if name.partition("/")[2] == "data.pkl"), None):
        folder = main.removesuffix(".pkl")  # `torch.save` wrote it.
        with _member(opener, main) as pickled:
            saved = read_pickle(pickled, lambda key: partial(_member, opener, f"{folder}/{key}"))
        content.entries.update(flatten(saved, path))
        return
    for name in names:
        inner = "/".join(filter(None, (path, name.removesuffix(".npy"))))
        _read(partial(_member, opener, name), name, inner, content)


def _npy(opener: Opener, file: IO[bytes]) -> Any:
    formats = np.lib.format
    is_first_version = formats.read_magic(file) == (1, 0)
    header = formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0
    shape, is_fortran, dtype = header(file)
    if dtype.hasobject:
        return read_pickle(file)
    if dtype.kind in "fiubc" and not is_fortran:
        return in_file(opener, file.tell(), dtype.name, shape)
    array = np.frombuffer(file.read(), dtype).reshape(shape, order="F" if is_fortran else "C")
    return in_memory(array) if dtype.kind in "fiubc" else array.tolist()


def _safetensors(opener: Opener, file: IO[bytes]) -> dict[str, Any]:
    header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    saved = {"metadata": header.pop("__metadata__", None) or {}}
    for name, about in header.items():
        dtype, (start, end) = _SAFETENSORS_DTYPES.get(about["dtype"]), about["data_offsets"]
        shape = tuple(about["shape"]) if dtype else (end - start,)
        saved[name] = in_file(opener, file.tell() + start, dtype or "uint8", shape)
    return saved


def _read_text(text: str, name: str, path: str, content: Content) -> None:
    suffix = PurePosixPath(name).suffix.lower()
    # A run that was stopped may have left half a line.
    lines = [line for line in text.splitlines(keepends=True) if line.strip()]
    whole = [line for line in lines if line.endswith("\n")] or lines
    if suffix in (".csv", ".tsv") or (name == "progress.txt" and "\t" in text):
        content.add_rows(_csv_rows(lines, "," if suffix == ".csv" else "\t"))
    elif suffix in (".yaml", ".yml", ".toml"):
        table = tomllib.loads(text) if suffix == ".toml" else yaml.load(text, yaml.BaseLoader)
        content.entries.update((key, _cell(entry)) for key, entry in flatten(table, path))
    elif suffix != ".jsonl" and (document := _json(text)) is not None:
        if isinstance(document, dict) and isinstance(document.get("log_history"), list):
            content.add_rows(document.pop("log_history"))
        is_log = isinstance(document, list) and all(isinstance(row, dict) for row in document)
        if is_log or name == "progress.json":
            content.add_rows(document if is_log else [document])
        else:
            content.entries.update(flatten(document, path))
    elif whole and all(isinstance(_json(line), dict) for line in whole):
        content.add_rows(row for line in lines if isinstance(row := _json(line), dict))
    elif lines and all(not isinstance(_cell(word), str) for word in text.replace(",", " ").split()):
        content.add_rows(_numbered(line.replace(",", " ").split()) for line in lines)
    elif lines:
        content.texts[path] = text


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return None


def _cell(value: Entry) -> Entry:
    if isinstance(value, str):
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                return kind(value)
    return None if value == "" else value


def _numbered(cells: list[str]) -> dict[str, Entry]:
    return {f"column {number}": _cell(cell) for number, cell in enumerate(cells, 1)}


def _csv_rows(lines: list[str], delimiter: str) -> Iterator[dict[str, Entry]]:
    rows = list(csv.reader((n for n in lines if not n.startswith("#")), delimiter=delimiter))
    if rows and not any(isinstance(_cell(cell), str) for cell in rows[0]):
        yield from map(_numbered, rows)
        return
    # The time column of Stable-Baselines3's monitor has a name too short to know it by.
    header = (
        ["r", "l", "monitor_time", *rows[0][3:]]
        if rows and rows[0][:3] == ["r", "l", "t"]
        else None
    )
    for row in rows[1:]:
        if row != rows[0]:  # A resumed run may write its header again.
            yield dict(zip(header or rows[0], map(_cell, row), strict=False))
