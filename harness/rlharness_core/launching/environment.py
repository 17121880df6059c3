"""The environment variables of every process that runs the user's code."""

import os
from pathlib import Path

from rlharness_core.sources.git import REPOSITORY_VARIABLES

PINNED = {
    "PYTHONHASHSEED": "0",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "NUMEXPR_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
}
"""The order of a sum depends on these, so a run repeats itself only if they stay the same."""


def pinned_environment(python: str | None = None) -> dict[str, str]:
    """The user's own variables with `PINNED`, and with a chosen interpreter first on the PATH."""
    variables = {key: value for key, value in os.environ.items() if key not in REPOSITORY_VARIABLES}
    if python:
        variables["PATH"] = os.pathsep.join([str(Path(python).parent), variables.get("PATH", "")])
    return variables | PINNED
