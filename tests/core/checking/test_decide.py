"""The decision, on ledgers that are written by hand. Nothing runs here."""

from dataclasses import replace

import pytest

from rlharness_core.checking.decide.decision import decide
from rlharness_core.checking.decide.verdict import judge
from rlharness_core.checking.model.allowing import Allowed
from rlharness_core.checking.model.evidence import (
    Evidence,
    MissingEvidenceError,
    Question,
    SideError,
)
from rlharness_core.checking.model.ledger import TRAINING, Draws, Gap, Ledger, Need, Row, Status
from rlharness_core.checking.model.orders import (
    Conditions,
    Control,
    Digests,
    Jitter,
    Lockstep,
    NumbersUndone,
    Outputs,
    Repeat,
    Unseen,
)
from rlharness_core.checking.model.result import Divergence, Replay

PLAIN = Conditions(0, 100)
AT = Divergence("gradient", 1, "it differs", "optimizer step 1", 0)
WEIGHT = Row("training", TRAINING, "weight")
BUG = replace(WEIGHT, status=Status.DIFFERENT, divergence=AT, updates=0, seeds_may_settle=True)
LAST_BIT = replace(BUG, status=Status.UNREAD, needs=Need.REPLAY)
WITHIN_TOLERANCE = Ledger(replay=Replay(1e-4, 1e-7))
ROUNDS = {Digests(PLAIN): [LAST_BIT], Lockstep(PLAIN): WITHIN_TOLERANCE}


def metric(name, old=1.0, new=9.0, **more):
    gap = Gap(abs(new - old) / old, "differs", values={0: (old, new)})
    fields = {"status": Status.DIFFERENT, "form": "series", "gap": gap, "divergence": AT}
    return Row("metrics", "log.csv", name, **fields | more)


def decided(answers, allow=(), **question):
    """The finding and the orders that it took. Unless told, a replay finds a bug, and no more."""
    evidence, asked = Evidence(), Question(Allowed.parse(allow), **question)
    while True:
        try:
            return judge(decide(evidence, PLAIN, asked)), list(evidence)
        except MissingEvidenceError as missing:
            answer = answers.get(missing.order, [BUG] * isinstance(missing.order, Lockstep))
            evidence[missing.order] = Ledger(tuple(answer)) if isinstance(answer, list) else answer


def verdict(answers, **options):
    return decided(answers, **options)[0].verdict


def test_equal_rows_take_one_pair_of_runs():
    finding, orders = decided({Digests(PLAIN): [WEIGHT]})
    assert finding.verdict == "identical"
    assert orders == [Digests(PLAIN), Unseen(PLAIN), Outputs(Digests(PLAIN))]


@pytest.mark.parametrize("order", [Unseen(PLAIN), Outputs(Digests(PLAIN))])
def test_an_unread_row_is_never_a_pass(order):
    unread = Row("saved", "a.bin", "", Status.UNREAD, summary="not seen")
    assert verdict({order: [unread]}) == "inconclusive"


def test_a_side_that_fails_gives_no_ledger():
    with pytest.raises(SideError, match="crashed"):
        decided({Digests(PLAIN): SideError("the head crashed")})


@pytest.mark.parametrize(
    ("answers", "expected", "words"),
    [
        ({}, "changed", "first difference at optimizer step 1"),
        ({Repeat("base", PLAIN, 0): [BUG]}, "inconclusive", "the base does not repeat itself"),
        ({Repeat("head", PLAIN, 0): [BUG]}, "changed", "the head does not repeat itself"),
    ],
)
def test_each_side_must_repeat_itself_before_the_change_is_blamed(answers, expected, words):
    finding, _ = decided({Digests(PLAIN): [BUG], **answers})
    assert (finding.verdict, finding.summary[: len(words)]) == (expected, words)


@pytest.mark.parametrize(
    ("after_jitter", "expected"),
    [
        (WITHIN_TOLERANCE, "rounding"),
        ([BUG], "changed"),
        ([replace(BUG, status=Status.UNREAD, summary="?")], "inconclusive"),
    ],
)
def test_an_outlier_of_a_replay_is_what_jitter_shows(after_jitter, expected):
    outlier = replace(LAST_BIT, needs=Need.JITTER)
    answers = ROUNDS | {Lockstep(PLAIN): [outlier], Jitter(Lockstep(PLAIN)): after_jitter}
    assert verdict(answers) == expected


def test_a_noisy_base_raises_the_tolerance_and_says_so():
    noisy = Lockstep(PLAIN, noise_floor=1e-7)
    finding, orders = decided(
        ROUNDS
        | {
            Repeat("base", PLAIN): [LAST_BIT],
            noisy: Ledger(replay=Replay(1e-4, 0, noise_floor=1e-7)),
        }
        | {Lockstep(PLAIN, noise_floor=0.0, follower="base"): WITHIN_TOLERANCE}
    )
    assert (finding.verdict, finding.ledger.notes[0].code) == ("rounding", "noisy_base")
    assert Outputs(noisy) in orders


@pytest.mark.parametrize("name", ["fps", "elapsed_time", "eval_return", "rng_state", "loss"])
def test_a_control_run_excuses_a_row_and_its_name_does_not(name):
    runs = Digests(PLAIN)
    differs = {Outputs(runs): [metric(name)]}
    assert verdict(differs) == "changed"
    assert verdict(differs | {Control(runs): [metric("another")]}) == "changed"
    assert verdict(differs | {Control(runs): [metric(name)]}) == "identical"
    assert verdict(differs | {Control(runs, 1): [metric(name)]}) == "identical"


def test_beside_an_unseeded_evaluation_only_what_follows_it_is_noise():
    stream = replace(BUG, kind="evaluation", subject="env")
    runs, released = Digests(PLAIN), frozenset(["env"])
    answers = {runs: [stream], Repeat("base", PLAIN, 0): [stream]}
    answers[Control(runs, 0, released)] = [metric("score")]
    assert verdict(answers | {Outputs(runs): [metric("score")]}) == "identical"
    assert verdict(answers | {Outputs(runs): [metric("eval_loss")]}) == "changed"


@pytest.mark.parametrize(("new", "expected"), [(1.0, "rounding"), (1.5, "changed")])
def test_after_rounding_a_rare_difference_counts_if_jitter_brings_it_back(new, expected):
    runs = Lockstep(PLAIN)
    answers = {Outputs(runs): [metric("clipped", 1.0, 1.5)]}
    answers[Outputs(runs, jittered=True)] = [metric("clipped", 1.0, new)]
    assert verdict(ROUNDS | answers) == expected


@pytest.mark.parametrize(("moved", "expected"), [([], "rounding"), ([LAST_BIT], "changed")])
def test_an_edited_number_that_moves_training_is_not_rounding(moved, expected):
    assert verdict(ROUNDS | {NumbersUndone(PLAIN): moved}, edits_numbers=True) == expected


@pytest.mark.parametrize(("gross", "expected"), [([], "rounding"), ([BUG], "changed")])
def test_agreement_in_float32_does_not_hide_a_gross_error_in_half_precision(gross, expected):
    half = frozenset(["bfloat16"])
    answers = {Digests(PLAIN): Ledger((LAST_BIT,), coarse=(half, half))}
    assert verdict(answers | {Lockstep(PLAIN, only_gross=True): gross}) == expected


def test_allowing_draws_excuses_a_generators_state_and_nothing_else():
    shared = Lockstep(PLAIN, draws="by site")
    answers = {Digests(PLAIN): [BUG], shared: replace(WITHIN_TOLERANCE, draws=Draws(replaced=5))}
    state = Row("saved", "a.pt", "x", Status.DIFFERENT, "generator", divergence=AT)
    assert decided(answers)[0].advice == "Intended? Say so with `--allow draws`."
    assert verdict(answers | {Outputs(shared): [state]}, allow=["draws"]) == "rounding"
    other = replace(state, name="generator", form="entry")
    assert verdict(answers | {Outputs(shared): [other]}, allow=["draws"]) == "changed"


@pytest.mark.parametrize(("reached", "expected"), [(12, "identical"), (11, "changed")])
def test_what_a_side_lacks_at_the_budget_it_must_have_at_twice_that(reached, expected):
    behind = metric("loss", status=Status.UNREAD, needs=Need.LONGER_RUN, size=10, lacks=2, gap=None)
    answers = {Outputs(Digests(PLAIN)): [behind]}
    answers[Outputs(Digests(Conditions(0, 200)))] = [replace(behind, size=reached)]
    assert verdict(answers) == expected


def test_the_head_must_go_on_from_the_files_that_the_base_wrote(tmp_path):
    resumed = Digests(replace(PLAIN, from_files=tmp_path))
    answers = {Digests(PLAIN): Ledger(first_files=tmp_path)}
    assert verdict(answers) == "identical"
    assert verdict(answers | {resumed: SideError("it crashed", side="head")}) == "changed"
    assert verdict(answers | {resumed: [BUG]}) == "changed"
