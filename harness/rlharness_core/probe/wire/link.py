"""A process's connection to the driver during a replay: a private Unix socket."""

import os
import socket
import struct
import threading
from typing import Any

from .messages import Hello, decode, encode
from .options import LEADER, Replaying

_HEADER = struct.Struct("Q")


def send(connection: socket.socket, message: object) -> None:
    data = encode(message)
    if len(data) < 1 << 16:
        connection.sendall(_HEADER.pack(len(data)) + data)
    else:
        connection.sendall(_HEADER.pack(len(data)))
        connection.sendall(data)


def receive(connection: socket.socket, *, owns_files: bool = False) -> Any:
    """The next message. Raises `EOFError` once the other end is gone."""
    (size,) = _HEADER.unpack(_read(connection, _HEADER.size))
    return decode(_read(connection, size), owns_files=owns_files)


def _read(connection: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        count = connection.recv_into(rest)
        if not count:
            raise EOFError
        rest = rest[count:]
    return data


class Link:
    """Each thread of each process gets its own connection."""

    def __init__(self, options: Replaying) -> None:
        self.options = options
        self.follows = options.role != LEADER
        self._local = threading.local()

    def _connection(self) -> socket.socket:
        if getattr(self._local, "pid", None) != os.getpid():
            self._local.pid = os.getpid()
            self._local.connection = socket.socket(socket.AF_UNIX)
            self._local.connection.settimeout(None)
            self._local.connection.connect(self.options.address)
            send(self._local.connection, Hello(self.options.role, os.getpid()))
        connection: socket.socket = self._local.connection
        return connection

    def tell(self, message: object) -> None:
        send(self._connection(), message)

    def ask(self, message: object) -> Any:
        self.tell(message)
        return receive(self._connection())
