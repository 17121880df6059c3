"""How groups of runs were made: their settings, code, packages and platforms."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import RunGroup, RunHistory
from rlharness_core.sources.git import git
from rlharness_reports.differences import Sides, diff_block, differences, folded_shared
from rlharness_reports.page import Block, Heading, Mono, Text

_PER_RUN_KEYS = ("seed", "seeds", "name")
_MOST_DIFFS = 3


def differences_section(groups: Sequence[RunGroup]) -> Iterator[Block]:
    """The first group is the base."""
    yield Heading("What differs")
    kinds = _kinds(groups)
    yield from differences(kinds)
    base, *candidates = groups
    for candidate in candidates:
        yield from _commit_diff(base, candidate)
    if len({frozenset(_diffs(group)) for group in groups}) > 1:
        for group in groups:
            yield from _uncommitted(group)
    yield from folded_shared(kinds["Setting"])


def origin_section(group: RunGroup) -> Iterator[Block]:
    kinds = {noun: sides for noun, sides in _kinds([group]).items() if any(sides[0][1])}
    if kinds:
        yield Heading("How it was made")
    for noun, sides in kinds.items():
        yield from folded_shared(sides, noun)
    yield from _uncommitted(group)


def _kinds(groups: Sequence[RunGroup]) -> dict[str, Sides]:
    facts = [[_facts(run) for run in group.runs] for group in groups]
    return {
        noun: [
            (Mono(group.name), [run[index] for run in runs])
            for group, runs in zip(groups, facts, strict=True)
        ]
        for index, noun in enumerate(("Setting", "Code", "Package", "Platform"))
    }


def _facts(run: RunHistory) -> tuple[dict[str, object], ...]:
    origin = run.provenance
    settings = {key: value for key, value in run.config.items() if key not in _PER_RUN_KEYS}
    code: dict[str, object] = {}
    if origin.commit:
        code = {"commit": origin.commit[:9], "uncommitted changes": _digest(origin.diff)}
    return settings, code, dict(origin.packages), dict(origin.platform)


def _digest(diff: str) -> str:
    """Short, and different for different diffs."""
    if not diff:
        return "none"
    return f"diff {hashlib.sha256(diff.encode(errors='replace')).hexdigest()[:7]}"


def _diffs(group: RunGroup) -> list[str]:
    return list(dict.fromkeys(run.provenance.diff for run in group.runs if run.provenance.diff))


def _uncommitted(group: RunGroup) -> Iterator[Block]:
    for diff in _diffs(group)[:_MOST_DIFFS]:
        yield diff_block(f"Uncommitted changes of {group.name}: {_digest(diff)}", diff, fold=True)


def _commit_diff(base: RunGroup, candidate: RunGroup) -> Iterator[Block]:
    """The diff between two groups' commits, from the repository that the user stands in."""
    sides = [{run.provenance.commit or "" for run in group.runs} for group in (base, candidate)]
    commits = [commit for side in sides for commit in side]
    if len(commits) != 2 or sides[0] == sides[1]:
        return
    if not all(re.fullmatch("[0-9a-f]{7,64}", commit) for commit in commits):
        return
    old, new = (commit[:9] for commit in commits)
    try:
        diff = git(Path.cwd(), "diff", "--no-ext-diff", "--no-color", *commits, "--")
    except UsageError:
        command = Mono(f"git diff {old} {new}")
        yield Text(("In a repository that has both commits, ", command, " shows the change."), True)
    else:
        if diff:
            yield diff_block(
                f"From commit {old} to {new}", diff.decode(errors="replace"), fold=True
            )
