"""Private views of folders: a run reads the real files, and what it writes only it can see."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from rlharness_core.launching import mounting
from rlharness_core.launching.watchdog import scratch_folder

NO_VIEWS_VARIABLE = "RLHARNESS_NO_MOUNTS"
"""Set it where mounting works but is not wanted."""


@dataclass(frozen=True)
class View:
    folders: Sequence[Path]
    """As `separable` gave them."""
    changes: Path
    """Receives what is written to each folder, below that folder's own absolute path."""

    def covers(self, path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in self.folders)

    def changes_to(self, path: Path) -> Path:
        return self.changes / path.relative_to(path.anchor)

    def around(self, argv: Sequence[str]) -> list[str]:
        """The command that runs `argv` in this view."""
        return [sys.executable, "-I", "-S", mounting.__file__, self.table(), *argv]

    def table(self) -> str:
        """What `mounting.enter` takes. This makes the folders that it names."""
        layers = []
        for number, folder in enumerate(self.folders):
            upper, work = self.changes_to(folder), Path(f"{self.changes}-work", str(number))
            for made in (upper, work):
                made.mkdir(parents=True, exist_ok=True)
            layers.append([str(folder), str(upper), str(work)])
        shared = [
            f for f in (_temporary_folder(), *shared_caches()) if self.covers(f) and f.is_dir()
        ]
        return json.dumps({"layers": layers, "shared": list(map(str, shared))})


def shared_caches() -> list[Path]:
    """Where libraries keep downloads and compiled kernels, under names that their content gives.

    One run cannot mislead another through these, and it would be slow to fill them each time.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    hugging_face = Path(os.environ.get("HF_HOME") or cache / "huggingface")
    folders = (
        os.environ.get("HF_HUB_CACHE") or hugging_face / "hub",
        os.environ.get("HF_XET_CACHE") or hugging_face / "xet",
        Path(os.environ.get("TORCH_HOME") or cache / "torch", "hub"),
        os.environ.get("TRITON_CACHE_DIR") or "~/.triton",
        os.environ.get("UV_CACHE_DIR") or cache / "uv",
        compiler_cache(),
    )
    return [Path(folder).expanduser().resolve() for folder in folders]


def compiler_cache() -> Path:
    default = _temporary_folder() / f"torchinductor_{os.getuid()}"
    return Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR") or default)


def _temporary_folder() -> Path:
    return Path(tempfile.gettempdir()).resolve()


def separable(folders: Iterable[Path]) -> list[Path]:
    """The outermost of these folders for which a view works on this system."""
    if sys.platform != "linux" or os.environ.get(NO_VIEWS_VARIABLE):
        return []
    # A view would hide whatever is mounted inside the folder.
    mounts = [Path(partition.mountpoint) for partition in psutil.disk_partitions(all=True)]
    outermost: list[Path] = []
    for folder in sorted({folder.resolve() for folder in folders if folder.is_dir()}):
        holds_mounts = any(folder in mount.parents for mount in mounts)
        covered = any(folder.is_relative_to(outer) for outer in outermost)
        if not (holds_mounts or covered or folder == _temporary_folder()):
            outermost.append(folder)
    with scratch_folder() as scratch:
        trial = subprocess.run(View(outermost, scratch / "view").around(()), capture_output=True)
    return [] if trial.returncode else [Path(json.loads(n)) for n in trial.stdout.splitlines()]
