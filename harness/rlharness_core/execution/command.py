"""A user's command line: its `{placeholders}` and its interpreter."""

import re
import shutil
import socket
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rlharness_core.records.errors import UsageError

OWN_PLACEHOLDERS = frozenset({"seed", "out", "port"})
"""The placeholders that rlharness fills for each run. All others take their value from `--set`."""

_PLACEHOLDER = re.compile(r"\{([\w.]+)\}")
_LAUNCHERS = ("torchrun", "torch.distributed.run", "accelerate", "accelerate.commands.launch")
_PYTHON = re.compile(r"python[\d.]*")


def placeholders(argv: Iterable[str]) -> set[str]:
    """The names of the placeholders in a command."""
    return {name for word in argv for name in _PLACEHOLDER.findall(word)}


def fill(argv: Iterable[str], values: Mapping[str, object]) -> list[str]:
    """Put in each `{name}` that has a value. A word stays one word, and other braces stay."""
    return [
        _PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), word) for word in argv
    ]


def free_port() -> int:
    """A loopback port that nothing listens on at this moment."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def find_interpreter(python: str | Path) -> str:
    """The absolute path of an interpreter that was given by path, by name or by environment."""
    found = shutil.which(Path(python, "bin", "python") if Path(python).is_dir() else python)
    if found is None:
        raise UsageError(f"{python} is not a Python interpreter; give its path or its environment")
    return str(Path(found).absolute())  # Resolving the link would leave its virtual environment.


def is_python(program: str) -> bool:
    """Whether a command's first word names a Python interpreter."""
    return bool(_PYTHON.fullmatch(Path(program).name))


def script_position(argv: Sequence[str]) -> int | None:
    """Where a command names the script that Python or a launcher runs."""
    starts_python = bool(argv) and (is_python(argv[0]) or Path(argv[0]).name in _LAUNCHERS)
    scripts = (at for at, word in enumerate(argv) if word.endswith(".py") and "=" not in word)
    at = next(scripts, None) if starts_python else None
    is_an_argument = "-m" in argv[:at] and not any(name in argv[:at] for name in _LAUNCHERS)
    return None if is_an_argument else at


def with_interpreter(argv: Sequence[str], python: str | None) -> list[str]:
    """Replace a leading `python` by the chosen interpreter, or by ours if PATH has none."""
    if is_python(argv[0]):
        if python:
            return [python, *argv[1:]]
        if argv[0] in ("python", "python3") and not shutil.which(argv[0]):
            return [sys.executable, *argv[1:]]
    return list(argv)
