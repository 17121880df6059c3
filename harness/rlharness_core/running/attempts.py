"""Keep what a command's earlier attempt left under `{out}`, in case the next one overwrites it."""

import contextlib
import filecmp
import itertools
import shutil
from pathlib import Path

from rlharness_core.execution.watchdog import remove_folder
from rlharness_core.records.errors import UsageError
from rlharness_core.records.progress import note


def back_up(out: Path) -> Path | None:
    """Copy the folder, if anything is in it. The files also stay, for the script to go on from."""
    if not any(out.glob("*")):
        return None
    names = (out.with_name(f"{out.name}-attempt-{number}") for number in itertools.count(1))
    backup = next(name for name in names if not name.exists())
    try:
        return Path(shutil.copytree(out, backup, symlinks=True))
    except OSError as error:
        remove_folder(backup)
        raise UsageError(
            f"the files in {out} cannot be copied, and another attempt might overwrite them; "
            "free some disk space, or move them"
        ) from error


def drop_unchanged(backup: Path, out: Path) -> None:
    """Leave in a backup only what the attempt since has changed or removed."""
    for kept in [*sorted(backup.rglob("*"), reverse=True), backup]:
        now = out / kept.relative_to(backup)
        with contextlib.suppress(OSError):
            if kept.is_dir() and not kept.is_symlink():
                kept.rmdir()
            elif filecmp.cmp(kept, now):
                kept.unlink()
    if backup.exists():
        note(f"note: the files that this attempt overwrote are kept in {backup}")
