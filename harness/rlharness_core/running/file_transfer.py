"""Carry a message to a machine with another disk, together with the `FileSet`s inside it.

The files go first, in pieces, so that neither side holds more than a few pieces in memory.
"""

import io
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlharness_core.records.file_set import MAX_BYTES_IN_MEMORY, FileSet

_PIECE = b"piece"


class Outgoing:
    """A message to send: first each of its `pieces`, and then `pickled`."""

    def __init__(self, message: Any) -> None:
        self.file_sets: set[FileSet] = set()
        buffer = io.BytesIO()
        _Pickler(buffer, self.file_sets).dump(message)
        self.pickled = buffer.getvalue()

    def pieces(self) -> Iterator[bytes]:
        for files in self.file_sets:
            for name, path in files.paths().items():
                with path.open("rb") as stream:
                    size = MAX_BYTES_IN_MEMORY
                    while size == MAX_BYTES_IN_MEMORY:
                        data = stream.read(MAX_BYTES_IN_MEMORY)
                        size = len(data)
                        yield _PIECE + pickle.dumps((f"{files.folder.name}/{name}", data))


def is_piece(received: bytes) -> bool:
    return received.startswith(_PIECE)


def write_piece(piece: bytes, folder: Path) -> None:
    name, data = pickle.loads(piece[len(_PIECE) :])
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("ab") as stream:
        stream.write(data)


def read_message(pickled: bytes, folder: Path) -> Any:
    """The message, with its `FileSet`s in the folder that their pieces were written to."""
    return _Unpickler(io.BytesIO(pickled), folder).load()


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, found: set[FileSet]) -> None:
        super().__init__(stream)
        self._found = found

    def persistent_id(self, value: Any) -> str | None:
        if not isinstance(value, FileSet):
            return None
        self._found.add(value)
        return value.folder.name


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, folder: Path) -> None:
        super().__init__(stream)
        self._folder = folder

    def persistent_load(self, name: str) -> FileSet:
        return FileSet(self._folder / name)
