"""Where the current project is, and where its state lives."""

import contextlib
from pathlib import Path

from rlharness_core.sources.git import repository_root

STATE_FOLDER = ".rlharness"


def project_root(start: Path | None = None) -> Path:
    """The nearest enclosing git repository, or `start` (the current folder) outside of one."""
    start = (start or Path.cwd()).resolve()
    return repository_root(start) or start


def state_dir(start: Path | None = None) -> Path:
    """The project's `.rlharness` folder, made on first use. It ignores itself in git.

    Only its owner can enter it, since it holds the project's code and all that its runs printed.
    """
    folder = project_root(start) / STATE_FOLDER
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.stat().st_mode & 0o077:
        with contextlib.suppress(OSError):  # It is somebody else's, or the disk has no such modes.
            folder.chmod(0o700)
    ignore = folder / ".gitignore"
    if not ignore.exists() or not ignore.stat().st_size:
        ignore.write_text("*\n")
    return folder
