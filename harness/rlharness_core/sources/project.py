"""Where the current project is, and where its state lives."""

from pathlib import Path

from rlharness_core.sources.git import repository_root

STATE_FOLDER = ".rlharness"


def project_root(start: Path | None = None) -> Path:
    """The nearest enclosing git repository, or `start` (the current folder) outside of one."""
    start = (start or Path.cwd()).resolve()
    return repository_root(start) or start


def state_dir(start: Path | None = None) -> Path:
    """The project's `.rlharness` folder, made on first use. It ignores itself in git."""
    folder = project_root(start) / STATE_FOLDER
    folder.mkdir(exist_ok=True)
    ignore = folder / ".gitignore"
    if not ignore.exists() or not ignore.stat().st_size:
        ignore.write_text("*\n")
    return folder
