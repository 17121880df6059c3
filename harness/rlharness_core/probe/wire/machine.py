"""What this process runs on, as far as it can change a result."""

import functools
import os
import platform
import re
import subprocess
import sys
from pathlib import Path


def describe_platform() -> dict[str, str]:
    """The interpreter, system, processor, threads and GPUs."""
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
        if torch.version.cuda and describe_gpus():
            described["cuda"] = torch.version.cuda
    return {**described, **describe_gpus()}


@functools.cache
def describe_gpus() -> dict[str, str]:
    """NVIDIA's GPUs and their driver. Asking torch would start CUDA, which breaks later forks."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return {}
    rows = [line.rpartition(", ") for line in listing.stdout.splitlines()]
    return {"gpu": ", ".join(row[0] for row in rows), "gpu_driver": rows[0][2]} if rows else {}


@functools.cache
def _cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return named[1] if named else platform.processor()
