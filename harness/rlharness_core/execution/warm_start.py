"""Start a Python script as a fork of a process that has imported torch, which saves seconds.

Wherever that could differ from a fresh interpreter, the script is started in the ordinary way.
"""

import atexit
import contextlib
import json
import os
import select
import shutil
import socket
import subprocess
import sys
import threading
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlharness_core.execution import fork_server
from rlharness_core.execution.command import is_python
from rlharness_core.execution.environment import LINEAGE_VARIABLE, pinned_environment
from rlharness_core.execution.inputs import input_key, stamps_of
from rlharness_core.execution.killing import kill_family
from rlharness_core.execution.process import Process
from rlharness_core.execution.sandbox.plan import Plan
from rlharness_core.execution.watchdog import scratch_folder
from rlharness_core.probe.wire.machine import describe_gpus
from rlharness_core.records.snapshot import OUTPUT_FILE
from rlharness_core.sources.code import Code

COLD_START_VARIABLE = "RLHARNESS_COLD_START"
"""Set it to start every run in a fresh interpreter."""
_LONGEST_ADDRESS_BYTES = 100
_MOST_SERVERS = 4
"""Two interpreters, each under two hash seeds."""


class ForkedProcess:
    """As `Process`, for a child of the fork server."""

    def __init__(self, connection: socket.socket, token: str) -> None:
        self._connection, self._token = connection, token
        self._replies = connection.makefile("rb", buffering=0)
        self._exit_code: int | None = None
        self.pid = int(self._replies.readline())

    def exit_code(self, timeout_seconds: float = 0) -> int | None:
        if (
            self._exit_code is None
            and select.select([self._connection], [], [], timeout_seconds)[0]
        ):
            self._exit_code = int(self._replies.readline() or -9)
        return self._exit_code

    def kill(self) -> None:
        if self._token:
            reused = self.exit_code() is not None and Path(f"/proc/{self.pid}").exists()
            kill_family(None if reused else self.pid, self._token)
            self._token, self._exit_code = "", self.exit_code(1.0) or self._exit_code or -9
            self._replies.close()
            self._connection.close()


class _ForkServer(contextlib.ExitStack):
    """It starts importing when this is made, and ends by itself once it has been idle a while."""

    def __init__(self, python: str, chosen: str | None, hash_seed: str) -> None:
        super().__init__()
        self._loaded: dict[str, Any] | None = None
        self.token = ""
        self._address = str((scratch := self.enter_context(scratch_folder())) / "fork")
        self._process: Process | None = None
        if len(os.fsencode(self._address)) > _LONGEST_ADDRESS_BYTES:
            return
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self._address)
            listener.listen()
            self._process = Process(
                [python, fork_server.__file__, str(listener.fileno())],
                env=pinned_environment(chosen)
                | {"PYTHONUNBUFFERED": "1", "PYTHONHASHSEED": hash_seed, "TMPDIR": str(scratch)},
                cwd=Path("/"),
                output=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
            )
        self.callback(self._process.kill)
        self.token = self._process.token

    def send(self, message: object) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(self._address)
            connection.sendall(json.dumps(message).encode() + b"\n")
        except OSError:
            connection.close()
            raise
        return connection

    def loaded(self) -> dict[str, Any]:
        """Its files with their stamps, and its packages. Empty if it failed. This waits for it."""
        with _lock:
            if self._loaded is None:
                self._loaded = {}
                with contextlib.suppress(OSError, ValueError), self.send(None) as connection:
                    self._loaded = json.loads(connection.makefile().readline())
            return self._loaded

    @property
    def has_ended(self) -> bool:
        """Whether it worked and is gone. An idle one may end before it was asked anything."""
        code = self._process.exit_code() if self._process else None
        return code == 0 or (code is not None and bool(self._loaded))

    @property
    def is_outdated(self) -> bool:
        """Whether a package has been replaced under it."""
        return bool(self._loaded) and self.loaded()["files"] != stamps_of(self.loaded()["files"])


_servers: dict[str, _ForkServer] = {}
_lock = threading.RLock()
"""Checks that run side by side share the servers."""


@atexit.register
def _close_servers() -> None:
    while _servers:
        _servers.popitem()[1].close()


def warm_up(argv: Sequence[str], chosen: str | None, hash_seed: int = 0) -> None:
    """Call before a series of runs. If they can be forked, torch is imported in the meantime."""
    with _lock:
        for key in [key for key, server in _servers.items() if server.is_outdated]:
            _servers.pop(key).close()
        _server_for(argv, chosen, str(hash_seed))


def _server_for(argv: Sequence[str], chosen: str | None, hash_seed: str) -> _ForkServer | None:
    is_plain = is_python(argv[0]) and len(argv) > 1 and (argv[1] == "-m" or argv[1].endswith(".py"))
    # Forking is not safe once CUDA may have been touched, nor on other systems.
    if (
        not is_plain
        or sys.platform != "linux"
        or os.environ.get(COLD_START_VARIABLE)
        or describe_gpus()
    ):
        return None
    relative = [e for e in os.environ.get("PYTHONPATH", "").split(os.pathsep) if e and e[0] != "/"]
    python = shutil.which(argv[0], path=pinned_environment(chosen).get("PATH"))
    if python is None or python[0] != "/" or relative or "PYTHONSAFEPATH" in os.environ:
        return None
    key = input_key(python, chosen, hash_seed)
    if key in _servers and _servers[key].has_ended:
        _servers.pop(key).close()
    _servers[key] = _servers.pop(key) if key in _servers else _ForkServer(python, chosen, hash_seed)
    while len(_servers) > _MOST_SERVERS:
        _servers.pop(next(iter(_servers))).close()
    return _servers[key]


def forked(
    argv: Sequence[str],
    chosen: str | None,
    env: Mapping[str, str],
    code: Code,
    plan: Plan,
    printed: str,
) -> ForkedProcess | None:
    """None if the command needs a fresh interpreter. `code` has the run's own tree.

    `printed` names the file beside the trace that gets its standard output.
    """
    with _lock:
        server = _server_for(argv, chosen, env["PYTHONHASHSEED"])
    tree, cwd = code.tree, code.tree / code.folder
    if server is None:
        return None
    if not (loaded := server.loaded()) or not (argv[1] == "-m" or (cwd / argv[1]).is_file()):
        return None
    # The project may have its own version of a module that the server has imported.
    folders = [cwd if argv[1] == "-m" else (cwd / argv[1]).parent]
    folders += [Path(entry) for entry in env["PYTHONPATH"].split(os.pathsep)[1:]]
    own = {
        name.partition(".")[0] for f in folders if f.is_relative_to(tree) for name in _modules_in(f)
    }
    in_project = (f for f in loaded["files"] if f.startswith(f"{code.origin}/"))
    if own & {*loaded["packages"], "sitecustomize"} or any(
        "-packages/" not in f for f in in_project
    ):
        return None
    token = uuid.uuid4().hex
    lineage = f"{os.environ.get(LINEAGE_VARIABLE, '')}:{token}:{server.token}"
    run = {"argv": argv, "env": {**env, LINEAGE_VARIABLE: lineage}, "plan": plan}
    run |= {"cwd": str(cwd), "output": f"{plan.trace_folder}/{OUTPUT_FILE}", "tree": str(tree)}
    run["printed"] = f"{plan.trace_folder}/{printed}"
    try:
        return ForkedProcess(server.send(run), token)
    except (OSError, ValueError):
        return None


def _modules_in(folder: Path) -> list[str]:
    files = (*folder.glob("*.py"), *folder.glob("*.so"))
    return [path.name for path in (*files, *(p.parent for p in folder.glob("*/__init__.py")))]
