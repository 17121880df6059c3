"""Audit real trainers as they are, and with one fault planted. Run: python -m benchmarks.audits"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from importlib.util import find_spec
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

from benchmarks.causes.cases import FOLDER as CAUSES
from benchmarks.causes.cases import installed
from benchmarks.corpus.repositories import StaleCaseError

FOLDER = Path(__file__).resolve().parent
BUILD = FOLDER.parents[1] / "build" / "audits"
TIANSHOU = ("tianshou==0.5.1", "numba", "llvmlite", "h5py", "pettingzoo")


def audit(trainer: str, edits: Sequence[Sequence[str]]) -> dict[str, Any]:
    """A whole audit of a copy of the trainer's package, with these edits."""
    package, algorithm = trainer.split()
    env = dict(os.environ)
    if package == "tianshou":
        source, program = BUILD / package, CAUSES / "programs" / "train_tianshou.py"
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (env.get("PYTHONPATH"), str(BUILD))))
    else:
        spec = find_spec(package)
        assert spec and spec.origin, "run scripts/setup dev"
        source, program = Path(spec.origin).parent, FOLDER / f"train_{package}.py"
    with tempfile.TemporaryDirectory(prefix="audits-") as folder:
        copy = Path(folder, package)
        shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(program, copy.with_name("train.py"))
        for file, old, new in edits:
            if old not in (text := (copy / file).read_text("utf-8")):
                raise StaleCaseError(f"{old!r} does not occur in {file}")
            (copy / file).write_text(text.replace(old, new), "utf-8")
        script = (sys.executable, "train.py", algorithm, "{seed}")
        command = [sys.executable, "-m", "rlharness", "audit", "--json", "--", *script]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, check=False)
    answer: dict[str, Any] = json.loads(done.stdout)
    return answer


def grade(case: Mapping[str, Any], answer: Mapping[str, Any]) -> str:
    """`named` and `sound` are right. `accused` names a property that the case does not break."""
    statuses = {each["name"]: each["status"] for each in answer["properties"]}
    broken = {case.get("breaks"), *case.get("also", ())}
    if any(status == "violated" for name, status in statuses.items() if name not in broken):
        return "accused"
    if not statuses or "breaks" not in case:
        return str(answer["verdict"])
    return {"violated": "named", "holds": "missed", "not-tested": "not-tested"}[
        statuses[case["breaks"]]
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.audits", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="CASE")
    patterns = parser.parse_args().patterns
    cases = tomllib.loads((FOLDER / "faults.toml").read_text("utf-8"))
    cases |= {f"unedited {c['trainer']}": {"trainer": c["trainer"]} for c in cases.values()}
    names = [name for name in cases if any(fnmatch(name, each) for each in patterns)]
    if not names:
        parser.error("no case has such a name")
    installed(TIANSHOU, BUILD)

    def run(name: str) -> str:
        case = cases[name]
        found = grade(case, answer := audit(case["trainer"], case.get("edits", ())))
        print(f"{name:44} {case.get('breaks', ''):12} {found}", flush=True)
        if found not in ("named", "sound"):
            print(json.dumps(answer["properties"] or answer, indent=1), file=sys.stderr)
        return found

    with ThreadPool(2) as pool:
        grades = Counter(pool.map(run, names, chunksize=1))
    print(", ".join(f"{number} {word}" for word, number in grades.items()))
    return 0 if set(grades) <= {"named", "sound"} else 1


if __name__ == "__main__":
    sys.exit(main())
