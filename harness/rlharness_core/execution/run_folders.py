"""A run's own folders: its copy of the code, its `{out}`, and where its other writes are sent."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from rlharness_core.execution.containment import Containment, layers_in, wants_supervisor
from rlharness_core.execution.environment import TRACKER_SWITCHES
from rlharness_core.execution.sandbox.paths import Resolver
from rlharness_core.execution.sandbox.plan import Plan, is_within
from rlharness_core.execution.watchdog import lasting_scratch_folder, remove_folder
from rlharness_core.probe.wire.files import OWN_PACKAGE, SHARED_MEMORY
from rlharness_core.sources.code import Code
from rlharness_core.sources.files import copy_tree

ELSEWHERE = "view"
"""Among a run's kept outputs, the folder of what it wrote by absolute paths."""
_PERSONAL_FOLDERS = (
    *("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *("HF_HOME", "HF_HUB_CACHE", "HF_XET_CACHE", "HF_DATASETS_CACHE", "UV_CACHE_DIR"),
    *("TORCH_HOME", "TORCH_EXTENSIONS_DIR", "MPLCONFIGDIR", "NUMBA_CACHE_DIR", "CUDA_CACHE_PATH"),
)
_NEVER_OUTPUTS = {".git", "__pycache__", ".cache", ".venv", "site-packages", "dist-packages"}


def download_caches() -> list[Path]:
    """Where libraries keep downloads. It would be slow to fill them anew for each run."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    hugging_face = Path(os.environ.get("HF_HOME") or cache / "huggingface")
    folders = (
        os.environ.get("HF_HUB_CACHE") or hugging_face / "hub",
        os.environ.get("HF_XET_CACHE") or hugging_face / "xet",
        Path(os.environ.get("TORCH_HOME") or cache / "torch", "hub"),
        os.environ.get("UV_CACHE_DIR") or cache / "uv",
    )
    return [Path(folder).expanduser().absolute() for folder in folders]


def may_be_output(path: str, projects: Iterable[str]) -> bool:
    """Caches are no outputs, nor are the settings that tools keep in hidden folders elsewhere."""
    project = next((folder for folder in projects if is_within(path, [folder])), None)
    names = path.removeprefix(project or "").split("/")
    is_hidden = project is None and any(name.startswith(".") for name in names)
    return not is_hidden and _NEVER_OUTPUTS.isdisjoint(names)


class RunFolders:
    """For a run that the user asked for, which writes wherever it likes."""

    view: Path | None = None
    """The folder that receives the changes to the viewed ones, below their absolute paths."""
    sees_own_version = False
    """Whether the project's own path leads to the files of the run's code."""

    def __init__(self, root: Path, code: Code, out: Path | None) -> None:
        self.root, self.out, self.temporary = root, out or root / "out", root / "tmp"
        self.tree = code.tree if code.in_place else root / "tree"
        if not code.in_place:
            copy_tree(code.tree, self.tree)
        for made in (self.tree / code.folder, self.out, self.temporary):
            made.mkdir(parents=True, exist_ok=True)
        self._made_ns = self.temporary.stat().st_mtime_ns

    def variables(self) -> dict[str, str]:
        return {}

    def plan(self, trace_folder: Path, shared: Sequence[Path]) -> Plan:
        """`shared` are further folders of ours that it writes to."""
        return Plan(str(trace_folder), wants_supervisor())

    def lasting(self, written: set[str]) -> set[str]:
        """Which of the paths that it wrote stay written."""
        return written

    def close(self, written: set[str]) -> None:
        """Call before the root is removed."""

    def outputs(self, written: set[str], *, earlier_too: bool = False) -> dict[str, Path]:
        """The files that it wrote, by their names below `out`, `tree` and `ELSEWHERE`.

        With `earlier_too`, also those that were under `{out}` before it started.
        """
        found = {
            f"out{path.removeprefix(str(self.out))}": Path(path)
            for path, status in _files(str(self.out), stat.S_ISREG)
            if earlier_too or status.st_ctime_ns >= self._made_ns
        }
        for path in sorted(written):
            is_own = is_within(path, [str(self.out), str(self.temporary)])
            if not is_own and may_be_output(path, [str(self.tree)]) and Path(path).is_file():
                in_tree = path.removeprefix(f"{self.tree}/")
                found[f"{ELSEWHERE}{path}" if in_tree == path else f"tree/{in_tree}"] = Path(path)
        return found


class HiddenFolders(RunFolders):
    """For a hidden run. It writes through a view where there is one, and else into a mirror."""

    def __init__(
        self, root: Path, code: Code, containment: Containment, named: Iterable[Path]
    ) -> None:
        """`named` are the paths that its command names."""
        super().__init__(root, code, None)
        self._containment, self._mirror = containment, root / ".mirror"
        self._changes = root / ".changes"
        self.view = self._changes if containment.viewed else None
        self._personal = {n: Path(os.environ[n]) for n in _PERSONAL_FOLDERS if os.environ.get(n)}
        lent = {name: (self.tree / name).readlink() for name in code.lent}
        self._projects = [os.path.realpath(p) for p in (code.origin, *lent.values()) if p]
        places = [Path(tempfile.gettempdir()), *map(Path, self._projects), *named]
        for place in sorted([*self._personal.values(), *lent.values()]):
            self._stand_in(place)
        for place in filter(containment.covers, [*places, *self._personal.values()]):
            # A view in a user namespace cannot itself copy the folders that root owns.
            existing = next(p for p in (place, *place.parents) if os.path.isdir(p))  # noqa: PTH112
            self.in_view(existing.resolve()).mkdir(parents=True, exist_ok=True)
        for name, target in lent.items():
            (self.tree / name).unlink()
            (self.tree / name).symlink_to(self._path_for(target))
        self._own_links = {self.tree / name for name in lent}
        self._placed: set[str] = set()
        if code.origin and containment.covers(code.origin):
            with contextlib.suppress(OSError):
                self._place_own_version(code.origin, code.differing)
                self.sees_own_version = True
        self._source = code.tree

    def in_view(self, path: Path) -> Path:
        """Where a change to this real path goes."""
        return Path(f"{self._changes}{path}")

    def _path_for(self, path: Path) -> Path:
        """The path by which the run reaches this one without changing it."""
        needs_mirror = self._containment.supervised and not self._containment.covers(path)
        return Path(f"{self._mirror}{path}") if needs_mirror and path.is_absolute() else path

    def _stand_in(self, path: Path) -> None:
        link = self._path_for(path)
        if link != path and not any(above.is_symlink() for above in (link, *link.parents)):
            link.parent.mkdir(parents=True, exist_ok=True)
            if path.exists():
                link.symlink_to(path)

    def _place_own_version(self, project: Path, names: Iterable[str]) -> None:
        for name in names:
            own, placed = self.tree / name, self.in_view(project / name)
            if is_within(str(project / name), [OWN_PACKAGE]) or own.is_dir():
                continue
            placed.parent.mkdir(parents=True, exist_ok=True)
            if os.path.lexists(own):
                self._placed.add(str(shutil.copy2(own, placed, follow_symlinks=False)))
            elif os.path.lexists(project / name):
                os.mknod(placed, stat.S_IFCHR)  # To an overlay, this says that the file is gone.

    def variables(self) -> dict[str, str]:
        kernels = lasting_scratch_folder("kernels-")  # The hidden runs compile each only once.
        return {
            **{name: str(self._path_for(path)) for name, path in self._personal.items()},
            **TRACKER_SWITCHES,
            "TMPDIR": str(self.temporary),
            "TORCHINDUCTOR_CACHE_DIR": str(kernels / "inductor"),
            "TRITON_CACHE_DIR": str(kernels / "triton"),
        }

    def plan(self, trace_folder: Path, shared: Sequence[Path]) -> Plan:
        caches = [folder for folder in download_caches() if folder.is_dir()]
        own = (self.root, trace_folder, lasting_scratch_folder("kernels-"), *shared, *caches)
        viewed, supervised = self._containment
        work = Path(tempfile.mkdtemp(prefix=".work-", dir=self.root))
        return Plan(
            str(trace_folder),
            supervised,
            hidden=bool(viewed or supervised),
            own=list(dict.fromkeys(map(os.path.realpath, own))),
            layers=layers_in(self._changes, work, viewed),
            mirror=str(self._mirror) if self._mirror.exists() else "",
        )

    def lasting(self, written: set[str]) -> set[str]:
        shared = [*map(os.path.realpath, download_caches()), SHARED_MEMORY]
        return {path for path in written if is_within(path, shared)}

    def close(self, written: set[str]) -> None:
        for path in written:
            if path.rpartition("/")[0] == SHARED_MEMORY:
                remove_folder(path)
                with contextlib.suppress(OSError):
                    Path(path).unlink()
        # A cache that did not exist could not be shared. From now on it is.
        for cache in download_caches():
            for private in (self.in_view(cache.resolve()), self._path_for(cache)):
                if not cache.exists() and private.is_dir() and any(private.iterdir()):
                    with contextlib.suppress(OSError):
                        cache.parent.mkdir(parents=True, exist_ok=True)
                        shutil.move(private, cache)

    def start_from(self, kept: Path) -> None:
        """Take over the files that `keep_outputs` kept of another run."""
        for file in (path for path in kept.rglob("*") if path.is_file() or path.is_symlink()):
            first, *rest = file.relative_to(kept).parts
            target = self.root.joinpath(first, *rest)
            if first == ELSEWHERE:
                real = Path("/", *rest)
                target = self.in_view(real) if self._containment.covers(real) else self._own(real)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            shutil.copyfile(file, target, follow_symlinks=False)

    def _own(self, path: Path) -> Path:
        """Its place in the mirror, with real folders above it."""
        resolver = Resolver(Plan("", supervised=True, mirror=str(self._mirror)), lambda _: None)
        return Path(resolver.resolve(f"{self._mirror}{path}", follow=False))

    def outputs(self, written: set[str], *, earlier_too: bool = False) -> dict[str, Path]:
        """All of them are in its root, also those that no supervisor saw it write."""
        return {name: Path(path) for name, path in self._new_files(stat.S_ISREG)}

    def links(self) -> dict[str, Path]:
        """The links that it made, named as its outputs are."""
        found = {name: Path(path) for name, path in self._new_files(stat.S_ISLNK)}
        return {
            name: path
            for name, path in found.items()
            # The mirror is made of links to the real files.
            if path not in self._own_links and path != Path(f"{self._mirror}{path.readlink()}")
        }

    def _new_files(self, is_wanted: Callable[[int], bool]) -> Iterator[tuple[str, str]]:
        caches = list(map(os.path.realpath, download_caches()))
        for top in self.root.iterdir():
            is_tree, is_elsewhere = top == self.tree, top in (self._changes, self._mirror)
            if top == self.temporary or top.name.startswith(".work-"):
                continue
            for path, status in _files(str(top), is_wanted):
                name = path.removeprefix(str(top))
                is_old = status.st_mtime_ns < self._made_ns
                if is_elsewhere:
                    is_output = may_be_output(name, self._projects) and not is_within(name, caches)
                    if is_output and not (is_old and path in self._placed):
                        yield f"{ELSEWHERE}{name}", path
                    continue
                is_copy = is_old and is_tree and os.path.lexists(f"{self._source}{name}")
                if not is_copy and may_be_output(path, [str(top)]):
                    yield f"{top.name}{name}", path


def _files(path: str, is_wanted: Callable[[int], bool]) -> Iterator[tuple[str, os.stat_result]]:
    """`is_wanted` is given each file's mode. No link is followed."""
    with contextlib.suppress(OSError):
        status = os.lstat(path)
        if is_wanted(status.st_mode):
            yield path, status
        elif stat.S_ISDIR(status.st_mode):
            for name in os.listdir(path):  # noqa: PTH208 (a checkout may have many files)
                yield from _files(f"{path}/{name}", is_wanted)
