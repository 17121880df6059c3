"""Check one case with the real command, keep its answer, and grade it."""

import hashlib
import json
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Literal

from benchmarks.corpus.cases import PROGRAMS, Case
from benchmarks.corpus.repositories import edited, repository_for

Answer = dict[str, Any]
"""The object that `rlharness check --json` prints, with `seconds`."""
Grade = Literal["caught", "listed", "missed", "passed", "failed"]


def check_case(case: Case, parent: Path) -> Answer:
    """Run `rlharness check` on the case's uncommitted edit, without the search for its cause."""
    subject = case.subject
    script = [sys.executable, *subject.launcher, "train.py", *subject.arguments]
    script += ["--seed", "{seed}", "--out", "{out}"]
    options = [word.replace("{python}", shlex.quote(sys.executable)) for word in case.options]
    target = [subject.experiment] if subject.experiment else ["--", *script]
    command = [
        sys.executable,
        "-m",
        "rlharness",
        "check",
        "--json",
        "--cause-seconds=0",
        *options,
        *target,
    ]
    repository = repository_for(subject, parent)
    with edited(case, repository):
        started = time.monotonic()
        done = subprocess.run(command, cwd=repository, capture_output=True, text=True, check=False)
        seconds = time.monotonic() - started
    if done.returncode in (130, -2):
        raise KeyboardInterrupt
    try:
        answer: Answer = json.loads(done.stdout)
    except ValueError:
        answer = {"verdict": "error", "passed": False}
    if answer["verdict"] == "error":
        answer["stderr"] = done.stderr[-4000:]
    return answer | {"seconds": round(seconds, 1)}


def grade(case: Case, answer: Answer) -> Grade:
    """A bug must be `changed`, or its lines listed if they never run. A refactor must pass.

    Otherwise `inconclusive` is a miss: it does not say that the code computes something else.
    """
    if not case.is_bug:
        return "passed" if answer["passed"] else "failed"
    if case.effect != "never runs" or answer["verdict"] == "changed":
        is_caught = answer["verdict"] == "changed" and not blames_chance_wrongly(case, answer)
        return "caught" if is_caught else "missed"
    edited_files = {f"{case.subject.package}/{edit.file}" for edit in case.edits}
    listed_files = {entry["file"] for entry in answer.get("unexercised", ())}
    return "listed" if answer["verdict"] != "error" and listed_files == edited_files else "missed"


def blames_chance_wrongly(case: Case, answer: Answer) -> bool:
    """A `changed` that calls repeatable code unrepeatable is right only by accident."""
    codes = [warning["code"] for warning in answer.get("warnings", ())]
    return case.repeats and "head_not_repeatable" in codes


def meets_target(case: Case, answer: Answer) -> bool:
    """A bug that runs without moving training by more than rounding may be missed."""
    is_out_of_reach = case.is_bug and case.effect in ("rounding", "none", "metric")
    if is_out_of_reach and answer["passed"]:
        return True
    return grade(case, answer) in ("caught", "listed", "passed")


def _fingerprint(case: Case) -> str:
    """A kept answer holds for the same edit to the same program."""
    programs = [PROGRAMS / case.subject.program, *sorted(PROGRAMS.glob("*.toml"))]
    parts = (case.subject, case.edits, case.moves, case.options, [*map(Path.read_bytes, programs)])
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def save_answer(case: Case, answer: Answer, folder: Path) -> None:
    unfinished = folder / f"{case.name}.partial"
    unfinished.write_text(json.dumps(answer | {"case": _fingerprint(case)}, indent=2))
    unfinished.replace(folder / f"{case.name}.json")


def load_answer(case: Case, folder: Path) -> Answer | None:
    path = folder / f"{case.name}.json"
    answer = json.loads(path.read_text()) if path.exists() else {}
    return answer if answer.get("case") == _fingerprint(case) else None
