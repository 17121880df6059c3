"""The search itself, on real repositories, with "the file `trainer` is the same" as the check."""

import math
from itertools import product

import pytest

from rlharness_core.checking.bisect import Culprit, find_culprit, first_failing, line_of_descent
from tests.support import commit, git


@pytest.mark.parametrize("length", [1, 2, 3, 8, 33])
def test_it_finds_each_place_in_logarithmic_time(length):
    for first in range(length):
        asked = []

        def passes(place, first=first, asked=asked):
            asked.append(place)
            return place < first

        assert list(first_failing(length, passes)) == [first]
        assert len(asked) <= math.ceil(math.log2(length))


def test_broken_places_widen_the_answer_only_when_they_touch_the_failure():
    for first, *broken in product(range(7), *[(False, True)] * 6):

        def passes(place, first=first, broken=broken):
            return None if broken[place] else place < first

        start = max((at + 1 for at in range(first) if not broken[at]), default=0)
        end = min((at for at in range(first, 6) if not broken[at]), default=6)
        assert first_failing(7, passes) == range(start, end + 1)


def search(folder, good, bad):
    def trainer(revision):
        return git(folder, "grep", "-h", "", revision, "--", "trainer*")

    return find_culprit(folder, good, bad, lambda base, head: trainer(base) == trainer(head))


def merge(folder, *words):
    git(folder, "merge", "-q", "--no-ff", "-m", "merge", *words)
    return git(folder, "rev-parse", "HEAD").strip()


def test_a_branch_that_forked_before_good_is_searched_from_its_fork(tmp_path):
    fork = commit(tmp_path, {"trainer": "1"})
    git(tmp_path, "switch", "-qc", "feature")
    before = commit(tmp_path, {"notes": "harmless, but without what good has"})
    guilty = commit(tmp_path, {"trainer_part": "bug"})
    commit(tmp_path, {"notes": "harmless"})
    git(tmp_path, "switch", "-q", "main")
    good = commit(tmp_path, {"trainer": "2"})
    commit(tmp_path, {"readme": "a"})
    merged = merge(tmp_path, "feature")
    bad = commit(tmp_path, {"readme": "b"})

    assert search(tmp_path, good, bad) == Culprit(fork, before, (guilty,), merged_by=merged)


def test_a_merge_that_makes_the_difference_itself_is_blamed(tmp_path):
    good = commit(tmp_path, {"trainer": "1"})
    git(tmp_path, "switch", "-qc", "feature")
    commit(tmp_path, {"notes": "harmless"})
    git(tmp_path, "switch", "-q", "main")
    before = commit(tmp_path, {"readme": "a"})
    merge(tmp_path, "--no-commit", "feature")
    merged = commit(tmp_path, {"trainer": "badly resolved"})

    assert search(tmp_path, good, merged) == Culprit(good, before, (merged,))


def test_an_unrelated_history_is_blamed_as_a_whole(tmp_path):
    good = commit(tmp_path, {"trainer": "1"})
    git(tmp_path, "switch", "-q", "--orphan", "vendored")
    commit(tmp_path, {"trainer_part": "new"})
    git(tmp_path, "switch", "-q", "main")
    merged = merge(tmp_path, "--allow-unrelated-histories", "vendored")

    assert search(tmp_path, good, merged) == Culprit(good, good, (merged,))


def test_good_may_lie_on_a_merged_branch(tmp_path):
    root = commit(tmp_path, {"trainer": "1"})
    git(tmp_path, "switch", "-qc", "feature")
    good = commit(tmp_path, {"notes": "a"})
    git(tmp_path, "switch", "-q", "main")
    guilty = commit(tmp_path, {"trainer": "2"})
    merged = merge(tmp_path, "feature")

    assert line_of_descent(tmp_path, good, merged) == [merged]
    assert line_of_descent(tmp_path, merged, good) == []
    assert search(tmp_path, good, merged) == Culprit(root, root, (guilty,), merged_by=merged)
