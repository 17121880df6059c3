"""Keep each run's files to itself: it cannot harm the user's files, nor feed another run."""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rlharness_core.checking.sides import Side
from rlharness_core.checking.trace import Trace
from rlharness_core.launching.hooks import site_folders
from rlharness_core.launching.views import View, separable, shared_caches
from rlharness_core.records.progress import note
from rlharness_core.sources.inputs import file_stamps

_PERSONAL_FOLDERS = (
    *("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *("HF_HOME", "HF_DATASETS_CACHE", "TORCH_HOME", "TORCH_EXTENSIONS_DIR"),
)
_ENTRIES_SEARCHED_FOR_LINKS = 20_000
_NEVER_OUTPUTS = {".git", "__pycache__", ".cache", ".venv", "site-packages", "dist-packages"}


@dataclass(frozen=True)
class Isolation:
    """What this system can keep apart for the runs of one check."""

    repository: Path
    viewed: tuple[Path, ...]
    """The folders of which each run has a copy-on-write view."""
    copied: tuple[str, ...]
    """The lent paths that each run gets a copy of, because no view of them can be had."""
    lent: tuple[Path, ...]
    """Where the lent files really are."""
    sites: tuple[Path, ...]

    @classmethod
    def of(cls, repository: Path, lent: Sequence[str], sides: Sequence[Side]) -> Self:
        targets = {name: list(_real_places(repository / name)) for name in lent}
        pythons = [word for side in sides for word in (side.python, *side.command[:1])]
        in_project = repository.glob("*/bin/python")
        sites = site_folders([*pythons, "python", "python3", *in_project])
        personal = (Path(os.environ[name]) for name in _PERSONAL_FOLDERS if os.environ.get(name))
        places = [place for found in targets.values() for place in found]
        holders = (place if place.is_dir() else place.parent for place in places)
        view = View(separable([repository, *personal, *holders, *sites]), Path())
        copied = tuple(name for name, found in targets.items() if not all(map(view.covers, found)))
        if copied:
            note("this system allows no private view of a folder, so lent files are copied")
        return cls(repository, tuple(view.folders), copied, tuple(places), tuple(sites))

    def copy_lent(self, tree: Path) -> None:
        """Replace the links to lent files that no view protects by copies."""
        for name in self.copied:
            (tree / name).unlink()
            source = self.repository / name
            (shutil.copytree if source.is_dir() else shutil.copy2)(source, tree / name)

    def unshared(self, trace: Trace) -> set[str]:
        """What a run wrote where others can see it."""
        apart = (*self.viewed, *shared_caches(), *map(Path, trace.own_folders))
        outside = (Path(path) for path in trace.written if Path(path).is_absolute())
        return {str(p) for p in outside if not any(p.is_relative_to(folder) for folder in apart)}


def _real_places(path: Path) -> Iterator[Path]:
    """Where a lent path lies, and where the links inside it lead."""
    yield path.resolve()
    entries = (Path(at, name) for at, *names in os.walk(path) for name in itertools.chain(*names))
    for entry in itertools.islice(entries, _ENTRIES_SEARCHED_FOR_LINKS):
        if entry.is_symlink() and entry.exists():
            yield entry.resolve()


class RunFiles:
    """One run's own copy of a checkout, its `{out}`, and its changes to the viewed folders."""

    def __init__(self, root: Path, side: Side, isolation: Isolation) -> None:
        self.root, self._isolation = root, isolation
        self.tree, self.out = root / "tree", root / "out"
        self.view = View(isolation.viewed, root / "view") if isolation.viewed else None
        shutil.copytree(side.tree, self.tree, symlinks=True)
        isolation.copy_lent(self.tree)
        self.out.mkdir()
        self._made_ns = self.out.stat().st_mtime_ns

    def outputs(self) -> Iterator[Path]:
        """The files that the run has written, but for caches and the settings in a home folder."""
        for folder, subfolders, names in os.walk(self.root):
            here = Path(folder)
            subfolders[:] = [name for name in subfolders if self._may_hold_outputs(here / name)]
            for path in (here / name for name in names):
                if path.is_file() and not path.is_symlink() and self._may_hold_outputs(path):
                    in_tree = path.is_relative_to(self.tree)
                    if not in_tree or path.stat().st_mtime_ns >= self._made_ns:
                        yield path

    def _may_hold_outputs(self, path: Path) -> bool:
        place, *rest = path.relative_to(self.root).parts
        if place != "view":
            return place in ("tree", "out") and path.name not in _NEVER_OUTPUTS
        real = Path("/", *rest)
        wanted = (self._isolation.repository, *self._isolation.lent)
        if any(folder.is_relative_to(real) for folder in wanted):
            return True
        in_project = any(real.is_relative_to(folder) for folder in wanted)
        return path.name not in _NEVER_OUTPUTS and (in_project or not path.name.startswith("."))

    def keep_outputs(self, folder: Path, *, move: bool) -> None:
        for path in list(self.outputs()):
            target = folder / path.relative_to(self.root)
            target.parent.mkdir(parents=True, exist_ok=True)
            (shutil.move if move else shutil.copy2)(path, target)

    def start_from(self, kept: Path) -> None:
        """Take over the files that `keep_outputs` kept of another run."""
        if kept.exists():
            shutil.copytree(kept, self.root, copy_function=shutil.copyfile, dirs_exist_ok=True)


class LeftBehind:
    """The files that earlier checks' runs wrote in places that could not be kept apart."""

    def __init__(self, file: Path) -> None:
        self._file = file
        try:
            stored = json.loads(file.read_bytes())["files"]
        except (OSError, ValueError, KeyError):
            stored = {}
        self.paths = {path for path, stamp in file_stamps(stored).items() if stamp == stored[path]}

    def add(self, paths: set[str]) -> None:
        stamps = {path: stamp for path, stamp in file_stamps(self.paths | paths).items() if stamp}
        if paths:
            with contextlib.suppress(OSError):
                self._file.write_text(json.dumps({"version": 1, "files": stamps}))
