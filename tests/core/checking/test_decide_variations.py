"""Variations and the trainer's end, on ledgers that are written by hand. Nothing runs here."""

from dataclasses import replace

import pytest

from rlharness_core.checking.decide.alterations import shortenings, variation
from rlharness_core.checking.decide.decision import decide
from rlharness_core.checking.decide.verdict import judge
from rlharness_core.checking.model.evidence import (
    Evidence,
    MissingEvidenceError,
    Question,
    SideError,
)
from rlharness_core.checking.model.ledger import Ledger, Status
from rlharness_core.checking.model.orders import Alone, Digests, Lockstep, Outputs
from rlharness_core.checking.model.variations import Alteration, Course
from tests.core.checking.test_decide import BUG, LAST_BIT, PLAIN, WEIGHT, WITHIN_TOLERANCE, metric

QUESTION = Question(
    takes_seed=True, files_in_doubt=frozenset(["train.py"]), variations=2, max_seconds=300
)


def settings(**values):
    return tuple(Alteration("setting", v, name, v, f"--{name}=") for name, v in values.items())


ENDED = Course((100, 100), steps=1000, numbers=settings(batch=32, envs=4, gamma=0.9))
CUT = replace(ENDED, has_ended=(False, False), numbers=settings(total=10**6, batch=32))


def values(alterations):
    return {each.name or each.kind: each.value for each in alterations}


def decided(trainer, outputs=lambda altered: (), **question):
    """`trainer` gets a side or None, the altered values and the conditions, and gives a ledger."""
    evidence, asked = Evidence(), replace(QUESTION, **question)
    while True:
        try:
            pairs = [order.conditions for order in evidence if isinstance(order, Digests)]
            return judge(decide(evidence, PLAIN, asked)), pairs
        except MissingEvidenceError as missing:
            order, answer = missing.order, Ledger()
            if isinstance(order, Digests | Alone):
                altered = values(order.conditions.variation)
                answer = trainer(getattr(order, "side", None), altered, order.conditions)
            elif isinstance(order, Outputs):
                answer = Ledger(outputs(values(order.runs.conditions.variation)))
            evidence[order] = WITHIN_TOLERANCE if isinstance(order, Lockstep) else answer


def ran(course=ENDED, row=WEIGHT):
    return Ledger((row,), course=course)


def test_the_two_variations_by_hand():
    numbers = settings(total=10**6, buffer=5e4, batch=32, workers=0, gamma=0.99, entropy=0.0)
    course = Course(
        steps=3000,
        steps_before_training=1000,
        has_environment=True,
        has_action_box=True,
        numbers=numbers,
    )
    first, second = (values(variation(number, 7, course, QUESTION)) for number in (0, 1))
    alike = {"hash_seed": 1, "action_box": 0}
    assert first == alike | {
        **{"seed": 8, "episodes": 20, "total": 2401, "buffer": 1601.0},
        **{"batch": 33, "gamma": 0.693, "entropy": 0.03},
    }
    assert second == alike | {
        **{"seed": 9, "episodes": 11, "total": 1601, "buffer": 2401.0},
        **{"batch": 8, "gamma": 0.0099},
    }


def test_whole_numbers_stay_where_the_sides_have_different_commands():
    altered = values(variation(0, 0, ENDED, replace(QUESTION, same_command=False)))
    assert altered == {"seed": 1, "hash_seed": 1, "gamma": 0.63}


def test_a_shortened_run_keeps_the_order_of_its_large_numbers():
    numbers = settings(total=10**6, warm_up=25_000, iterations=500, batch=256)
    course = Course((2000, 2000), steps=27_000, steps_before_training=25_000, numbers=numbers)
    assert [values(way) for way in shortenings(course)] == [
        {"warm_up": 601, "total": 1401, "iterations": 3},
        {"total": 26_401, "iterations": 3},
    ]


def test_a_harmless_change_takes_one_pair_of_runs_even_if_it_is_cut():
    finding, pairs = decided(lambda *_: ran(CUT), files_in_doubt=frozenset())
    assert (finding.verdict, pairs) == ("identical", [PLAIN])


@pytest.mark.parametrize(("used", "count"), [(frozenset(), 1), (frozenset(["train.py"]), 3)])
def test_a_test_or_an_example_is_harmless_until_a_run_loads_it(used, count):
    course = replace(ENDED, used=used)
    _, pairs = decided(lambda *_: ran(course), files_beside=frozenset(["train.py"]))
    assert len(pairs) == count


def test_a_difference_under_the_second_variation_is_a_change():
    finding, _ = decided(
        lambda _, altered, __: ran(row=BUG if altered.get("envs") == 1 else WEIGHT)
    )
    assert finding.verdict == "changed"
    assert values(finding.ledger.variation)["envs"] == 1


def test_a_difference_at_once_that_the_seed_alone_shows_is_the_seeds():
    finding, _ = decided(lambda _, altered, __: ran(row=BUG if "seed" in altered else WEIGHT))
    assert finding.summary.startswith("with seed 1 and PYTHONHASHSEED=1: ")
    assert (finding.ledger.notes[-1].code, finding.seeds_may_settle) == ("seed_ignored", False)


@pytest.mark.parametrize("output", ["", "ValueError: batch must be even"])
@pytest.mark.parametrize("side", ["base", "head"])
def test_what_the_trainer_refuses_is_left_out_and_named_and_the_rest_is_tried(output, side):
    def trainer(_, altered, __):
        if altered.get("batch") == 33:
            return SideError("it failed", output=output, side=side)
        return ran(row=BUG if altered.get("envs") == 5 and has_bug else WEIGHT)

    has_bug = False
    finding, _ = decided(trainer)
    assert finding.verdict == "identical"
    assert [note.message.partition(" (")[0] for note in finding.ledger.notes] == ["--batch 33"]
    has_bug = True
    assert decided(trainer)[0].verdict == "changed"


@pytest.mark.parametrize(("base_fails", "expected"), [(False, "changed"), (True, "identical")])
def test_a_head_that_crashes_in_training_differs_if_the_base_does_not(base_fails, expected):
    def trainer(side, altered, _):
        fails = "batch" in altered and (side is None or base_fails)
        return SideError("it crashed", side=side or "head", had_begun=True) if fails else ran()

    assert decided(trainer)[0].verdict == expected


def test_a_variation_in_which_the_base_diverges_is_narrowed():
    def trainer(_, altered, __):
        return ran(replace(ENDED, non_finite_after=3), BUG) if "gamma" in altered else ran()

    assert decided(trainer)[0].verdict == "identical"


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [("gamma", 1e-8, "rounding"), ("gamma", 1e-2, "changed"), ("batch", 1e-8, "changed")],
)
def test_a_metric_that_a_small_real_number_leaves_to_rounding_is_no_alarm(name, size, expected):
    def outputs(altered):
        return (metric("kl", size, 2 * size),) if name in altered else ()

    assert decided(lambda *_: ran(row=LAST_BIT), outputs)[0].verdict == expected


def test_what_cannot_be_judged_under_the_seeds_alone_is_no_pass():
    unread = replace(BUG, status=Status.UNREAD, summary="not seen")
    finding, _ = decided(lambda _, altered, __: ran(row=unread if altered else WEIGHT))
    assert finding.verdict == "inconclusive"


def shortens(_, altered, conditions):
    return ran(ENDED if "total" in altered else CUT)


def test_a_variation_that_ends_spares_running_on():
    finding, pairs = decided(shortens)
    assert (finding.verdict, len(pairs)) == ("identical", 3)


def test_without_variations_a_shortened_run_shows_the_end():
    finding, pairs = decided(shortens, variations=0)
    assert (finding.verdict, values(pairs[-1].variation)) == ("identical", {"total": 71})


def test_a_shortened_run_does_not_stand_for_an_edited_number():
    def trainer(*arguments):
        ledger = shortens(*arguments)
        return replace(ledger, course=replace(ledger.course, used=frozenset(["train.py"])))

    finding, pairs = decided(trainer, files_with_numbers=frozenset(["train.py"]))
    assert (finding.verdict, pairs[-1].seconds) == ("inconclusive", 300)
    assert "--optimizer-steps 100" in finding.advice


@pytest.mark.parametrize(("row", "expected"), [(WEIGHT, "identical"), (BUG, "changed")])
def test_a_trainer_that_cannot_be_shortened_runs_on(row, expected):
    finding, _ = decided(lambda _, __, c: ran(ENDED, row) if c.seconds else ran(CUT))
    assert finding.verdict == expected


def test_a_head_that_ends_while_the_base_runs_out_of_time_is_compared_up_to_there():
    def trainer(_, __, conditions):
        if conditions.seconds:
            return ran(replace(CUT, updates=(9000, 500), has_ended=(False, True)))
        return ran(CUT, BUG if conditions.budget == 520 else WEIGHT)

    assert decided(trainer)[0].verdict == "changed"


def test_a_given_budget_accepts_a_run_that_is_cut():
    assert decided(lambda *_: ran(CUT), max_seconds=None)[0].verdict == "identical"
