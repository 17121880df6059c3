"""Name a process by what it is, so that it has the same name in every run of its command."""

import os
import sys
import zlib
from typing import Any

from ..wire.options import ProbeOptions

_in_group: dict[int, tuple[str, int]] = {}
"""By process id, the rank and the world size, which outlast the process group."""


def rank() -> str:
    return _place()[0]


def world_size() -> int:
    return _place()[1]


def _place() -> tuple[str, int]:
    """`torch.multiprocessing.spawn` sets no variable, so the process group knows best."""
    distributed: Any = sys.modules.get("torch.distributed")
    if hasattr(distributed, "is_initialized") and distributed.is_initialized():
        _in_group[os.getpid()] = str(distributed.get_rank()), distributed.get_world_size()
    by_variables = os.environ.get("RANK", "0"), int(os.environ.get("WORLD_SIZE") or 1)
    return _in_group.get(os.getpid(), by_variables)


def in_pool() -> bool:
    """Whether this is a worker of a pool, where it is a race which worker gets which task."""
    processes = sys.modules.get("multiprocessing")
    return processes is not None and "PoolWorker" in processes.current_process().name


def process_name(options: ProbeOptions) -> str:
    """Its stage, its rank, its arguments, and its place among its parent's children.

    The order in which processes start differs from run to run, so it cannot name them.
    """
    arguments = " ".join(sys.argv).replace(os.environ.get("MASTER_PORT", "\0"), "")
    if options.tree:  # The run's own folders lie beside its tree.
        arguments = arguments.replace(options.tree.rpartition(os.sep)[0], "")
    processes = sys.modules.get("multiprocessing")
    place = processes.current_process()._identity if processes and not in_pool() else ()
    stage = options.tracing.stage if options.tracing else 0
    return f"stage {stage} rank {rank()} {zlib.crc32(os.fsencode(arguments)):x} {list(place)}"
