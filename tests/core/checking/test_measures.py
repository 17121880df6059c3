"""The replay's arithmetic and the line analysis, against hand-worked values."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import binom

from rlharness_core.changes.finding import Changes
from rlharness_core.checking.compare.difference import Difference
from rlharness_core.checking.compare.replay import blocks, distances, flips
from rlharness_core.checking.compare.replay.judging import beyond_chance, start_of
from rlharness_core.checking.compare.tolerances import HyperparameterError
from rlharness_core.checking.gather.sides import prepare_sides
from rlharness_core.checking.model.request import CheckRequest
from rlharness_core.probe.hooks import tensors
from rlharness_core.probe.wire.values import flatten, refill
from rlharness_core.records.text import scientific
from tests.support import commit

NAN, INF = math.nan, math.inf


def test_recent_scale_is_the_larger_of_now_and_the_recent_rms():
    scale = distances.RecentScale()
    assert [scale(4.0), scale(0.0), scale(5.0)] == pytest.approx([4, math.sqrt(8), 5])


def test_norm_survives_underflow_and_overflow_in_float32():
    for size in (1e-30, 1.0, 1e30):
        assert distances.norm(np.float32([3, 4]) * size) == pytest.approx(5 * size, rel=1e-6, abs=0)


def test_nan_on_one_side_is_an_infinite_error_and_on_both_none():
    delta = distances.subtract(np.array([NAN, INF, NAN, 1]), np.array([NAN, INF, 0, -INF]))
    assert delta.tolist() == [0, 0, INF, INF]
    assert distances.relative_norm(delta, 1.0) == INF
    assert distances.relative_norm(np.array([1e-30]), 0.0) == INF


def test_last_bits_of_a_large_parameter_are_not_an_error():
    excess = distances.beyond_last_bits(np.float32([2**-22, 2**-20]), np.float32([1, 1]))
    assert excess.tolist() == [0, 3 * 2**-22]


def test_a_large_component_does_not_hide_a_small_one():
    scales = distances.ElementScales()
    scales.add(np.array([30.0, 1.0]).tobytes())
    assert distances.relative_maximum(np.array([0, 1e-3]), scales.scales()) == 1e-3


def test_bfloat16_is_read_exactly():
    values = torch.tensor([[1.5, -0.25], [3.0, 0.0]], dtype=torch.bfloat16).T
    assert blocks.unpack(tensors.pack(values)).tolist() == [1.5, 3.0, -0.25, 0.0]


@pytest.mark.parametrize(("suspects", "jitters"), [(1, 1), (3, 1), (120, 1), (120, 2), (400, 1)])
def test_chance_of_surviving_jitter_agrees_with_scipy(suspects, jitters):
    for repeated in range(1, min(suspects, 9) + 1):
        chance = binom.sf(repeated - 1, suspects, 0.005**jitters)
        assert flips.more_than_chance(repeated, suspects, 0.005**jitters) == (chance < 0.01)


@pytest.mark.parametrize(
    ("steps", "measures", "fewest_jitters"),
    [([1], {}, 2), ([1], None, 6), ([1] * 5, None, 6), ([1, 2], None, 4), (range(20), None, 3)],
)
def test_how_often_some_of_20_outliers_must_come_back(steps, measures, fewest_jitters):
    # 20 · 0.005² and 20 · 0.25⁶ are the first below 0.01, and so is 190 · (0.25⁴)² for a pair.
    def outlier(step):
        return flips.Outlier(Difference("gradient", "", step), None, None, measures)

    repeated, outliers = [outlier(step) for step in steps], [outlier(1)] * 20
    enough = [jitters for jitters in range(1, 9) if beyond_chance(repeated, outliers, jitters)]
    assert enough == list(range(fewest_jitters, 9))


@pytest.mark.parametrize(
    ("faint_steps", "start"), [([], 10), ([1, 1, 2, 5], 1), ([1, 1], 10), ([1, 8], 8), ([11], 10)]
)
def test_a_fault_starts_with_its_faint_outliers_but_not_with_a_lone_one(faint_steps, start):
    def outlier(step, measures=None):
        return flips.Outlier(Difference("gradient", "", step), (0, 0, step), None, measures)

    plain = outlier(10, {})
    repeated = sorted([*map(outlier, faint_steps), plain], key=lambda each: each.worst)
    assert start_of([plain], repeated).optimizer_step == start


def test_a_schedule_that_ends_near_zero_is_measured_against_its_start():
    ruler = HyperparameterError()
    assert ruler({"lr": 1.0, "amsgrad": False}, {"lr": 1.0, "amsgrad": True, "new": 2})[0] == 0
    assert ruler({"lr": 0.0}, {"lr": 1e-12})[0] == pytest.approx(1e-10)
    assert ruler({"eps": 1e-8}, {"eps": 1e-5}) == (
        0.999,
        "eps is 1e-05 in the head and 1e-08 in the base",
    )


def test_the_container_of_a_value_does_not_matter():
    forms = (2, 2.0, np.int32(2), np.float32([[2]]), torch.tensor([2]), [2], {"a": (2,)})
    assert {flatten(form)[0] for form in forms} == {np.float64(2).tobytes()}


def test_a_forced_action_keeps_its_types():
    action = {"b": (1, np.float32([[0.5, 2]])), "a": np.int64(3), "c": torch.zeros(1)}
    forced = refill(action, np.array([7.0, 8, 9, 10, 11]).tobytes())
    assert repr(forced) == repr(
        {"b": (8, np.float32([[9, 10]])), "a": np.int64(7), "c": torch.tensor([11.0])}
    )


def test_numbers_read_as_people_write_them():
    assert list(map(scientific, (0.031, 1e-4, 1.1, 0.0, INF))) == [
        "3.1e-2",
        "1e-4",
        "1.1",
        "0",
        "inf",
    ]


def test_only_code_counts_as_changed(tmp_path):
    base = 'def f(x):\n    """Old."""\n    y = g(\n        x,\n    )\n    y += 1\n    return y\n'
    head = (
        '# New.\ndef f(x):  # Why.\n    """New."""\n    y = g(\n        -x,\n    )\n    return y\n'
    )
    project = tmp_path / "project"
    commit(project, {"a.py": base, "broken.py": "def base"})
    commit(project, {"a.py": head, "broken.py": "def head"})
    request = CheckRequest(project, command=("true",), base="HEAD~1")
    old, new = prepare_sides(request, None, project, tmp_path)
    changes = Changes(old.version, new.version, (old.tree, new.tree))
    assert changes.lines_to_trace(in_base=False) == {"a.py": [5]}
    assert changes.lines_to_trace(in_base=True) == {"a.py": [6]}


def test_a_pattern_holds_no_memory_of_the_block_that_it_came_from():
    pattern = flips.Pattern.of(np.arange(100_000.0))
    assert sorted(pattern.positions) == list(range(100_000 - 1024, 100_000))
    assert all(part.base is None for part in (pattern.positions, pattern.weights, pattern.values))
