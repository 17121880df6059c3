"""Whether everything that went into an earlier run is still the same, so that it can be reused.

What is known before a run goes into a key. The files that it then used are recorded with their
stamps. The cache of a check and the reuse of finished seeds both go by these two.
"""

import functools
import hashlib
import json
import os
import platform
import re
import stat
from collections.abc import Iterable
from pathlib import Path

# They differ from one terminal, test, batch job or CI job to the next.
_VOLATILE = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|STY|WINDOW(ID)?|TMPDIR|GPG_TTY|RLHARNESS_LINEAGE"
    r"|TERM.*|TMUX.*|(PYTEST|GITHUB|RUNNER|ACTIONS|SSH|XDG|VSCODE"
    r"|DBUS|ITERM|GNOME_TERMINAL|DASK|__DASK)_.*"
)
_OWN_CODE = Path(__file__).parent.parent

Stamps = dict[str, list[int] | None]
"""The size and modification time of each path. It is None where there is no such file."""


def input_key(*inputs: object) -> str:
    """A digest of `inputs`, the machine, the environment variables and rlharness's own code."""
    variables = {key: value for key, value in os.environ.items() if not _VOLATILE.fullmatch(key)}
    return digest_of(inputs, variables, platform.uname()[:5], _own_code())


@functools.cache
def _own_code() -> str:
    return digest_of(file_stamps(map(str, _OWN_CODE.rglob("*.py"))))


def digest_of(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def file_stamps(paths: Iterable[str]) -> Stamps:
    return {path: _stamp(path) for path in paths}


def _stamp(path: str) -> list[int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116 (a run uses thousands of files, and pathlib is slow)
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns] if stat.S_ISREG(status.st_mode) else None
