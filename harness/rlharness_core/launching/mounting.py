"""A script that gives a command a copy-on-write view of some folders, and then becomes it.

Arguments: a JSON table, then the command. The table's `layers` lists each folder with the folder
that receives its changes and a working folder, and `shared` lists what stays writable inside them.
With no command it prints the folders for which this works. It needs Linux, and no privileges where
user namespaces are allowed.
"""

import contextlib
import ctypes
import json
import os
import signal
import sys

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000


def _call(function: str, *arguments: object) -> None:
    words = (os.fsencode(word) if isinstance(word, str) else word for word in arguments)
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*words):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _handle(folder: str) -> str:
    """A name for a folder that survives mounts over it, and holds no comma or colon."""
    return f"/proc/self/fd/{os.open(folder, os.O_PATH)}"


def _enter_namespace() -> str:
    """Returns the further options that an overlay needs in it."""
    user, group, options = os.getuid(), os.getgid(), ""
    try:
        _call("unshare", _CLONE_NEWNS)
    except OSError:
        _call("unshare", _CLONE_NEWNS | _CLONE_NEWUSER)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            os.write(os.open(f"/proc/self/{name}", os.O_WRONLY), text.encode())
        options = ",userxattr"
    _call("mount", "none", "/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None)
    return options


def enter(table: str, *, as_trial: bool = False) -> None:
    """Give this process the view. A trial prints the folders that work, and passes over others."""
    given, start = json.loads(table), os.getcwd()  # noqa: PTH109 (pathlib is slow to import)
    options = _enter_namespace()
    shared = {folder: _handle(folder) for folder in given["shared"]}
    for folders in given["layers"]:
        lower, upper, work = map(_handle, folders)
        layers = f"lowerdir={lower},upperdir={upper},workdir={work}{options}"
        with contextlib.suppress(OSError if as_trial else ()):  # type: ignore[arg-type]
            _call("mount", "overlay", folders[0], "overlay", ctypes.c_ulong(0), layers)
            if as_trial:
                print(json.dumps(folders[0]))
    for folder, handle in shared.items():
        _call("mount", handle, folder, None, ctypes.c_ulong(_MS_BIND | _MS_REC), None)
    os.chdir(start)


if __name__ == "__main__":
    enter(sys.argv[1], as_trial=len(sys.argv) == 2)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    if command := sys.argv[2:]:
        os.execvp(command[0], command)
