"""Read a file that a run wrote, by its content. A new format is one more row of `_FORMATS`.

A reader takes one object and leaves the file at its end. What follows is read as the next object,
and what no reader takes is `Unread`, so no byte is passed over.
"""

import bz2
import contextlib
import csv
import gzip
import io
import itertools
import json
import lzma
import math
import tarfile
import tomllib
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import yaml

from rlharness_core.checking.compare.outputs.arrays import Opener, Unread, in_file, in_memory
from rlharness_core.checking.compare.outputs.content import COLUMN, Content, unused
from rlharness_core.checking.compare.outputs.entries import Entry, flatten, joined
from rlharness_core.checking.compare.outputs.pickles import read_old_torch_file, read_pickle
from rlharness_core.checking.compare.outputs.torchscript import definition_checksums

_SNIFFED_BYTES = 4096
_LARGEST_TEXT_BYTES = 200 << 20
_ZIP_END, _ZIP_END_BYTES, _ZIP_TAIL_BYTES = b"PK\x05\x06", 22, 1 << 16
_TORCH_FRAMING = ("byteorder", "version", ".format_version", ".storage_alignment", ".data/")
"""The members of a torch archive that say how the others are stored."""
_SAFETENSORS_DTYPES = {
    **{"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "BOOL": "bool"},
    **{"I64": "int64", "I32": "int32", "I16": "int16", "I8": "int8"},
}


@dataclass(frozen=True)
class _Source:
    """A file, or a member of an archive."""

    opener: Opener
    name: str
    path: str = ""
    """What its entries' names start with."""
    was_cut: bool = False
    """Whether the run was stopped, and so may have left half a line."""
    copies: Mapping[bytes, str] = field(default_factory=dict)

    def member(self, opener: Opener, name: str) -> "_Source":
        path = joined(self.path, name.removesuffix(".npy"))
        return replace(self, opener=opener, name=name, path=path, was_cut=False)


class _Format(NamedTuple):
    recognises: Callable[[str, bytes], object]
    """By the file's name and its next bytes."""
    read: Callable[[_Source, IO[bytes], Content], None]
    may_be_log: bool = False


def read_content(
    path: Path, *, was_cut: bool = False, copies: Mapping[bytes, str] | None = None
) -> Content:
    """`copies` has the names of some source files by their content. Those count by name."""
    content = Content()
    _read(_Source(lambda: path.open("rb"), str(path), "", was_cut, copies or {}), content)
    return content


def may_be_log(path: Path) -> bool:
    with path.open("rb") as file:
        return _format_of(path.name, file.read(_SNIFFED_BYTES)).may_be_log


def _format_of(name: str, start: bytes) -> _Format:
    return next(each for each in _FORMATS if each.recognises(name, start))


def _read(source: _Source, content: Content) -> None:
    with source.opener() as file:
        for number in itertools.count(1):
            offset, start = file.tell(), file.read(_SNIFFED_BYTES)
            if not start:
                return
            file.seek(offset)
            part, found = _numbered(source, number), Content()
            try:
                _format_of(Path(source.name).name, start).read(part, file, found)
            except Exception:  # The bytes are the user's, and any parser may trip over them.
                file.seek(offset)
                _leave_unread(part, file, found := Content())
            content.take_in(found)


def _numbered(source: _Source, number: int) -> _Source:
    return source if number == 1 else replace(source, path=joined(source.path, f"object {number}"))


def _leave_unread(source: _Source, file: IO[bytes], content: Content) -> None:
    content.add(Unread(source.opener, file.tell()), source.path)
    file.seek(0, io.SEEK_END)


def _read_pickle(source: _Source, file: IO[bytes], content: Content) -> None:
    content.add(read_pickle(file), source.path)


def _read_old_torch(source: _Source, file: IO[bytes], content: Content) -> None:
    content.add(read_old_torch_file(file), source.path)


def _read_npy(source: _Source, file: IO[bytes], content: Content) -> None:
    formats = np.lib.format
    is_first_version = formats.read_magic(file) == (1, 0)
    header = formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0
    shape, is_fortran, dtype = header(file)
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject:
        content.add(read_pickle(file), source.path)
    elif dtype.kind in "fiubc" and not is_fortran:
        content.add(in_file(source.opener, file.tell(), dtype.name, shape), source.path)
        file.seek(size, io.SEEK_CUR)
    else:
        flat = np.frombuffer(file.read(size), dtype)
        array = flat.reshape(shape, order="F" if is_fortran else "C")
        content.add(in_memory(array) if dtype.kind in "fiubc" else array.tolist(), source.path)


def _read_safetensors(source: _Source, file: IO[bytes], content: Content) -> None:
    header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    content.add(header.pop("__metadata__", {}), joined(source.path, "metadata"))
    for name, about in header.items():
        dtype, (start, end) = _SAFETENSORS_DTYPES.get(about["dtype"]), about["data_offsets"]
        shape = tuple(about["shape"]) if dtype else (end - start,)
        array = in_file(source.opener, file.tell() + start, dtype or "uint8", shape)
        content.add(array, joined(source.path, name))
    file.seek(max((about["data_offsets"][1] for about in header.values()), default=0), io.SEEK_CUR)


def _read_compressed(module: Any, source: _Source, file: IO[bytes], content: Content) -> None:
    opener = partial(io.BytesIO, module.decompress(file.read()))
    _read(replace(source, opener=opener, name=Path(source.name).stem), content)


def _read_tar(source: _Source, file: IO[bytes], content: Content) -> None:
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive.getmembers():
            if member.isfile() and (data := archive.extractfile(member)):
                _read(source.member(partial(io.BytesIO, data.read()), member.name), content)
            else:
                content.add(member.linkname, joined(source.path, member.name))
        file.seek(archive.offset)
    if rest := file.read().strip(b"\0"):
        content.add(rest, joined(source.path, "the rest"))


class _Shortened(io.RawIOBase):
    """A file as if it ended sooner."""

    def __init__(self, file: IO[bytes], end: int) -> None:
        self._file, self._end = file, end

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        from_end = whence == io.SEEK_END
        return self._file.seek(self._end + offset) if from_end else self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        left = self._end - self._file.tell()
        return self._file.read(left if size < 0 else min(size, left))


@contextlib.contextmanager
def _in_zip(opener: Opener, end: int, name: str) -> Iterator[IO[bytes]]:
    with opener() as file, zipfile.ZipFile(_Shortened(file, end)).open(name) as member:
        yield member


def _read_zips(source: _Source, file: IO[bytes], content: Content) -> None:
    """A distributed checkpoint is many archives in a row. Each one's index is at its end."""
    first, size, inner = file.tell(), file.seek(0, io.SEEK_END), file
    if isinstance(file, zipfile.ZipExtFile):  # Seeking inside of a member reads it again.
        file.seek(0)
        source = replace(source, opener=partial(io.BytesIO, data := file.read()))
        inner = io.BytesIO(data)
    tail_start = inner.seek(max(size - _ZIP_TAIL_BYTES, 0))
    last = end = tail_start + inner.read().rindex(_ZIP_END) + _ZIP_END_BYTES
    archives = []
    while end > first:
        members = zipfile.ZipFile(_Shortened(inner, end)).infolist()
        archives.append((end, [member.filename for member in members if not member.is_dir()]))
        end = min(member.header_offset for member in members)
    for number, (end, names) in enumerate(reversed(archives), 1):
        openers = {name: partial(_in_zip, source.opener, end, name) for name in names}
        _read_zip(_numbered(source, number), openers, content)
    file.seek(last)


def _read_zip(source: _Source, members: Mapping[str, Opener], content: Content) -> None:
    # Torch puts all into one folder. A user's own archive may have a `data.pkl` too.
    inside = {name.partition("/")[2]: opener for name, opener in members.items()}
    is_one_folder = len({name.partition("/")[0] for name in members}) == 1
    if is_one_folder and "data.pkl" in inside and inside.keys() & {"version", ".data/version"}:
        members = _read_torch_archive(source, inside, content)
    for name, opener in members.items():
        _read(source.member(opener, name), content)


def _read_torch_archive(
    source: _Source, members: Mapping[str, Opener], content: Content
) -> dict[str, Opener]:
    """What `torch.save` or `torch.jit.save` wrote. Returns the members that are left."""
    code = {}
    for name in (name for name in members if name.startswith("code/") and name.endswith(".py")):
        with members[name]() as file:
            code[name.removeprefix("code/").removesuffix(".py").replace("/", ".")] = file.read()
    if checksums := definition_checksums(code):
        content.add(" ".join(sorted(set(checksums.values()))).encode(), joined(source.path, "code"))
    pickled = [name for name in ("data", "constants", "traced_inputs") if f"{name}.pkl" in members]
    for name in pickled:
        with members[f"{name}.pkl"]() as file:
            storage = partial(lambda folder, key: members[f"{folder}/{key}"], name)
            saved = read_pickle(file, storage, dict.fromkeys(checksums, ""))
        content.add(saved, joined(source.path, "" if name == "data" else name))
    taken = (*_TORCH_FRAMING, "code/", *(f"{name}{end}" for name in pickled for end in "/."))
    return {name: opener for name, opener in members.items() if not name.startswith(taken)}


def _read_events(source: _Source, file: IO[bytes], content: Content) -> None:
    from rlharness_core.logs import events  # TensorBoard is slow to import.
    from rlharness_core.logs.log import ReadOptions

    assert isinstance(file, io.BufferedReader)  # Not a member of an archive.
    for event in events.events_in(Path(source.name), ReadOptions()):
        for value in event.summary.value:
            cells: dict[str, Any] = {value.tag: events.scalar_of(value)}
            if value.HasField("histo"):
                moments = ("min", "max", "num", "sum", "sum_squares")
                cells = {joined(value.tag, name): getattr(value.histo, name) for name in moments}
            elif value.metadata.plugin_data.plugin_name == "text":
                content.prose += _decoded(b"\n".join(value.tensor.string_val)).splitlines()
                continue
            elif cells[value.tag] is None:
                cells[value.tag] = Unread.of(value.SerializeToString(deterministic=True))
            for name, cell in cells.items():
                content.add_point(name, event.step, cell)
    file.seek(0, io.SEEK_END)


def _text_format(
    endings: str | tuple[str, ...], read: Callable[[str, _Source, Content], None]
) -> _Format:
    def read_text(source: _Source, file: IO[bytes], content: Content) -> None:
        data = file.read(_LARGEST_TEXT_BYTES)
        if data in source.copies:
            content.add(f"a copy of {source.copies[data]}", source.path)
        else:
            read(_decoded(data), source, content)

    def recognises(name: str, start: bytes) -> bool:
        return name.lower().endswith(endings) and b"\0" not in start

    return _Format(recognises, read_text, may_be_log=True)


def _decoded(data: bytes) -> str:
    return data.decode("utf-8-sig", "backslashreplace")


def _lines(text: str, source: _Source) -> list[str]:
    whole, line_end, _ = text.rpartition("\n")
    kept = whole if source.was_cut and line_end else text
    return [line for line in io.StringIO(kept, newline=None) if line.strip()]


def _read_table(delimiter: str, text: str, source: _Source, content: Content) -> None:
    lines = _lines(text, source)
    content.prose += [line for line in lines if line.startswith("#")]
    rows = list(csv.reader((n for n in lines if not n.startswith("#")), delimiter=delimiter))
    has_header = rows and not any(isinstance(_cell(cell), int | float) for cell in rows[0])
    header = rows[0] if has_header else []
    # A resumed run may write its header again.
    content.add_rows((_cells(header, row) for row in rows if row != header), source.path)


def _cells(header: Sequence[str], row: Sequence[str]) -> dict[str, Entry]:
    cells: dict[str, Entry] = {}
    for at, cell in enumerate(row):
        name = header[at] if at < len(header) and header[at] else f"{COLUMN}{at + 1}"
        cells[unused(name, cells)] = _cell(cell)
    return cells


def _cell(value: Entry) -> Entry:
    if isinstance(value, str):
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                return kind(value)
    return None if value == "" else value


class _YamlLoader(yaml.BaseLoader):
    """Builds no object that a tag names. An `OrderedDict` is written as pairs, and has keys too."""


def _ordered_dict(loader: yaml.BaseLoader, node: Any) -> dict[Any, Any]:
    return dict(*loader.construct_sequence(node, deep=True))


_YamlLoader.add_constructor(
    "tag:yaml.org,2002:python/object/apply:collections.OrderedDict", _ordered_dict
)


def _read_yaml(text: str, source: _Source, content: Content) -> None:
    for number, document in enumerate(yaml.load_all(text, _YamlLoader), 1):
        for name, entry in flatten(document, _numbered(source, number).path):
            content.add(_cell(entry), name)


def _read_toml(text: str, source: _Source, content: Content) -> None:
    content.add(tomllib.loads(text), source.path)


def _read_other_text(text: str, source: _Source, content: Content) -> None:
    """A JSON document, a table of numbers, or JSON Lines and prose in any mixture."""
    if source.name.endswith("progress.txt") and "\t" in text:  # That of Spinning Up.
        _read_table("\t", text, source, content)
    elif not isinstance(document := _json(text), dict | list):
        _read_lines(text, source, content)
    elif isinstance(document, list) and all(isinstance(row, dict) for row in document):
        content.add_rows(document, source.path)
    else:
        if isinstance(document, dict) and isinstance(document.get("log_history"), list):
            content.add_rows(document.pop("log_history"), source.path)  # That of transformers.
        content.add(document, source.path)


def _read_lines(text: str, source: _Source, content: Content) -> None:
    lines = _lines(text, source)
    if not any(isinstance(_cell(word), str) for word in text.replace(",", " ").split()):
        content.add_rows((_cells((), n.replace(",", " ").split()) for n in lines), source.path)
        return
    for line in lines:
        if isinstance(row := _json(line), dict):
            content.add_rows([row], source.path)
        else:
            content.prose.append(line)


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return None


def _starting(magic: bytes, at: int = 0) -> Callable[[str, bytes], bool]:
    return lambda name, start: start.startswith(magic, at)


_FORMATS = (
    _Format(lambda name, _: "tfevents" in name, _read_events, may_be_log=True),
    _Format(lambda name, _: name.endswith(".safetensors"), _read_safetensors),
    _Format(_starting(b"PK\x03\x04"), _read_zips),
    _Format(_starting(b"ustar", 257), _read_tar),
    _Format(_starting(b"\x1f\x8b"), partial(_read_compressed, gzip)),
    _Format(_starting(b"1AY&SY", 4), partial(_read_compressed, bz2)),
    _Format(_starting(b"\xfd7zXZ"), partial(_read_compressed, lzma)),
    _Format(_starting(b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19"), _read_old_torch),
    _Format(_starting(b"\x80"), _read_pickle),
    _Format(_starting(b"\x93NUMPY"), _read_npy),
    _text_format(".csv", partial(_read_table, ",")),
    _text_format(".tsv", partial(_read_table, "\t")),
    _text_format((".yaml", ".yml"), _read_yaml),
    _text_format(".toml", _read_toml),
    _text_format((".jsonl", "progress.json"), _read_lines),
    _text_format("", _read_other_text),
    _Format(lambda *_: True, _leave_unread),
)
