"""Choose which of the files under a command's `{out}` become artifacts of its run."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from rlharness_core.records.file_set import FileSet
from rlharness_core.records.secrets import Secrets, find_secrets
from rlharness_core.records.snapshot import OUT_FOLDER

MAX_BYTES, MAX_FILES = 100_000_000, 1000
"""Of one run. That holds the policies of classic control, MuJoCo and Atari many times over."""
_LARGEST_CONFIG_BYTES = 1 << 16
_NOT_IN_A_URL = frozenset("%#?\\")
"""A server would take these for a part of the address."""


def copy_artifacts(out: Path, files: FileSet, secrets: Secrets) -> dict[str, list[str]]:
    """Copy the newest files that fit. Returns the names of the others, by the reason."""
    left_out: dict[str, list[str]] = {}
    room_bytes, room_files = MAX_BYTES, MAX_FILES
    for path in sorted(_own_files(out), key=lambda path: -path.stat().st_mtime_ns):
        name, size = path.relative_to(out).as_posix(), path.stat().st_size
        if size > room_bytes or not room_files:
            reason = f"over {MAX_BYTES // 10**6} MB or {MAX_FILES:,} files in all"
        elif not name.isprintable() or _NOT_IN_A_URL.intersection(name):
            reason = "a name that MLflow does not take"
        elif _holds_secret(path.read_bytes(), secrets):
            reason = "a secret in it"
        else:
            (copy := files.folder / OUT_FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
            room_bytes, room_files = room_bytes - size, room_files - 1
            continue
        left_out.setdefault(reason, []).append(name)
    return left_out


def _own_files(folder: Path) -> Iterator[Path]:
    """Without hidden files, and without links, which may lead to any file of the user's."""
    for path in sorted(folder.iterdir()):
        if path.is_symlink() or path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _own_files(path)
        elif path.is_file():
            yield path


def _holds_secret(data: bytes, secrets: Secrets) -> bool:
    values = list(secrets.values())
    if len(data) <= _LARGEST_CONFIG_BYTES:
        values += find_secrets(texts=[data.decode(errors="replace")]).values()
    return any(value.encode(errors="surrogateescape") in data for value in values)
