"""The diff that all edits come from."""

import random

import pytest

from rlharness_core.changes.diff import common_places, differing_spans


@pytest.mark.parametrize("seed", range(30))
def test_the_spans_turn_the_old_into_the_new(seed):
    rng = random.Random(seed)
    old = rng.choices(range(rng.choice([2, 30, 3000])), k=rng.choice([0, 5, 300, 3000]))
    new = [
        new for item in old for new in rng.choices([[item], [], [-1], [item, 0]], [40, 1, 1, 1])[0]
    ]
    rebuilt = list(old)
    for i, j, k, m in reversed(differing_spans(old, new)):
        rebuilt[i:j] = new[k:m]
    assert rebuilt == new
    assert all(old[i] == new[k] for i, k in common_places(old, new))


def test_many_edits_among_repeated_lines_stay_apart():
    old = [line for n in range(5000) for line in (f"def f{n}", "y = x", "z = y", "return z")]
    new = [line.replace("z = y", "z = -y") for line in old]
    assert differing_spans(old, new) == [(at, at + 1, at, at + 1) for at in range(2, 20_000, 4)]
