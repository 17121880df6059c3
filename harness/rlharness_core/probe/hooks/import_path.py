"""Keep a run's own code on its import path, and today's working tree off it."""

import os
import sys
from pathlib import Path


def restore_import_path(entries: list[str]) -> None:
    """Put back what a launcher script dropped from PYTHONPATH, after the script's own entries."""
    given = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    if missing := [entry for entry in entries if entry not in given]:
        os.environ["PYTHONPATH"] = os.pathsep.join([*given, *missing])
        position = next((at for at, entry in enumerate(sys.path) if entry.endswith(".zip")), 0)
        sys.path[position:position] = missing


def redirect_import_path(repository: str, tree: str) -> None:
    """Point the entries that an editable install made into the repository at the export."""
    for position, entry in enumerate(sys.path):
        path = Path(entry).resolve()
        if path.is_relative_to(repository) and not path.is_relative_to(tree):
            exported = Path(tree, path.relative_to(repository))
            if exported.is_dir() and not path.is_relative_to(Path(sys.prefix).resolve()):
                sys.path[position] = str(exported)
