"""A process's connection to the driver during a replay: a private Unix socket."""

import os
import threading
from typing import TYPE_CHECKING, Any

from .messages import Hello, decode, encode
from .options import LEADER, Replaying

if TYPE_CHECKING:
    from multiprocessing.connection import Connection


class Link:
    """Each thread of each process gets its own connection."""

    def __init__(self, options: Replaying) -> None:
        self.options = options
        self.follows = options.role != LEADER
        self._local = threading.local()

    def _connection(self) -> "Connection":
        if getattr(self._local, "pid", None) != os.getpid():
            from multiprocessing.connection import Client  # Only a replay pays for the import.

            self._local.pid = os.getpid()
            self._local.connection = Client(self.options.address, "AF_UNIX")
            self.tell(Hello(self.options.role, os.getpid()))
        connection: Connection = self._local.connection
        return connection

    def tell(self, message: object) -> None:
        self._connection().send_bytes(encode(message))

    def ask(self, message: object) -> Any:
        self.tell(message)
        return decode(self._connection().recv_bytes(), owns_files=False)
