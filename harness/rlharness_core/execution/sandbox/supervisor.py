"""Answer a run's system calls: record each file that it uses, and refuse what it may not write."""

import contextlib
import errno
import os

from ...probe.wire.files import SHARED_MEMORY, FileRecorder
from ...probe.wire.log import Log
from ...probe.wire.records import FILES, Exited, Refused, Supervised
from .paths import Resolver, is_special
from .plan import Plan, is_within
from .system_calls import SystemCall, answer, files_of, held_calls

_READING = {"read": "read", "look": "looked", "list": "listed"}
_FOLLOWING_LINKS = ("write", "update", "alter", "touch")
_MAY_CREATE = ("write", "update", "create", "replace")
_OF_A_BAD_CALL = (errno.ENOENT, errno.ESRCH, errno.EIO, errno.ELOOP, errno.ENOTDIR)
"""After these errors nothing is missed: the caller is gone, or its call will fail anyway."""
_ROUTINE = ("update", "touch", "touch-link")
"""Programs do without these: SQLite tries to update what it only reads, git touches objects."""


class Supervisor:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._log = plan, Log(plan.trace_folder, FILES)
        self._recorder = FileRecorder(self._log)
        self._paths = Resolver(plan, lambda link: self._note("looked", link))
        self._seen: set[tuple[str, str]] = set()
        self._own_shared_memory: set[str] = set()

    def serve(self, listener: int) -> None:
        self._log.write(Supervised(sees_all=True))
        for held in held_calls(listener):
            try:
                error = self._judge(held)
            except Exception as failure:  # Whatever it is, the run must get its answer.
                error = self._unseen(held)
                if getattr(failure, "errno", None) not in _OF_A_BAD_CALL:
                    with contextlib.suppress(OSError):
                        self._log.write(Supervised(sees_all=False))
            answer(listener, held, error)

    def _unseen(self, held: SystemCall) -> int:
        is_harmless = held.effects[0] in (*_READING, "open", "exit")
        return errno.EACCES if self._plan.hidden and not is_harmless else 0

    def _judge(self, held: SystemCall) -> int:
        """The error with which the call is to fail, or 0."""
        if held.effects == ["exit"]:
            self._log.write(Exited(_process_of(held.thread), held.arguments[0] & 0xFF))
            return 0
        for effect, path in files_of(held):
            if not path.startswith("/") or is_special(path):
                continue
            if effect not in _READING:
                error = self._writes(effect, path)
                self._paths.forget()
                if error:
                    return error
            elif effect == "list" or (effect, path) not in self._seen:
                self._reads(effect, path, held.thread)
        return 0

    def _reads(self, effect: str, path: str, thread: int) -> None:
        if _shared_memory_entry(path) in self._own_shared_memory:
            return
        self._seen.add((effect, path))
        place, how = self._paths.resolve(path, follow=True) or "/", _READING[effect]
        if effect == "list":
            self._paths.before_listing(place)
            # Python also lists the folders that it imports from, which the probe tells apart.
            if os.path.basename(os.readlink(f"/proc/{thread}/exe")).startswith("python"):
                how = "scanned"
        self._note(how, place)

    def _writes(self, effect: str, path: str) -> int:
        self._paths.forget()
        follow = effect in _FOLLOWING_LINKS
        place = self._paths.resolve(path.rstrip("/"), follow=follow, to_write=True)
        exists = os.path.lexists(place)
        fails_anyway = effect == "create" if exists else effect not in _MAY_CREATE
        if fails_anyway or is_special(place) or not os.path.isdir(os.path.dirname(place)):
            return 0
        if self._is_own_shared_memory(effect, place):
            return 0
        if self._plan.hidden and not self._may_write(place):
            if effect == "link":  # A program that is told this makes a copy instead.
                return errno.EXDEV
            is_routine = (exists and effect in _ROUTINE) or "/__pycache__" in place
            self._log.write(Refused(place, is_routine or not _user_could_write(place)))
            return errno.EACCES
        if effect == "update" and exists:
            self._note("read", place)
        if effect in (*_MAY_CREATE, "remove"):
            self._note("wrote", place)
        return 0

    def _is_own_shared_memory(self, effect: str, place: str) -> bool:
        """Processes share locks and tensors there, under a new name for each. They are no files."""
        entry = _shared_memory_entry(place)
        if entry and not os.path.lexists(entry):
            self._own_shared_memory.add(entry)
            if self._plan.hidden:  # The driver removes what is left.
                self._note("wrote", entry)
        is_own = entry in self._own_shared_memory
        if effect == "remove":
            self._own_shared_memory.discard(place)
        return is_own

    def _may_write(self, place: str) -> bool:
        in_view = is_within(place, self._paths.writable)
        return is_within(place, self._plan.own) or (in_view and _view_can_copy(place))

    def _note(self, how: str, place: str) -> None:
        self._recorder.note(how, self._paths.unmirrored(place))


def _shared_memory_entry(path: str) -> str:
    return "/".join(path.split("/")[:4]) if path.startswith(f"{SHARED_MEMORY}/") else ""


def _view_can_copy(place: str) -> bool:
    """In a user namespace, a view cannot take over what belongs to another user or group."""
    try:
        os.chown(os.path.dirname(place), -1, -1)  # This changes nothing, but copies the folder.
    except OSError:
        return False
    is_writable_file = os.path.isfile(place) and os.stat(place).st_mode & 0o222
    return not is_writable_file or os.access(place, os.W_OK)


def _user_could_write(place: str) -> bool:
    """Whether the write might have worked outside of the sandbox."""
    statuses = [os.stat(path) for path in (place, os.path.dirname(place)) if os.path.exists(path)]
    return any(os.getuid() in (0, each.st_uid) or each.st_mode & 0o022 for each in statuses)


def _process_of(thread: int) -> int:
    with open(f"/proc/{thread}/status", "rb") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(b"Tgid:"))
