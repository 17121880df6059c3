"""Have the kernel refuse writes outside of some folders, with Landlock.

The supervisor refuses the same writes, and can name them. This also holds where it cannot see:
in a process that it may not read, through io_uring, or on a system that allows no supervisor.
"""

import os
import struct
from collections.abc import Iterable

from ...probe.wire.files import SHARED_MEMORY
from .libc import call

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH = 1, 1
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0x1FF << 4, 1 << 13, 1 << 14


def allow_writes_only_in(folders: Iterable[str]) -> None:
    """Devices and shared memory stay writable too. Raises `OSError` where there is no Landlock."""
    version = call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < 2:
        raise OSError("the first version of Landlock forbids moving a file to another folder")
    to_files = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    everything = to_files | _REMOVE_AND_MAKE | _REFER
    rules = dict.fromkeys(("/dev", "/proc", "/sys"), to_files)
    rules |= dict.fromkeys(filter(os.path.isdir, (SHARED_MEMORY, *folders)), everything)
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("=Q", everything), 8, 0)
    for folder, rights in rules.items():
        handle = os.open(folder, os.O_PATH)
        call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, handle), 0)
        os.close(handle)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
