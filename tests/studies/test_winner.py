from dataclasses import replace

import pytest

from benchmarks import study_calibration
from rlharness_core.records.study_result import HeldOut, Trial
from rlharness_studies.winner import choose_finalists, judge_finalists, summarise

NOISE = (1, -1, 2, -2, 0, 0)


def cell(actor, critic):
    return {"actor_epochs": actor, "critic_epochs": critic}


def trials(scores):
    return [
        Trial(number, cell(*epochs), "complete", (score,), compute=sum(epochs))
        for number, (epochs, score) in enumerate(scores.items())
    ]


def chosen(tried, count, sign=1, by_front=False):
    finalists = choose_finalists(tried, cell(4, 4), count, sign, by_front=by_front)
    return [tuple(trial.params.values()) for trial in finalists]


def entry(actor, critic, gain, noise=NOISE):
    return HeldOut(cell(actor, critic), scores=tuple(100 + gain + wobble for wobble in noise))


DEFAULT = replace(entry(4, 4, 0, [0] * 6), is_default=True)


def test_the_best_coupled_trial_joins_the_finalists():
    tried = trials({(1, 1): 1, (2, 2): 5, (4, 4): 4, (1, 2): 9, (2, 1): 8, (4, 1): 7})
    assert chosen(tried, 2) == [(1, 2), (2, 1), (2, 2)]
    assert chosen(tried, 2, sign=-1) == [(1, 1), (2, 2)]


def test_the_default_is_no_finalist_and_needs_no_coupled_stand_in():
    assert chosen(trials({(1, 1): 1, (4, 4): 9, (1, 2): 5}), 1) == [(1, 2)]


def test_pruned_and_failed_trials_are_no_finalists():
    lucky, crashed, sound = trials({(1, 2): 9, (2, 1): 9, (4, 1): 1})
    tried = [replace(lucky, state="pruned"), replace(crashed, state="failed"), sound]
    assert chosen(tried, 3) == [(4, 1)]


def test_a_tie_goes_to_the_cheaper_trial():
    assert chosen(trials({(8, 4): 500, (1, 2): 500}), 1) == [(1, 2)]


def test_with_two_objectives_the_front_comes_first():
    tried = trials({(1, 2): 3, (2, 4): 9, (8, 4): 8})
    assert chosen(tried, 2) == [(2, 4), (8, 4)]
    assert chosen(tried, 2, by_front=True) == [(2, 4), (1, 2)]


@pytest.mark.parametrize(
    ("sign", "verdicts", "winner"),
    [
        (1, ["better", "better", "unclear", "worse"], 2),
        (-1, ["worse", "worse", "unclear", "better"], 4),
    ],
)
def test_the_winner_is_the_best_of_those_that_beat_the_default(sign, verdicts, winner):
    # s = √2 and t(1 − 0.025 / 4, 5) = 3.81, so a gain must be over 2.2. Uncorrected, 1.5 would do.
    entries = [DEFAULT, entry(1, 2, 3), entry(1, 4, 5), entry(2, 1, 2), entry(2, 4, -3)]
    judged, found = judge_finalists(entries, sign)
    assert [one.verdict for one in judged] == ["default", *verdicts]
    assert found == judged[winner]
    assert judged[1].difference == pytest.approx((3, 0.8, 5.2), abs=0.01)


def test_nothing_wins_against_a_default_that_failed():
    judged, winner = judge_finalists(
        [replace(DEFAULT, scores=(), error="boom"), entry(1, 2, 50)], 1
    )
    assert winner is None
    assert [one.verdict for one in judged] == ["failed", "unclear"]


@pytest.mark.parametrize(
    ("finalists", "words"),
    [
        ([entry(1, 2, 1)], "Nothing beats the default (actor_epochs=4 critic_epochs=4) on 6 fresh"),
        ([entry(1, 2, 1)], "+1 (-0.484 to +2.48) in return, which may be luck."),
        ([entry(1, 2, -9)], "-9 (-10.5 to -7.52) in return."),
        ([HeldOut(cell(1, 2), error="boom")], "Every finalist failed."),
        ([entry(1, 2, 9)], "actor_epochs=1 critic_epochs=2 beats the default"),
        (
            [entry(1, 2, 9), entry(8, 8, 8, NOISE[::-1])],
            "It is not shown to beat the best finalist",
        ),
        ([entry(1, 2, 19), entry(8, 8, 8, NOISE[::-1])], "It also beats the best finalist"),
    ],
)
def test_the_summary_says_plainly_what_was_found(finalists, words):
    assert words in summarise(*judge_finalists([DEFAULT, *finalists], 1), 1, "return")


@pytest.mark.parametrize("held_out_seeds", [3, 16])
@pytest.mark.parametrize("case", study_calibration.EQUALLY_GOOD)
def test_equally_good_settings_give_a_winner_at_most_5_percent_of_the_time(case, held_out_seeds):
    draw = study_calibration.EQUALLY_GOOD[case]
    assert study_calibration.winner_rate(draw, 1000, 8, held_out_seeds) <= 0.05


@pytest.mark.parametrize("case", ["normal", "skewed", "saturated"])
def test_so_they_do_over_three_tasks_of_very_different_scales(case):
    draw = study_calibration.EQUALLY_GOOD[case]
    assert study_calibration.winner_rate(draw, 300, 8, 16, study_calibration.THREE_TASKS) <= 0.05


def test_the_same_simulation_catches_a_winner_judged_on_the_search_seeds():
    assert study_calibration.naive_rate(study_calibration.normal, 1000, 8) > 0.1


def test_a_setting_that_is_clearly_better_wins():
    assert study_calibration.winner_rate(study_calibration.one_better(2), 200, 8, 16) > 0.95
