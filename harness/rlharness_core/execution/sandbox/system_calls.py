"""Have the kernel hold up each system call that names a file, until another process answers it.

This is seccomp's user notification (`man 2 seccomp_unotify`). It needs Linux 5.5 and no privileges,
works in containers, and covers every program that the run starts.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from .libc import call

# The arguments are: d a folder's or a file's descriptor, p a path, f the flags of `open`,
# h a pointer to those, and a the AT_ flags. Each path, or lone descriptor, has one effect.
_TABLE = """
    name          x86_64  aarch64  arguments  effects
    open          2       -        pf         open
    openat        257     56       dpf        open
    openat2       437     437      dph        open
    creat         85      -        p          write
    truncate      76      45       p          write
    execve        59      221      p          read
    stat          4       -        p          look
    lstat         6       -        p          look
    newfstatat    262     79       dp-a       look
    statx         332     291      dpa        look
    access        21      -        p          look
    faccessat     269     48       dp         look
    faccessat2    439     439      dp         look
    chdir         80      49       p          look
    getdents64    217     61       d          list
    mkdir         83      -        p          create
    mkdirat       258     34       dp         create
    mknod         133     -        p          create
    mknodat       259     33       dp         create
    symlink       88      -        -p         create
    symlinkat     266     36       -dp        create
    link          86      -        pp         link,create
    linkat        265     37       dpdp       link,create
    unlink        87      -        p          remove
    unlinkat      263     35       dp         remove
    rmdir         84      -        p          remove
    rename        82      -        pp         remove,replace
    renameat      264     38       dpdp       remove,replace
    renameat2     316     276      dpdp       remove,replace
    chmod         90      -        p          alter
    fchmod        91      52       d          alter
    fchmodat      268     53       dp         alter
    fchmodat2     452     452      dp-a       alter
    chown         92      -        p          alter
    lchown        94      -        p          alter-link
    fchown        93      55       d          alter
    fchownat      260     54       dp--a      alter
    setxattr      188     5        p          alter
    lsetxattr     189     6        p          alter-link
    fsetxattr     190     7        d          alter
    removexattr   197     14       p          alter
    lremovexattr  198     15       p          alter-link
    fremovexattr  199     16       d          alter
    utime         132     -        p          touch
    utimes        235     -        p          touch
    futimesat     261     -        dp         touch
    utimensat     280     88       dp-a       touch
    exit_group    231     94       -          exit
"""
_MACHINES = {"x86_64": (1, 0xC000003E, 317), "aarch64": (2, 0xC00000B7, 277)}
"""The table's column, the name of the architecture in a filter, and the number of `seccomp`."""

_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_FILTER, _NEW_LISTENER, _SPEC_ALLOW, _WAIT_KILLABLE = 1, 1 << 3, 1 << 2, 1 << 5
_RECEIVE, _SEND, _SET_FLAGS, _WAKE_ON_SAME_CORE = 0xC0502100, 0xC0182101, 0x40082104, 1
_NOTIFICATION, _RESPONSE, _CONTINUE = struct.Struct("=QI4xi12x6Q"), struct.Struct("=QqiI"), 1
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_LONGEST_PATH_BYTES = 4096


class SystemCall(NamedTuple):
    id: int
    thread: int
    arguments: tuple[int, ...]
    roles: str
    effects: list[str]


def _calls() -> dict[int, tuple[str, list[str]]]:
    column = _MACHINES[os.uname().machine][0]
    rows = [line.split() for line in _TABLE.strip().splitlines()[1:]]
    return {int(row[column]): (row[3], row[4].split(",")) for row in rows if row[column] != "-"}


def hold_up_calls(*, lstat_too: bool) -> int:
    """From now on, in this process and all that it starts. Returns the descriptor to listen on.

    `lstat` makes up most of the calls while torch is imported, and only a mirror has to see it.
    """
    if os.uname().machine not in _MACHINES:
        raise OSError(f"the system calls of {os.uname().machine} are not known")
    _, architecture, seccomp = _MACHINES[os.uname().machine]
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    program = [(_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 1, 0, architecture), allow, (_LOAD, 0, 0, 0)]
    unwatched = _AT_EMPTY_PATH | (0 if lstat_too else _AT_SYMLINK_NOFOLLOW)  # The first is `fstat`.
    for number, (roles, effects) in _calls().items():
        body = [notify]
        if effects == ["look"] and "a" in roles:
            flags = (_LOAD, 0, 0, 16 + 8 * roles.index("a"))
            body = [flags, (_JUMP_IF_ANY_BIT, 0, 1, unwatched), allow, notify]
        program += [(_JUMP_IF_EQUAL, 0, len(body), number), *body]
    code = b"".join(struct.pack("=HBBI", *step) for step in (*program, allow))
    buffer = ctypes.create_string_buffer(code)
    header = struct.pack("HP", len(program) + 1, ctypes.addressof(buffer))
    # Without the second flag, some kernels would slow the trainer down to guard it from Spectre.
    usual = _NEW_LISTENER | _SPEC_ALLOW
    try:  # Since Linux 5.19, a signal need not interrupt a call that is being answered.
        return call("syscall", seccomp, _SET_FILTER, usual | _WAIT_KILLABLE, header)
    except OSError:
        return call("syscall", seccomp, _SET_FILTER, usual, header)


def held_calls(listener: int) -> Iterator[SystemCall]:
    """Each of them waits for its `answer`."""
    known = _calls()
    with contextlib.suppress(
        OSError
    ):  # Since Linux 6.6, this makes an answer several times faster.
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_SAME_CORE)
    while True:
        try:
            received = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.EINTR):  # The caller has been killed.
                continue
            raise
        call_id, thread, number, *arguments = _NOTIFICATION.unpack(received)
        yield SystemCall(call_id, thread, tuple(arguments), *known[number])


def answer(listener: int, held: SystemCall, error: int) -> None:
    """Let the call go ahead, or fail with this error number."""
    with contextlib.suppress(OSError):  # The caller has been killed.
        fcntl.ioctl(listener, _SEND, _RESPONSE.pack(held.id, 0, -error, 0 if error else _CONTINUE))


def files_of(held: SystemCall) -> list[tuple[str, str]]:
    """Each effect of the call, with its absolute path, in which links are not yet resolved."""
    paths, effects, descriptor = [], held.effects, _AT_FDCWD
    memory = os.open(f"/proc/{held.thread}/mem", os.O_RDONLY)
    try:
        for role, value in zip(held.roles, held.arguments, strict=False):
            if role == "d":
                descriptor = ctypes.c_int(value).value
            elif role == "p":
                name = _text_at(memory, value) if value else ""
                paths.append(name if name[:1] == "/" else f"{_place(held, descriptor)}/{name}")
            elif role in "fh":
                flags = value if role == "f" else struct.unpack("Q", os.pread(memory, 8, value))[0]
                effects = [_effect_of_opening(flags)]
            elif role == "a" and value & _AT_SYMLINK_NOFOLLOW and effects != ["look"]:
                effects = [f"{effects[0]}-link"]
    finally:
        os.close(memory)
    return list(zip(effects, paths or [_place(held, descriptor)], strict=True))


def _text_at(memory: int, address: int) -> str:
    return os.fsdecode(os.pread(memory, _LONGEST_PATH_BYTES, address).partition(b"\0")[0])


def _place(held: SystemCall, descriptor: int) -> str:
    name = "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"
    return os.readlink(f"/proc/{held.thread}/{name}")


def _effect_of_opening(flags: int) -> str:
    if flags & os.O_PATH:
        return "look"
    if flags & os.O_CREAT and flags & os.O_EXCL:
        return "create"
    if flags & os.O_RDWR and not flags & os.O_TRUNC:
        return "update"
    return "write" if flags & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC) else "read"
