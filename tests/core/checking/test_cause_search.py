"""The search for a smallest set of edits, against oracles whose truth is known."""

import random

import pytest

from rlharness_core.checking.explain.search import Outcome, Search


def searched(size, bugs, crashes=lambda undone: False, rounding=()):
    judged = []

    def oracle(subsets):
        assert len(subsets) <= 2
        for subset in map(set, subsets):
            assert subset not in judged
            judged.append(subset)
            if crashes(subset):
                yield Outcome.UNKNOWN
            elif subset >= bugs:
                yield Outcome.REMOVED
            else:
                yield Outcome.ALTERED if subset & {*bugs, *rounding} else Outcome.UNTOUCHED

    search = Search(oracle)
    return set(search.smallest(range(size))), len(judged), search


def test_a_right_first_guess_takes_one_trial():
    assert searched(200, {0})[:2] == ({0}, 1)


@pytest.mark.parametrize("bug", [1, 5, 30, 199])
def test_one_bug_takes_a_logarithmic_number_of_trials(bug):
    found, trials, _ = searched(200, {bug})
    assert found == {bug}
    assert trials <= 5 + 2 * bug.bit_length()


@pytest.mark.parametrize("seed", range(30))
def test_exactly_the_bugs_are_found_among_edits_that_crash_or_round(seed):
    generator = random.Random(seed)
    edits = generator.sample(range(40), 9)
    bugs, crashing, rounding = set(edits[: 1 + seed % 3]), set(edits[3:6]), edits[6:]
    found, _, search = searched(40, bugs, lambda undone: undone & crashing, rounding)
    assert found == set(search.proven()) == bugs


def test_an_edit_that_the_bug_cannot_be_undone_without_is_not_proven():
    found, _, search = searched(10, {2}, lambda undone: 2 in undone and 7 not in undone)
    assert (found, search.proven()) == ({2, 7}, [2])


def test_nothing_is_found_if_the_cause_is_no_edit():
    found, _, search = searched(10, {99})
    assert (found, search.cleared) == (set(), set(range(10)))
