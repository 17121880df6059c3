"""What this process runs on, as far as it can change a result."""

import functools
import os
import platform
import re
import sys
from pathlib import Path


def describe_platform() -> dict[str, str]:
    """The interpreter, system, processor and threads."""
    described = {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.release()}",
        "machine": platform.machine(),
        "cpu": _cpu_name(),
        "threads": os.environ.get("OMP_NUM_THREADS", ""),
    }
    if torch := sys.modules.get("torch"):
        described["threads"] = str(torch.get_num_threads())
        described["instruction_set"] = torch.backends.cpu.get_cpu_capability()
    return described


@functools.cache
def _cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return named[1] if named else platform.processor()
