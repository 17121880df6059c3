"""How the time of a check grows with the files that a change moves.

Run: python -m benchmarks.moved_files

Each file has 40 lines. With --edit, the change also alters one line of each.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.check_costs import git

SCRIPT = """\
import torch
weight = torch.ones(2, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)
for _ in range(20):
    optimizer.zero_grad()
    (weight**2).sum().backward()
    optimizer.step()
"""


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_check(files: int, edit: bool) -> tuple[float, float]:
    """The seconds of the clock and of the CPU."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "old").mkdir()
        (folder / "train.py").write_text(SCRIPT)
        for number in range(files):
            lines = (f"value_{number}_{line} = {line}\n" for line in range(40))
            (folder / f"old/module_{number}.py").write_text("".join(lines))
        for words in (("init",), ("add", "--all"), ("commit", "--message", "Base")):
            git(folder, *words)
        moved = (folder / "old").rename(folder / "new")
        for path in moved.iterdir() if edit else ():
            path.write_text(path.read_text().replace("= 7\n", "= -7\n"))
        check = [sys.executable, "-m", "rlharness", "check", "--json", "--allow", "unexercised"]
        began, cpu_before = time.perf_counter(), cpu_seconds()
        done = subprocess.run(
            [*check, "--", sys.executable, "train.py"], cwd=folder, capture_output=True
        )
        took = time.perf_counter() - began, cpu_seconds() - cpu_before
    assert json.loads(done.stdout)["verdict"] == "identical", done
    return took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edit", action="store_true")
    edit = parser.parse_args().edit
    few, many = time_check(200, edit), time_check(2000, edit)
    for kind, of_few, of_many in zip(("clock", "CPU"), few, many, strict=True):
        ratio = of_many / of_few
        print(f"{kind}: {of_few:.1f} s for 200 files, {of_many:.1f} s for 2,000; {ratio:.2f} times")


if __name__ == "__main__":
    main()
