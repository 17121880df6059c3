"""`rlharness.bisect`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlharness._api.check import check
from rlharness_core.checking.bisect import Culprit, find_culprit, line_of_descent
from rlharness_core.checking.model.allowing import UNEXERCISED
from rlharness_core.checking.model.options import build_request
from rlharness_core.checking.model.result import CheckResult
from rlharness_core.records.errors import UsageError
from rlharness_core.records.progress import note
from rlharness_core.records.verdicts import Verdict
from rlharness_core.sources.git import git, repository_root, resolve_commit

_UNDECIDED = ("error", "inconclusive")


@dataclass(frozen=True)
class Commit:
    hash: str
    subject: str

    def __str__(self) -> str:
        return f"{self.hash[:10]} {self.subject}"


@dataclass(frozen=True)
class BisectStep:
    """One check of the search."""

    base: str
    commit: Commit
    verdict: Verdict
    summary: str


@dataclass(frozen=True)
class BisectResult:
    """`verdict` and `passed` are those of `bad` against `good`, except that a search which cannot
    single out one commit is `inconclusive`."""

    verdict: Verdict
    passed: bool
    summary: str
    check: CheckResult
    """What the first bad commit changes, or else the last check that counts."""
    steps: tuple[BisectStep, ...]
    first_bad: Commit | None = None
    merged_by: Commit | None = None
    """The merge that brought it in, if it lies on a branch."""
    candidates: tuple[Commit, ...] = ()
    """If inconclusive: the commits that it may be, oldest first."""


def bisect(
    experiment: str | Path | None = None,
    *,
    good: str,
    bad: str = "HEAD",
    **options: Any,
) -> BisectResult:
    """Find the first commit after `good`, up to `bad`, that fails a check against `good`.

    `experiment` and `options` are as for `check`, without `base` and `head`. A commit that cannot
    be judged is stepped around. Nothing is checked out.
    """
    if options.get("base") or options.get("head"):
        raise UsageError("bisect chooses each base and head itself; give `good` and `bad`")
    request = build_request(experiment, options)
    repository = repository_root(request.folder)
    if repository is None:
        raise UsageError(f"{request.folder} is in no git repository; bisect searches its history")
    first, last = resolve_commit(repository, good), resolve_commit(repository, bad)
    _refuse_a_wrong_range(repository, first, last, good, bad)

    search = _Search(repository, experiment, options)
    whole = search.check(first, last)
    result = BisectResult(whole.verdict, whole.passed, "", whole, ())
    if whole.passed:
        result = replace(result, summary=f"{bad} passes against {good}: there is nothing to find")
    elif whole.verdict in _UNDECIDED:
        result = replace(result, summary=f"{bad} cannot be judged against {good}")
    else:
        culprit = find_culprit(repository, first, last, search.judge)
        result = search.conclude(culprit, result, request.cause_seconds)
    return replace(result, steps=tuple(search.steps))


def _refuse_a_wrong_range(repository: Path, first: str, last: str, good: str, bad: str) -> None:
    if first == last:
        raise UsageError(f"{good} and {bad} are the same commit; give an earlier one as --good")
    if line_of_descent(repository, last, first):
        raise UsageError(f"{bad} is older than {good}; swap --good and --bad")
    if not line_of_descent(repository, first, last):
        raise UsageError(
            f"{bad} does not descend from {good}; give their fork point as --good "
            "(`git merge-base` prints it), or fetch more if the clone is shallow"
        )


class _Search:
    def __init__(
        self, repository: Path, experiment: str | Path | None, options: dict[str, Any]
    ) -> None:
        self._repository, self._experiment, self._options = repository, experiment, options
        self._results: dict[tuple[str, str], CheckResult] = {}
        self.steps: list[BisectStep] = []

    def _run(self, base: str, head: str, cause_seconds: float) -> CheckResult:
        # Any range of commits has lines that training does not run.
        allow = (*build_request(self._experiment, self._options).allow, UNEXERCISED)
        options = {**self._options, "base": base, "head": head, "require_exercised": False}
        options["allow"] = tuple(dict.fromkeys(allow))
        return check(self._experiment, **{**options, "cause_seconds": cause_seconds})

    def check(self, base: str, head: str, cause_seconds: float = 0) -> CheckResult:
        """Only the check that is shown in the end is worth a search for causes."""
        result = self._results[base, head] = self._run(base, head, cause_seconds)
        self._record(base, head, result.verdict, result.summary)
        return result

    def judge(self, base: str, head: str, cause_seconds: float = 0) -> bool | None:
        try:
            result = self.check(base, head, cause_seconds)
        except UsageError as error:  # The options were valid for `bad`, so the commit is at fault.
            self._record(base, head, "error", str(error))
            return None
        return None if result.verdict in _UNDECIDED else result.passed

    def conclude(
        self, culprit: Culprit, result: BisectResult, cause_seconds: float
    ) -> BisectResult:
        failing = culprit.candidates[-1]
        evidence = self._results[culprit.base, failing]
        merged_by = self._commit(culprit.merged_by) if culprit.merged_by else None
        result = replace(result, check=evidence, merged_by=merged_by)
        if len(culprit.candidates) > 1:
            candidates = tuple(map(self._commit, culprit.candidates))
            summary = (
                f"the first bad commit is one of these {len(candidates)}; "
                "all but the last could not be judged"
            )
            return replace(result, verdict="inconclusive", summary=summary, candidates=candidates)
        # Against its neighbour, the changed lines that the check names are this commit's alone.
        worth_it = culprit.last_passing != culprit.base and evidence.comparison is None
        if worth_it and self.judge(culprit.last_passing, failing, cause_seconds) is False:
            result = replace(result, check=self._results[culprit.last_passing, failing])
        elif cause_seconds and evidence.verdict == "changed":
            result = replace(result, check=self._run(culprit.base, failing, cause_seconds))
        first_bad = self._commit(failing)
        return replace(result, summary=f"the first bad commit is {first_bad}", first_bad=first_bad)

    def _record(self, base: str, head: str, verdict: Verdict, summary: str) -> None:
        self.steps.append(BisectStep(base, self._commit(head), verdict, summary))
        note(f"{verdict} against {base[:10]}: {self.steps[-1].commit}")

    def _commit(self, commit: str) -> Commit:
        listing = git(self._repository, "rev-list", "--max-count=1", "--format=%s", commit)
        subject = listing.decode(errors="replace").partition("\n")[2]
        return Commit(commit, "".join(filter(str.isprintable, subject)))
