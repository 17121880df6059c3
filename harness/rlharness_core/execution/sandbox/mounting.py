"""Give this process a copy-on-write view of folders. Where user namespaces are allowed, that needs
no privileges."""

import contextlib
import itertools
import os
from collections.abc import Sequence

from .libc import call
from .plan import is_within

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000


def enter_view(layers: Sequence[Sequence[str]], own: Sequence[str]) -> list[str]:
    """Returns the folders for which it worked. Those in `own` stay as they really are."""
    start = os.getcwd()
    options = _enter_namespace()
    kept, sockets = ({path: _handle(path) for path in own}, {})
    for path in _listening_sockets():
        with contextlib.suppress(OSError):
            sockets[path] = _handle(path)
    # Every handle is taken first, since the upper folders lie inside one of the lower ones.
    handles = {folders[0]: [_handle(folder) for folder in folders] for folders in layers}
    viewed = []
    for folder, opened in handles.items():
        lower, upper, work = map(_name, opened)
        settings = f"lowerdir={lower},upperdir={upper},workdir={work},{options}"
        with contextlib.suppress(OSError):
            call("mount", "overlay", folder, "overlay", 0, settings)
            viewed.append(folder)
    for path, handle in sockets.items():  # Nobody can connect to a socket through an overlay.
        if is_within(path, viewed):
            with contextlib.suppress(OSError):
                call("mount", _name(handle), path, None, _MS_BIND, None)
    for path, handle in kept.items():
        call("mount", _name(handle), path, None, _MS_BIND | _MS_REC, None)
    for handle in (*kept.values(), *sockets.values(), *itertools.chain(*handles.values())):
        os.close(handle)
    os.chdir(start)
    return viewed


def _enter_namespace() -> str:
    """Returns the options of an overlay in it. Without `volatile`, its end would sync the disk."""
    user, group, options = os.getuid(), os.getgid(), "volatile,redirect_dir=on"
    try:
        call("unshare", _CLONE_NEWNS)
    except OSError:
        call("unshare", _CLONE_NEWNS | _CLONE_NEWUSER)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
        options = "volatile,userxattr"
    call("mount", "none", "/", None, _MS_REC | _MS_SLAVE, None)
    return options


def _handle(path: str) -> int:
    return os.open(path, os.O_PATH)


def _name(handle: int) -> str:
    """A name for a file that survives mounts over it, and holds no comma or colon."""
    return f"/proc/self/fd/{handle}"


def _listening_sockets() -> set[str]:
    with open("/proc/net/unix", "rb") as table:
        names = {os.fsdecode(line.rstrip(b"\n").split(None, 7)[-1]) for line in table}
    return {name for name in names if name.startswith("/")}
