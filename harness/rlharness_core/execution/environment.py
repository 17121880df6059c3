"""The environment variables of every process that runs the user's code."""

import os
from pathlib import Path

from rlharness_core.sources.git import REPOSITORY_VARIABLES

LINEAGE_VARIABLE = "RLHARNESS_LINEAGE"
"""Holds a token for each of our processes that a process descends from."""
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

VOLATILE = frozenset(
    """
    _ PWD OLDPWD SHLVL TMPDIR GPG_TTY STY TMUX TMUX_PANE WINDOWID TERM TERMCAP TERM_SESSION_ID
    ITERM_SESSION_ID GNOME_TERMINAL_SCREEN GNOME_TERMINAL_SERVICE DBUS_SESSION_BUS_ADDRESS
    SSH_AUTH_SOCK SSH_AGENT_PID SSH_CLIENT SSH_CONNECTION SSH_TTY XDG_SESSION_ID
    VSCODE_GIT_IPC_HANDLE VSCODE_IPC_HOOK_CLI PYTEST_CURRENT_TEST PYTEST_XDIST_TESTRUNUID
    COLUMNS LINES DASK_PARENT __DASK_PARENT_PID DASK_INTERNAL_INHERIT_CONFIG
    GITHUB_ACTION GITHUB_ENV GITHUB_OUTPUT GITHUB_PATH GITHUB_STATE GITHUB_STEP_SUMMARY GITHUB_SHA
    GITHUB_RUN_ATTEMPT GITHUB_RUN_ID GITHUB_RUN_NUMBER RUNNER_TRACKING_ID
    """.split()  # noqa: SIM905
)
"""They differ from one terminal, test or CI job to the next, so they count as a run's inputs only
if its own Python code reads them. Every other variable always counts."""
TRACKER_SWITCHES = {
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "COMET_AUTO_LOG_DISABLE": "true",
    "COMET_START_ONLINE": "false",
    "COMET_ERROR_TRACKING_ENABLE": "false",
    "COMET_INTERNAL_REPORTING": "false",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "MLFLOW_TRACKING_URI": "",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
"""The environment variables of a hidden run."""


def pinned_environment(python: str | None = None) -> dict[str, str]:
    """The user's own variables with `PINNED`, and with a chosen interpreter first on the PATH."""
    variables = {key: value for key, value in os.environ.items() if key not in REPOSITORY_VARIABLES}
    if python:
        variables["PATH"] = os.pathsep.join([str(Path(python).parent), variables.get("PATH", "")])
    return variables | PINNED


def lasting_variables() -> dict[str, str]:
    """Those that a run gets, apart from the volatile ones."""
    passing = {*VOLATILE, LINEAGE_VARIABLE}
    return {key: value for key, value in pinned_environment().items() if key not in passing}
