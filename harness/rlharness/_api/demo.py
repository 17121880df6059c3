"""`rlharness.demo`."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from rlharness._api.audit import audit
from rlharness._api.check import check
from rlharness._api.report import report
from rlharness._api.run import Runs, run
from rlharness._demo.refactors import merge_the_end_flags, rename_and_comment
from rlharness_core.checking.audit.result import AuditResult
from rlharness_core.checking.model.result import CheckResult
from rlharness_core.records.errors import UsageError
from rlharness_core.records.progress import note
from rlharness_core.sources.git import git

_PRESET, _SEEDS = "ppo-cartpole", "0-3"
_COMMAND = (sys.executable, "train.py", "--seed", "{seed}")
# The user's own identity, hooks, signing and ignore rules have no part in a throwaway repository.
_GIT_VARIABLES = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "rlharness demo"),
    **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "demo@example.invalid"),
}


@dataclass(frozen=True)
class DemoResult:
    """`passed` says whether each part came out as it should."""

    passed: bool
    folder: Path
    """The repository, with its store and reports."""
    refactor: CheckResult
    bug: CheckResult
    audit: AuditResult
    """Of the trainer with the bug."""
    training: Runs
    report: Path | None
    """Of the runs, if they all finished."""


def demo(*, out: str | Path | None = None) -> DemoResult:
    """In a new git repository, check a refactor and a bug, audit the trainer, and train PPO.

    While it runs, that repository is the process's current folder.

    Args:
        out: Where to make the repository; inside it, if it is not empty. By default a temporary
            folder, which is left in place for its reports.
    """
    folder = _new_folder(out)
    with contextlib.chdir(folder), _own_store():
        note(f"a throwaway repository with a small trainer: {folder}")
        git(folder, "init", "--quiet", "--template=", env=_GIT_VARIABLES)
        source = (resources.files("rlharness._demo") / "train.py").read_text("utf-8")
        _commit(folder, source, "Add a small actor-critic")
        note("[1/4] checking a commit that renames variables and adds a comment")
        refactor = _check_commit(folder, rename_and_comment, "Spell out the names")
        note("[2/4] checking a commit that merges `terminated` and `truncated` into `done`")
        bug = _check_commit(folder, merge_the_end_flags, "Merge the end flags into done")
        note("[3/4] auditing that trainer, as if it had always had the bug")
        audited = audit(command=_COMMAND)
        note("[4/4] training PPO on CartPole")
        training = run(_PRESET, seeds=_SEEDS)
        trained = all(each.status == "finished" for each in training.runs)
        page = report(_PRESET, out=folder / "report.html").report if trained else None
    verdicts = refactor.verdict, bug.verdict, audited.verdict
    passed = trained and verdicts == ("identical", "changed", "faulty")
    return DemoResult(passed, folder, refactor, bug, audited, training, page)


def _new_folder(out: str | Path | None) -> Path:
    parent = None if out is None else Path(out).expanduser().resolve()
    if parent is not None:
        if parent.exists() and not parent.is_dir():
            raise UsageError(f"{out} is a file; give a folder for the demo's repository")
        parent.mkdir(parents=True, exist_ok=True)
        if not any(parent.iterdir()):
            return parent
    return Path(tempfile.mkdtemp(prefix="rlharness-demo-", dir=parent)).resolve()


@contextlib.contextmanager
def _own_store() -> Iterator[None]:
    """Keep throwaway runs off a team's tracking server."""
    uri = os.environ.pop("MLFLOW_TRACKING_URI", None)
    try:
        yield
    finally:
        if uri is not None:
            os.environ["MLFLOW_TRACKING_URI"] = uri


def _commit(folder: Path, source: str, subject: str) -> None:
    (folder / "train.py").write_text(source, "utf-8")
    git(folder, "add", "--force", "train.py", env=_GIT_VARIABLES)
    git(folder, "commit", "--quiet", "--message", subject, env=_GIT_VARIABLES)


def _check_commit(folder: Path, change: Callable[[str], str], subject: str) -> CheckResult:
    _commit(folder, change((folder / "train.py").read_text("utf-8")), subject)
    return check(command=_COMMAND, base="HEAD~1", head="HEAD", name=change.__name__)
