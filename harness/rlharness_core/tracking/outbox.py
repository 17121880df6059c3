"""Work that MLflow does not have yet, kept on disk under a lock that shows its owner to be alive.

Each driver has a folder. A checkpoint lands there first, and leaves once MLflow has the run's end.
Whoever finds a folder whose lock is free recovers the runs for the dead driver.
"""

import contextlib
import os
import shutil
import tempfile
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from rlharness_core.records.file_set import FileSet

_LOCK_FILE, _RESCUE_FILE = "lock", "rescue"


class Outbox:
    """Named sets of files, each replaced as a whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.owner_id = folder.name
        self._lock = FileLock(folder / _LOCK_FILE, thread_local=False)

    @classmethod
    def create(cls, parent: Path) -> Self:
        """A new, locked outbox. The caller holds the lock under which others look for dead ones."""
        outbox = cls(parent / uuid.uuid4().hex)
        outbox.folder.mkdir(parents=True)
        outbox._lock.acquire()
        rescue = Path(tempfile.gettempdir(), f"rlharness-rescue-{uuid.uuid4().hex}")
        (outbox.folder / _RESCUE_FILE).write_bytes(os.fsencode(rescue))
        return outbox

    @classmethod
    def abandoned(cls, parent: Path) -> Iterator[Self]:
        """The outboxes whose drivers have ended."""
        for folder in sorted(parent.glob("*/")):
            outbox = cls(folder)
            with contextlib.suppress(Timeout):
                outbox._lock.acquire(timeout=0)
                outbox._lock.release()
                yield outbox

    def put(self, name: str, files: Mapping[str, bytes]) -> None:
        """Write to the project's disk or, if that is full, to the temporary folder's."""
        try:
            _write_atomically(self.folder / name, files)
        except OSError:
            _write_atomically(self._rescue_folder() / name, files)
        else:
            for rescue in self._folders()[:-1]:
                (rescue / name).unlink(missing_ok=True)

    def get(self, name: str) -> dict[str, bytes]:
        """The files under a name, or none."""
        for folder in self._folders():
            if (folder / name).exists():
                with zipfile.ZipFile(folder / name) as archive:
                    return {inner: archive.read(inner) for inner in archive.namelist()}
        return {}

    def take(self, files: FileSet) -> FileSet:
        """Move large files in. As in `put`, a full disk sends them to the temporary folder."""
        try:
            moved = files.moved_to(self.folder)
        except OSError:
            moved = files.moved_to(self._rescue_folder())
        for path in moved.paths().values():
            with path.open("rb") as stream:
                os.fsync(stream.fileno())
        return moved

    def file_set(self, name: str) -> FileSet | None:
        """The large files that were taken in under this folder name."""
        found = (folder / name for folder in self._folders() if (folder / name).is_dir())
        return next(map(FileSet, found), None)

    def location(self) -> str:
        """The folders that hold results, for the user to read."""
        holding = [folder for folder in self._folders() if any(folder.glob("*.snapshot"))]
        return " and ".join(map(str, holding or [self.folder]))

    def names(self, pattern: str) -> list[str]:
        return sorted({path.name for folder in self._folders() for path in folder.glob(pattern)})

    def discard(self, name: str) -> None:
        for folder in self._folders():
            (folder / name).unlink(missing_ok=True)

    def release(self) -> None:
        """Leave what is here to the next command."""
        self._lock.release()

    def remove(self) -> None:
        for folder in self._folders():
            shutil.rmtree(folder, ignore_errors=True)
        self.release()

    def _rescue_folder(self) -> Path:
        rescue = self._folders()[0]
        rescue.mkdir(mode=0o700, exist_ok=True)
        return rescue

    def _folders(self) -> list[Path]:
        """The rescue folder, whose copy is the newer where there is one, then this one."""
        pointer = self.folder / _RESCUE_FILE
        rescue = Path(os.fsdecode(pointer.read_bytes() if pointer.exists() else b""))
        return (
            [rescue, self.folder] if rescue.name.startswith("rlharness-rescue-") else [self.folder]
        )


def _write_atomically(path: Path, files: Mapping[str, bytes]) -> None:
    draft = path.with_name(f"{path.name}.draft")
    try:
        with draft.open("wb") as stream:
            with zipfile.ZipFile(stream, "w") as archive:
                for name, data in files.items():
                    archive.writestr(name, data)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise
