"""Name a process by what it is, so that it has the same name in every run of its command."""

import os
import sys
import zlib

from ..wire.options import ProbeOptions


def rank() -> str:
    return os.environ.get("RANK", "0")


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
