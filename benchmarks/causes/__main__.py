"""Check large changes that hold one planted bug, and grade the first cause that is named.

An answer is kept as soon as it is known, so the same command goes on after an interruption.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from benchmarks.causes.cases import FOLDER, Case, installed, load_cases, make_repository

Answer = dict[str, Any]
"""What `rlharness check --json` prints, with the bug's lines and what the check cost."""
MOST_LINES = 3


def check_case(case: Case, build: Path, options: list[str]) -> Answer:
    libraries = installed(case.libraries, build / f"libraries-of-{case.package}")
    import_path = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(libraries))))
    env = {**os.environ, "PYTHONPATH": import_path, "OMP_NUM_THREADS": "1"}
    env.pop("MLFLOW_TRACKING_URI", None)
    script = [sys.executable, "train.py", case.algorithm, "{seed}", "{out}"]
    command = [sys.executable, "-m", "rlharness", "check", "--json", *options, "--", *script]
    with tempfile.TemporaryDirectory(prefix="causes-") as folder:
        bug_lines = make_repository(case, Path(folder), build / "releases")
        started = time.monotonic()
        done = subprocess.run(
            command, cwd=folder, env=env, capture_output=True, text=True, check=False
        )
        seconds = time.monotonic() - started
    answer: Answer = json.loads(done.stdout)
    if answer.get("error") == "interrupted" or done.returncode == 130:
        raise KeyboardInterrupt
    rounds = done.stderr.count("looking for the cause")
    return answer | {"bug_lines": bug_lines, "seconds": seconds, "rounds": rounds}


def grade(case: Case, answer: Answer) -> str:
    """`found` and `passed` meet the target. `wrong` is a confirmed cause that lacks the bug."""
    if not case.bug:
        return "passed" if answer["passed"] else answer["verdict"]
    if answer["verdict"] != "changed":
        return str(answer["verdict"])
    confirmed = [cause for cause in answer["causes"] if cause["confirmed"]]
    for cause in confirmed:
        in_file = cause["file"] == f"{case.package}/{case.file}"
        if not in_file or not set(answer["bug_lines"]) <= set(cause["lines"]):
            return "wrong"
    if not confirmed:
        return "unconfirmed"
    return "found" if len(confirmed[0]["lines"]) <= MOST_LINES else "too long"


def _answer_file(case: Case, build: Path) -> Path:
    """A kept answer holds for the same bug in the same program."""
    digest = hashlib.sha256(repr(case).encode() + case.program.read_bytes()).hexdigest()
    return build / "answers" / f"{case.name}-{digest[:8]}.json"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.causes", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", default=["*"], metavar="CASE", help="such as 'tianshou-*'")
    add("--build", type=Path, default=FOLDER.parents[1] / "build" / "causes")
    add("--again", action="store_true", help="also run the cases whose answer is kept")
    add("--releases", nargs=2, metavar=("OLD", "NEW"), help="in place of each case's own pair")
    add("--cause-seconds", help="passed on to each check")
    arguments = parser.parse_args()
    options = ["--cause-seconds", arguments.cause_seconds] if arguments.cause_seconds else []
    build = arguments.build.resolve()
    (build / "answers").mkdir(parents=True, exist_ok=True)
    cases = [c for c in load_cases() if any(fnmatch(c.name, p) for p in arguments.patterns)]
    cases = [replace(case, releases=tuple(arguments.releases or case.releases)) for case in cases]
    if not cases:
        parser.error("no case has such a name")
    grades = []
    for case in cases:
        file = _answer_file(case, build)
        if arguments.again or not file.exists():
            file.with_suffix(".partial").write_text(json.dumps(check_case(case, build, options)))
            file.with_suffix(".partial").replace(file)
        answer = json.loads(file.read_text())
        grades.append(grade(case, answer))
        cost = f"{answer['rounds']:2} rounds {answer['seconds']:4.0f} s"
        print(f"{case.name:52} {grades[-1]:12} {cost}", flush=True)
    print(", ".join(f"{grades.count(word)} {word}" for word in dict.fromkeys(grades)))
    return 0 if set(grades) <= {"found", "passed"} else 1


if __name__ == "__main__":
    sys.exit(main())
