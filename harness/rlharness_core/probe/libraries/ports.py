"""Give each run its own ports for torch's rendezvous, whatever port its command asks for."""

import contextlib
import os
import socket
from pathlib import Path
from typing import Any

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
"""Any other address may be known to other machines, which expect the port that was asked for."""


def separate_ports(torch: Any, folder: str) -> None:
    """A check runs several copies of one command at once, and only one could have a fixed port."""
    if not torch.distributed.is_available():
        return
    store_class = torch.distributed.TCPStore
    original = store_class.__init__

    def init(store: Any, *args: Any, **kwargs: Any) -> None:
        kwargs.update(zip(("host_name", "port"), args, strict=False))
        host, port = kwargs.pop("host_name"), kwargs.pop("port")
        if host in _LOOPBACK and port and kwargs.get("master_listen_fd") is None:
            port = _port_for(folder, port)
        original(store, host, port, *args[2:], **kwargs)
        # A port that the system chose is passed on as it is, so it must stand for itself.
        with contextlib.suppress(FileExistsError):
            Path(folder, f"port-{store.port}").symlink_to(str(store.port))

    store_class.__init__ = init


def _port_for(folder: str, asked: int) -> int:
    """The first of the run's processes to ask picks a free port, and a link tells the others."""
    link = Path(folder, f"port-{asked}")
    with socket.socket() as listener, contextlib.suppress(FileExistsError):
        listener.bind(("127.0.0.1", 0))
        link.symlink_to(str(listener.getsockname()[1]))
    return int(os.readlink(link))  # noqa: PTH115
