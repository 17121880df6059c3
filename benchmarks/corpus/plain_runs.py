"""Test a case's stated effect without rlharness: train twice, and compare final parameters."""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import torch

from benchmarks.corpus.cases import Case, Subject
from benchmarks.corpus.repositories import edited, repository_for


def _final_parameters(subject: Subject, repository: Path) -> torch.Tensor:
    with tempfile.TemporaryDirectory() as out:
        # Without -B, an edit of the same length within a second would run as cached bytecode.
        command = [sys.executable, "-B", *subject.launcher, "train.py", *subject.arguments]
        command += ["--seed=0", f"--out={out}"]
        done = subprocess.run(command, cwd=repository, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{subject.program} failed:\n{done.stderr[-2000:]}")
        parameters = torch.load(Path(out, "final.pt"))
    return torch.cat([tensor.detach().flatten() for tensor in parameters.values()]).double()


_unedited_parameters = cache(_final_parameters)


def plain_distance(case: Case, parent: Path) -> float:
    """‖θ_edited − θ‖ / ‖θ‖ at the end of the run."""
    repository = repository_for(case.subject, parent)
    base = _unedited_parameters(case.subject, repository)
    with edited(case, repository):
        head = _final_parameters(case.subject, repository)
    return float((head - base).norm() / base.norm())


def agrees_with_effect(case: Case, distance: float) -> bool:
    """Bits move if and only if the case says so. Training can amplify rounding to any size."""
    return (distance != 0) == (case.effect in ("moves", "rounding"))
