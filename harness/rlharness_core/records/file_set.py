"""Files that are too large to pass through memory, so that messages hold only their place."""

import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path

MAX_BYTES_IN_MEMORY = 4 * 2**20
"""A larger checkpoint stays on disk, and a larger file travels in pieces of this size."""


@dataclass(frozen=True)
class FileSet:
    """A folder with a unique name. Whoever receives one owns it, and moves or removes it."""

    folder: Path

    @staticmethod
    def create(parent: Path) -> "FileSet":
        folder = parent / f"{uuid.uuid4().hex}.files"
        folder.mkdir()
        return FileSet(folder)

    def paths(self) -> dict[str, Path]:
        """Its files by their names, which may hold slashes."""
        files = sorted(path for path in self.folder.rglob("*") if path.is_file())
        return {path.relative_to(self.folder).as_posix(): path for path in files}

    def moved_to(self, parent: Path) -> "FileSet":
        """If the move fails, the files stay where they are."""
        moved = FileSet(parent / self.folder.name)
        try:
            shutil.move(self.folder, moved.folder)
        except OSError:
            moved.remove()
            raise
        return moved

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
