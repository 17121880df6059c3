"""Load the probe into every Python process of a command, also where PYTHONPATH is replaced."""

import os
import shlex
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import rlharness_core.probe
from rlharness_core.probe.wire.options import OPTIONS_VARIABLE, ProbeOptions

BOOT_FOLDER = str(Path(rlharness_core.probe.__file__).parent / "boot")
SCRIPT_RUNNER = f"{BOOT_FOLDER}/_rlharness_script.py"
START_UP_FILE = "rlharness-probe.pth"


def probe_variables(options: ProbeOptions, source_roots: Iterable[Path | str]) -> dict[str, str]:
    """The environment variables that load the probe and put `source_roots` first."""
    own = [BOOT_FOLDER, *map(str, source_roots)]
    inherited = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    saved = replace(options, import_path=own).save()
    return {"PYTHONPATH": os.pathsep.join([*own, *inherited]), OPTIONS_VARIABLE: str(saved)}


def site_folders(interpreters: Iterable[str | Path | None]) -> list[Path]:
    """The folders from which these interpreters read `.pth` files at start-up."""
    found = (shutil.which(python) for python in interpreters if python)
    prefixes = {Path(python).absolute().parent.parent for python in found if python}
    return [f.resolve() for prefix in prefixes for f in prefix.glob("lib/python3*/*-packages")]


def add_start_up_file(folder: Path) -> None:
    """Put a `.pth` file that loads the probe into a view's changes to a site folder."""
    line = (
        f"import sys; sys.flags.ignore_environment or {BOOT_FOLDER!a} in sys.path "
        f"or sys.path.insert(0, {BOOT_FOLDER!a})\n"
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / START_UP_FILE).write_text(line)


def path_with_wrappers(path: str, folder: Path) -> str:
    """A PATH whose `python` puts the probe back on PYTHONPATH, for a run that has no view."""
    folder.mkdir(exist_ok=True)
    for name in ("python", "python3"):
        if real := shutil.which(name, path=path):
            variable = f'PYTHONPATH={shlex.quote(BOOT_FOLDER)}"${{PYTHONPATH:+:$PYTHONPATH}}"'
            (folder / name).write_text(f'#!/bin/sh\n{variable} exec {shlex.quote(real)} "$@"\n')
            (folder / name).chmod(0o755)
    return f"{folder}{os.pathsep}{path}"
