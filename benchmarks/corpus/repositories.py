"""Throwaway git repositories that hold a copy of an installed package and a program to train it."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from benchmarks.corpus.cases import PROGRAMS, Case, Subject


class StaleCaseError(Exception):
    """The code that a case edits has changed."""


def git(repository: Path, *words: str) -> None:
    settings = ("user.name=corpus", "user.email=corpus@example.invalid", "commit.gpgsign=false")
    options = [word for setting in settings for word in ("-c", setting)]
    subprocess.run(["git", *options, *words], cwd=repository, check=True, capture_output=True)


def repository_for(subject: Subject, parent: Path) -> Path:
    """The subject's repository under `parent`, made on first use."""
    repository = parent / subject.package
    if repository.exists():
        return repository
    source = PROGRAMS / subject.package
    if not source.exists():
        spec = find_spec(subject.package)
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError(f"{subject.package} is not installed; run scripts/setup dev")
        source = Path(spec.origin).parent
    shutil.copytree(
        source, repository / subject.package, ignore=shutil.ignore_patterns("__pycache__")
    )
    shutil.copy(PROGRAMS / subject.program, repository / "train.py")
    for experiment in PROGRAMS.glob("*.toml"):
        shutil.copy(experiment, repository)
    (repository / ".gitignore").write_text("__pycache__/\n")
    git(repository, "init")
    git(repository, "add", "--all")
    git(repository, "commit", "--no-verify", "--message", "Base")
    return repository


@contextmanager
def edited(case: Case, repository: Path) -> Iterator[None]:
    """Make the case's edits in the working tree, and take them back afterwards."""
    package = repository / case.subject.package
    try:
        for edit in case.edits:
            path = package / edit.file
            text = path.read_text("utf-8") if path.exists() else ""
            count = text.count(edit.old)
            if count == 0 or (count > 1 and edit.occurrences == "one"):
                raise StaleCaseError(
                    f"{case.name}: {edit.old!r} occurs {count} times in {edit.file};"
                    " update the case in benchmarks/corpus/edits/"
                )
            path.write_text(text.replace(edit.old, edit.new), "utf-8")
        for old, new in case.moves:
            (package / old).rename(package / new)
        yield
    finally:
        git(repository, "checkout", "--", ".")
        git(repository, "clean", "--force", "-d")
