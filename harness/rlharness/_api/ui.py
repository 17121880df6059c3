"""`rlharness.ui`."""

import contextlib
import os
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from http.client import HTTPConnection, HTTPException

from rlharness_core.execution.process import Process
from rlharness_core.records.errors import UsageError
from rlharness_core.records.progress import note
from rlharness_core.records.secrets import without_credentials
from rlharness_core.tracking.store import open_store
from rlharness_core.tracking.tracker import PRIVATE_BY_DEFAULT, StoreError

HOST, DEFAULT_PORT = "127.0.0.1", 5000


def ui(*, port: int | None = None, on_ready: Callable[[str], None] | None = None) -> str:
    """Serve the store in MLflow's web interface, on this machine only, until Ctrl-C.

    Returns its URL. With `MLFLOW_TRACKING_URI` at a server, that server's URL comes at once.

    Args:
        port: By default 5000, or any free port if that is taken.
        on_ready: Gets a link to the newest group once that answers. By default it is printed.
    """
    tracker = open_store().tracker
    uri = tracker.uri
    if uri.startswith(("http://", "https://")):
        return without_credentials(uri)
    port = _free_port(port)
    url = f"http://{HOST}:{port}"
    # MLflow otherwise opens on its pages for language models, which show no runs.
    page = f"#/experiments/{tracker.newest_experiment_id()}/runs?workflowType=machine_learning"
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--workers", "1"]
    command += ["--host", HOST, "--port", str(port), "--no-serve-artifacts"]
    # Given by variable, since a database URL may hold a password that `ps` would show.
    env = {
        **PRIVATE_BY_DEFAULT,
        **os.environ,
        "MLFLOW_BACKEND_STORE_URI": uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with tempfile.TemporaryFile() as log:
        server = Process(command, env=env, output=log)
        try:
            while server.exit_code() is None and not _answers(port):
                time.sleep(0.2)
            if server.exit_code() is None:
                (on_ready or _announce)(f"{url}/{page}")
            while (exit_code := server.exit_code(timeout_seconds=60)) is None:
                pass
            if exit_code > 0:
                log.seek(0)
                last_lines = log.read().decode(errors="replace").splitlines()[-3:]
                raise StoreError(
                    f"MLflow's server stopped: {without_credentials(' '.join(last_lines))}"
                )
        except KeyboardInterrupt:
            pass
        finally:
            server.kill()
    return url


def _announce(url: str) -> None:
    note(f"MLflow is at {url} (Ctrl-C stops it)")


def _free_port(wanted: int | None) -> int:
    if wanted is not None and not 0 < wanted < 2**16:
        raise UsageError(f"--port must be from 1 to 65535, not {wanted}")
    for port in [wanted] if wanted else [DEFAULT_PORT, 0]:
        with contextlib.suppress(OSError), socket.create_server((HOST, port)) as listener:
            return int(listener.getsockname()[1])
    raise UsageError(f"port {wanted} is taken or not allowed; choose another with --port")


def _answers(port: int) -> bool:
    with contextlib.closing(HTTPConnection(HOST, port, timeout=2)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
