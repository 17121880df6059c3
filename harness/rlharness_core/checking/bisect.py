"""Search a repository's history for the first commit that fails a check. Nothing is checked out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rlharness_core.sources.git import git

Judge = Callable[[str, str], bool | None]
"""(base commit, head commit) -> whether the head passes, or None where the check cannot tell."""


@dataclass(frozen=True)
class Culprit:
    """Where a search ended."""

    base: str
    """The commit that the candidates were checked against."""
    last_passing: str
    candidates: tuple[str, ...]
    """Oldest first. The last one fails; any before it could not be judged."""
    merged_by: str | None = None
    """The merge that brought them into the line from good to bad, if they are on a branch."""


def first_failing(length: int, passes: Callable[[int], bool | None]) -> range:
    """The places where the first failure may be, in a row whose last place is known to fail.

    A place that cannot be judged is stepped around, so the range is longer than one only if such
    places lie right before the failure.
    """
    last_passing, failing = -1, length - 1
    skipped: set[int] = set()
    while untried := [at for at in range(last_passing + 1, failing) if at not in skipped]:
        middle = (last_passing + failing) / 2
        place = min((abs(at - middle), at) for at in untried)[1]
        outcome = passes(place)
        if outcome is None:
            skipped.add(place)
        elif outcome:
            last_passing = place
        else:
            failing = place
    return range(last_passing + 1, failing + 1)


def line_of_descent(repository: Path, good: str, bad: str) -> list[str]:
    """The commits after `good` up to `bad`, oldest first, by first parents wherever it can.

    Empty unless `bad` descends from `good`. Every one of them contains `good`: a branch that forked
    earlier would differ from it for lack of the commits in between, and be blamed for that.
    """
    listing = git(repository, "rev-list", "--ancestry-path", "--parents", f"{good}..{bad}").decode()
    parents = {commit: rest for commit, *rest in map(str.split, listing.splitlines())}
    line, commit = [], bad
    while commit in parents:
        line.append(commit)
        commit = next(parent for parent in parents[commit] if parent in parents or parent == good)
    return line[::-1]


def find_culprit(repository: Path, good: str, bad: str, judge: Judge) -> Culprit:
    """Bisect between `good` and `bad`, which is known to fail against it.

    If the first failing commit merges a branch that fails against its own fork point, the search
    goes on inside that branch. Otherwise the merge itself made the difference.
    """
    line = line_of_descent(repository, good, bad)
    places = first_failing(len(line), lambda place: judge(good, line[place]))
    candidates = tuple(line[place] for place in places)
    before = [good, *line][places.start]
    if len(candidates) == 1:
        for fork, tip in _merged_branches(repository, candidates[0], before):
            if judge(fork, tip) is False:
                return replace(find_culprit(repository, fork, tip, judge), merged_by=candidates[0])
    return Culprit(good, before, candidates)


def _merged_branches(repository: Path, commit: str, before: str) -> Sequence[tuple[str, str]]:
    """(fork point, tip) of each branch that `commit` merges into `before`."""
    branches = []
    for tip in git(repository, "rev-parse", f"{commit}^@").decode().split():
        # Unlike `merge-base`, this does not fail on unrelated histories: it lists no boundary.
        listing = git(repository, "rev-list", "--boundary", tip, f"^{before}").decode().split()
        if any(entry.startswith("-") for entry in listing):
            branches.append((git(repository, "merge-base", before, tip).decode().strip(), tip))
    return branches
