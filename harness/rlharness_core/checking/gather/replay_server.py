"""The driver's end of a replay: pass the leader's records to the followers as they ask."""

import contextlib
import os
import selectors
import socket
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from rlharness_core.checking.compare.replay.follower import NO_REPLY, WAIT, Follower, Names
from rlharness_core.execution.run import POLL_SECONDS
from rlharness_core.execution.watchdog import scratch_folder
from rlharness_core.probe.wire.messages import BaseStep, UntrainedState, decode, encode
from rlharness_core.probe.wire.options import LEADER

_READ_AHEAD_BYTES = 8 << 20
_LONGEST_SOCKET_FOLDER_BYTES = 90


@dataclass
class _Peer:
    connection: Connection
    role: str = ""
    pid: int = 0
    pending: Any = None
    """A follower's message that cannot be answered yet."""
    listening: bool = False


class ReplayServer:
    """Reads ahead only a little unless a follower waits, so the leader cannot fill the memory."""

    def __init__(self, followers: Mapping[str, Follower]) -> None:
        self.followers = dict(followers)
        self._exits = contextlib.ExitStack()
        self.spool = self._exits.enter_context(scratch_folder())
        """The folder for the files of large tensors."""
        folder = str(self.spool)
        if len(os.fsencode(folder)) > _LONGEST_SOCKET_FOLDER_BYTES:
            folder = self._exits.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        self.address = str(Path(folder, "socket"))
        self.reads_all = False
        """Whether the leader may run to its end before a follower has asked for anything."""
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.address)
        self._listener.listen(socket.SOMAXCONN)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._peers: list[_Peer] = []
        self._leader_names = Names({})
        self.leader_updates = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._listener.close()
        for peer in self._peers:
            peer.connection.close()
        self._selector.close()
        self._exits.close()

    @property
    def queued_bytes(self) -> int:
        return max((follower.queued_bytes for follower in self.followers.values()), default=0)

    def is_waiting(self, role: str) -> bool:
        """Whether this role is held up by another."""
        if role == LEADER:
            return not self._wants_leader()
        return any(peer.pending for peer in self._peers if peer.role == role)

    def is_connected(self, role: str) -> bool:
        return any(peer.role in (role, "") for peer in self._peers)

    def leader_ended(self) -> None:
        for follower in self.followers.values():
            follower.leader_done = True
        self._retry()

    def drop_followers(self) -> None:
        """From here on the leader runs by itself."""
        self.followers.clear()
        for peer in [peer for peer in self._peers if peer.role not in (LEADER, "")]:
            self._close(peer)

    def serve(self) -> None:
        """Pass messages for a moment."""
        deadline = time.monotonic() + POLL_SECONDS
        while (seconds := deadline - time.monotonic()) > 0:
            wants_leader = self._wants_leader()
            for peer in self._peers:
                self._listen(peer, wants_leader if peer.role == LEADER else not peer.pending)
            for key, _ in self._selector.select(seconds):
                if key.data is None:
                    accepted, _ = self._listener.accept()
                    accepted.setblocking(True)
                    self._peers.append(_Peer(Connection(accepted.detach())))
                elif key.data in self._peers:
                    self._read(key.data)

    def _wants_leader(self) -> bool:
        has_room = self.reads_all or self.queued_bytes < _READ_AHEAD_BYTES
        return has_room or any(peer.pending for peer in self._peers)

    def _listen(self, peer: _Peer, listening: bool) -> None:
        if listening and not peer.listening:
            self._selector.register(peer.connection, selectors.EVENT_READ, peer)
        elif peer.listening and not listening:
            self._selector.unregister(peer.connection)
        peer.listening = listening

    def _close(self, peer: _Peer) -> None:
        self._listen(peer, False)
        self._peers.remove(peer)
        peer.connection.close()

    def _read(self, peer: _Peer) -> None:
        try:
            data = peer.connection.recv_bytes()
        except (EOFError, OSError):  # The second, if it ended within a message.
            self._close(peer)
            return
        message = decode(data, owns_files=True)
        if not peer.role:
            peer.role, peer.pid = message
        elif peer.role != LEADER:
            peer.pending = message
            self._answer(peer)
        elif not self._leader_names.learn(peer.pid, message):
            if isinstance(message, UntrainedState):
                self.leader_updates = message.update_count or self.leader_updates
            for follower in self.followers.values():
                follower.offer(self._leader_names, peer.pid, message)
            if isinstance(message, BaseStep) and message.waits_for_answer:
                with contextlib.suppress(ConnectionError):
                    peer.connection.send_bytes(encode(None))
            self._retry()

    def _retry(self) -> None:
        for peer in [peer for peer in self._peers if peer.pending]:
            self._answer(peer)

    def _answer(self, peer: _Peer) -> None:
        if peer.role not in self.followers:
            self._close(peer)
            return
        reply = self.followers[peer.role].answer(peer.pid, peer.pending)
        if reply is WAIT:
            return
        peer.pending = None
        if reply is not NO_REPLY:
            with contextlib.suppress(ConnectionError):  # Its next read finds it closed.
                peer.connection.send_bytes(encode(reply))
