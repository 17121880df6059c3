"""The cases, each in a repository with one release committed and a later one checked out."""

import itertools
import random
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.causes.restyling import MARKER, restyled
from benchmarks.corpus.repositories import StaleCaseError, git

FOLDER = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Case:
    """Without a `file` there is no bug, and the check has to pass."""

    distribution: str
    releases: tuple[str, str]
    libraries: tuple[str, ...]
    """What the releases import beside rlharness's own dependencies."""
    algorithm: str
    bug: str = ""
    file: str = ""
    old: str = ""
    new: str = ""

    @property
    def package(self) -> str:
        return self.distribution.replace("-", "_")

    @property
    def name(self) -> str:
        what = self.bug or f"no-bug-{self.algorithm.lower()}"
        return f"{self.distribution}-{self.releases[1]}-{what}"

    @property
    def program(self) -> Path:
        return FOLDER / "programs" / f"train_{self.package}.py"


def load_cases() -> list[Case]:
    """The bugs round by round over the pairs, and then each pair and algorithm without a bug."""
    by_pair = []
    for distribution, table in tomllib.loads((FOLDER / "cases.toml").read_text("utf-8")).items():
        pairs, libraries = table["pairs"], tuple(table.get("libraries", ()))
        for at, (old, new) in enumerate(pairs):
            by_pair.append(
                [
                    Case(distribution, (old, new), libraries, algorithm, bug, *edit)
                    for bug, algorithm, *edit in table["bugs"][at :: len(pairs)]
                ]
            )
    bugs = [case for cases in itertools.zip_longest(*by_pair) for case in cases if case]
    clean = (Case(c.distribution, c.releases, c.libraries, c.algorithm) for c in bugs)
    return [*bugs, *dict.fromkeys(clean)]


def installed(requirements: Sequence[str], folder: Path) -> Path:
    if requirements and not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        subprocess.run([*pip, f"{folder}.partial", *requirements], check=True)
        Path(f"{folder}.partial").rename(folder)
    return folder


def make_repository(case: Case, repository: Path, releases: Path) -> list[int]:
    """Returns the lines that hold the bug."""
    package, skipped = repository / case.package, shutil.ignore_patterns("__pycache__")
    pins = [f"{case.distribution}=={version}" for version in case.releases]
    old, new = (installed([pin], releases / pin) / case.package for pin in pins)
    shutil.copytree(old, package, ignore=skipped)
    shutil.copy(case.program, repository / "train.py")
    git(repository, "init")
    git(repository, "add", "--all")
    git(repository, "commit", "--no-verify", "--message", "Base")
    shutil.rmtree(package)
    shutil.copytree(new, package, ignore=skipped)
    lines = []
    for path in sorted(package.rglob("*.py")):
        name, source = path.relative_to(package).as_posix(), path.read_text("utf-8")
        source = restyled(
            _planted(case, source) if name == case.file else source, random.Random(name)
        )
        lines += [n for n, line in enumerate(source.split("\n"), 1) if line.endswith(MARKER)]
        path.write_text(source.replace(MARKER, ""), "utf-8")
    return lines


def _planted(case: Case, source: str) -> str:
    """At the first place where the text occurs."""
    before, found, after = source.partition(case.old)
    if not found:
        raise StaleCaseError(f"{case.name}: {case.old!r} does not occur in {case.file}")
    return before + case.new + after.replace("\n", f"{MARKER}\n", 1)
