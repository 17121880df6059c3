from dataclasses import replace

import numpy as np
import pytest

from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import Curve, RunGroup, RunHistory
from rlharness_core.stats import estimates
from rlharness_core.stats.judging import compare_groups
from rlharness_core.stats.margins import parse_margin
from rlharness_core.stats.metrics import is_lower_better
from rlharness_core.stats.text import comparison_lines

RETURN = "episode_return"


@pytest.fixture(autouse=True)
def short_bootstrap(monkeypatch):
    monkeypatch.setattr(estimates, "BOOTSTRAP_RESAMPLES", 50)


def run(top, *, start=0, rise=200, last=1000, every=10, metric=RETURN, **fields):
    """A curve that climbs in a line from `start` to `top` over `rise` steps, and stays there."""
    env_steps = np.arange(0, last + 1, every)
    curve = Curve(env_steps, np.interp(env_steps, [0, rise], [start, top]))
    return RunHistory("run", {metric: curve}, **fields)


def runs(seeds, top=500, **options):
    """Tops that are spread evenly over ±10 around `top`."""
    return [run(top + offset, **options) for offset in np.linspace(-10, 10, seeds)]


def judge(base, candidate, **options):
    groups = RunGroup("old", tuple(base)), [RunGroup("new", tuple(candidate))]
    return compare_groups(*groups, **options)[0]


def test_the_numbers_of_a_regression_worked_by_hand():
    found = judge(runs(5, start=100), runs(6, 300, start=100))
    assert (found.verdict, found.passed, found.seeds) == ("regressed", False, (5, 6))
    assert (found.difference, found.margin) == pytest.approx((-200, 40))
    assert found.interval[0] < -200 < found.interval[1] < -180
    area = found.rows[1]
    assert (area.base.mean.value, area.candidate.mean.value) == pytest.approx((460, 280))
    assert area.probability_of_improvement.value == 0
    assert "final episode_return differs by -200" in found.summary


@pytest.mark.parametrize(
    ("seeds", "top", "margin", "verdict"),
    [
        (40, 500, None, "no-worse"),
        (20, 500, None, "inconclusive"),
        (8, 500, "50%", "no-worse"),
        (8, 500, 250, "no-worse"),
        (100, 485, None, "no-worse"),  # Surely worse, but by less than the margin.
        (10, 485, None, "inconclusive"),
        (100, 485, 5, "regressed"),
        (20, 800, None, "better"),
        (4, 20, None, "inconclusive"),
        (4, 5000, "90%", "inconclusive"),
    ],
)
def test_verdicts(seeds, top, margin, verdict):
    assert judge(runs(seeds), runs(seeds, top), margin=margin).verdict == verdict


def test_slower_learning_to_the_same_ceiling_regresses_on_the_area():
    found = judge(runs(40), runs(40, rise=800))
    assert [row.verdict for row in found.rows] == ["no-worse", "regressed"]
    assert (found.verdict, found.difference) == ("regressed", pytest.approx(-150))


@pytest.mark.parametrize("seeds", [5, 10, 20, 28, 30, 50, 100])
@pytest.mark.parametrize("start", [0, 500], ids=["whole curves", "level curves"])
def test_one_collapse_in_ten_passes_at_most_one_time_in_twenty(seeds, start):
    """Exactly: add up the binomial chances of every number of collapses that passes."""
    from scipy import stats

    chance = 0.0
    for collapses in range(seeds):
        candidate = [run(500, start=start)] * (seeds - collapses) + [run(0)] * collapses
        if not judge([run(500, start=start)] * seeds, candidate, margin=50).passed:
            break
        chance += stats.binom.pmf(collapses, seeds, 0.1)
    assert chance <= 0.05
    assert chance > 0 or seeds < 30


def test_the_interquartile_mean_is_shown_but_does_not_judge():
    found = judge(runs(50), runs(40) + [run(0)] * 10)
    assert found.rows[0].candidate.interquartile_mean.value > 495
    assert found.verdict == "regressed"


@pytest.mark.parametrize("max_seeds", [None, 8])
@pytest.mark.parametrize("top", [500, 480])
def test_the_seeds_that_it_asks_for_are_enough_and_not_far_too_many(max_seeds, top):
    needed = judge(runs(8), runs(8, top), max_seeds=max_seeds).seeds_needed
    for seeds, verdict in ((needed, "no-worse"), (needed * 2 // 3, "inconclusive")):
        found = judge(runs(seeds), runs(seeds, top), max_seeds=max_seeds and seeds)
        assert found.verdict == verdict


def test_one_seed_still_shows_its_numbers():
    found = judge([run(500)], [run(400)])
    assert (found.verdict, found.difference, found.seeds_needed) == ("inconclusive", -100, 5)
    assert "about 5 seeds" in found.advice
    assert any("500" in line for line in comparison_lines(found))


def turned_nan(history):
    curve = history.curves[RETURN]
    values = np.where(curve.env_steps > 900, np.nan, curve.values)
    return replace(history, curves={RETURN: Curve(curve.env_steps, values)})


@pytest.mark.parametrize(
    "diverged",
    [run(500, status="diverged"), turned_nan(run(500)), RunHistory("run", {}, "diverged")],
)
def test_a_diverged_seed_counts_against_its_side(diverged):
    mixed = runs(30) + [diverged] * 10
    found = judge(runs(40), mixed)
    assert (found.verdict, found.seeds) == ("regressed", (40, 40))
    assert found.difference == pytest.approx(-125)
    assert found.notes == ("10 of 40 runs of new diverged, scored as a collapse",)
    assert judge(mixed, runs(40)).difference == pytest.approx(125)


def test_sides_where_every_seed_diverged():
    dead = [RunHistory("run", {}, "diverged")] * 8
    assert judge(runs(8), dead).verdict == "regressed"
    found = judge(dead, runs(8, start=100))
    assert (found.verdict, found.difference) == ("better", pytest.approx(400))
    assert not judge([run(500, status="diverged")] * 40, dead * 5, margin=50).passed


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (run(500, status="failed"), "crashed"),
        (run(500, status="interrupted"), "did not finish"),
        (run(500, status="running"), "did not finish"),
        (run(500, metric="other"), "logged no episode_return"),
    ],
)
def test_a_broken_run_on_either_side_is_never_a_pass(broken, words):
    for base, candidate in ((runs(99), [*runs(99), broken]), ([*runs(99), broken], runs(99))):
        found = judge(base, candidate)
        assert found.verdict == "inconclusive"
        assert words in found.summary


def test_lengths_and_logging_rates_are_aligned():
    found = judge(runs(40, rise=2000, last=2000, every=100), runs(40, rise=2000, every=1))
    assert (found.verdict, found.rows[0].env_steps) == ("no-worse", (0, 1000))
    assert [row.difference for row in found.rows] == pytest.approx([0, 0], abs=1e-9)
    assert "2,000" in found.notes[0]


def test_a_candidate_that_barely_ran_cannot_pass():
    assert judge(runs(40, last=10_000), runs(40)).verdict == "inconclusive"


def test_runs_that_stop_early_neither_pass_nor_shorten_the_range():
    stopped = runs(8, last=400)
    found = judge(runs(60), runs(52) + stopped)
    assert (found.verdict, found.difference) == ("inconclusive", pytest.approx(0))
    assert judge(runs(52) + stopped, runs(52) + stopped).verdict == "no-worse"
    assert found.rows[0].env_steps == (0, 1000)


def test_a_check_compares_the_runs_to_their_ends():
    falls_late = RunHistory(
        "run",
        {RETURN: Curve(np.array([0, 200, 1000, 1100, 2000]), np.array([0.0, 500, 500, 0, 0]))},
    )
    assert judge(runs(48), [falls_late] * 48).verdict == "no-worse"
    assert judge(runs(48), [falls_late] * 48, max_seeds=48).verdict == "regressed"
    assert judge(runs(48), runs(48, last=500), max_seeds=48).verdict == "inconclusive"


def test_lower_is_better_mirrors_higher_is_better():
    def costs(top):
        return runs(40, 1000 - top, start=1000, metric="val/loss")

    for top in (300, 500, 800):
        higher, lower = judge(runs(40), runs(40, top)), judge(costs(500), costs(top))
        assert (lower.verdict, lower.lower_is_better) == (higher.verdict, True)
        assert lower.interval == pytest.approx((-higher.interval[1], -higher.interval[0]))
        assert lower.rows[0].limit == pytest.approx(50)


def test_a_falling_metric_of_unknown_direction_is_not_guessed():
    base, candidate = (runs(40, top, start=1000, metric="seconds") for top in (100, 900))
    with pytest.raises(UsageError, match="--lower-is-better"):
        judge(base, candidate)
    assert judge(base, candidate, lower_is_better=True).verdict == "regressed"
    assert judge(base, candidate, lower_is_better=False, margin=50).verdict == "better"


@pytest.mark.parametrize(
    ("name", "lower"),
    [("valueLoss", True), ("reward_error", True), ("ep_rew_mean", False), ("glossary", None)],
)
def test_direction_from_the_name(name, lower):
    assert is_lower_better(name) is lower


def test_a_base_that_gains_nothing_has_no_percentage_margin():
    level = [run(top, start=top) for top in np.linspace(490, 510, 40)]
    found = judge(level, level)
    assert (found.verdict, found.margin) == ("inconclusive", 0)
    assert "--margin in the metric's units" in found.advice
    assert judge(level, level, margin=50).verdict == "no-worse"


def test_a_single_evaluation_takes_its_gain_from_the_training_curve():
    def evaluated(history, at):
        last = Curve(np.array([at]), history.curves[RETURN].values[-1:])
        return replace(history, curves={**history.curves, "eval_return": last})

    base, candidate = ([evaluated(each, at) for each in runs(40)] for at in (1000, 1024))
    found = judge(base, candidate, metric="Eval Return")
    assert (found.verdict, found.margin, len(found.rows)) == ("no-worse", pytest.approx(50), 1)


def test_every_environment_has_to_pass_on_its_own_scale():
    def suite(second_top):
        return runs(40, 5000, env="Big-v0") + runs(40, second_top, start=-1200, env="Small-v0")

    assert judge(suite(-200), suite(-200)).verdict == "no-worse"
    found = judge(suite(-200), suite(-400))
    assert (found.verdict, found.deciding.env) == ("regressed", "Small-v0")
    assert found.margin == pytest.approx(100)
    lacking = judge(suite(-200), runs(40, 5000, env="Big-v0"))
    assert lacking.verdict == "inconclusive"
    assert "no run in Small-v0" in lacking.summary


def test_an_unnamed_environment_is_the_only_named_one():
    assert judge(runs(40, env="CartPole-v1"), runs(40)).rows[0].env == "CartPole-v1"


def test_more_candidates_environments_and_looks_widen_the_intervals():
    base, candidate = RunGroup("old", tuple(runs(48))), RunGroup("new", tuple(runs(48)))
    alone = compare_groups(base, [candidate])[0].rows[0]
    one_of_three = compare_groups(base, [candidate] * 3)[0].rows[0]
    one_look = compare_groups(base, [candidate], max_seeds=96)[0].rows[0]
    for row in (one_of_three, one_look):
        assert row.interval[0] < alone.interval[0] < alone.interval[1] < row.interval[1]
    assert one_of_three.probability_of_improvement.low < alone.probability_of_improvement.low
    suite = runs(48, env="A") + runs(48, env="B")
    assert judge(suite, suite).interval[1] > alone.interval[1]


def late(history):
    curve = history.curves[RETURN]
    return replace(history, curves={RETURN: Curve(curve.env_steps + 5000, curve.values)})


@pytest.mark.parametrize(
    ("candidate", "options", "words"),
    [
        ([], {}, "has no runs"),
        ([run(1, env="Other-v0")], {}, "same environment"),
        ([run(1, metric="loss")], {}, "share no metric"),
        ([run(1)], {"metric": "episode_retrun"}, "did you mean 'episode_return'"),
        ([run(1, status="running")], {}, "no finished run"),
        ([late(run(1))], {}, "share no environment steps"),
        ([run(1, config={"step_axis": "iteration"})], {}, "counts iteration"),
    ],
)
def test_what_cannot_be_compared(candidate, options, words):
    with pytest.raises(UsageError, match=words):
        judge([run(1, env="CartPole-v1")], candidate, **options)


def test_margins():
    assert parse_margin(" 2.5 %").in_units(200) == 5
    assert parse_margin("1e1").in_units(200) == parse_margin(10).in_units(-3) == 10
    for bad in ("", "%", "ten", "-5", "nan", "inf", "100%", True):
        with pytest.raises(UsageError, match="margin"):
            parse_margin(bad)


def finals(scores, **fields):
    return [
        RunHistory("run", {RETURN: Curve(np.array([9]), np.array([x]))}, **fields) for x in scores
    ]


@pytest.mark.parametrize("shift", [-1, 1])
def test_final_scores_alone_need_a_margin_in_units(shift):
    base = 1000 + np.arange(40) / 100
    found = judge(finals(base), finals(base + shift))
    assert (found.verdict, found.interval[0]) == ("inconclusive", -np.inf)
    assert "--margin in the metric's units" in found.advice
    assert "--test welch" in found.advice
    with_units = judge(finals(base), finals(base + shift), margin=0.5)
    assert with_units.verdict == ("regressed" if shift < 0 else "better")


def test_a_bound_is_not_moved_to_zero():
    lows = [judge(runs(40), runs(40, top)).rows[0].interval[0] for top in range(530, 552, 2)]
    assert min(lows) < 0 < max(lows)
    assert 0 not in lows


@pytest.mark.parametrize(
    ("shift", "verdict"), [(9, "better"), (1, "inconclusive"), (-9, "regressed")]
)
def test_welch_agrees_with_scipy(shift, verdict):
    from scipy import stats

    base, candidate = np.array([1.0, 4, 2, 3]), np.array([0.0, 5, 1, 9, 2, 3]) + shift
    expected = stats.ttest_ind(candidate, base, equal_var=False)
    found = judge(finals(base), finals(candidate), test="welch")
    assert (found.verdict, found.deciding.p_value) == (verdict, pytest.approx(expected.pvalue))
    assert found.interval == pytest.approx(tuple(expected.confidence_interval()))
    assert "assumes" in found.advice


def test_welch_is_corrected_for_candidates_and_tasks():
    # t = 2.6 on 8 degrees of freedom, so p = 0.032.
    base, candidate = np.arange(5.0), np.arange(5.0) + 2.6
    old, new = RunGroup("old", tuple(finals(base))), RunGroup("new", tuple(finals(candidate)))
    assert compare_groups(old, [new], test="welch")[0].verdict == "better"
    assert compare_groups(old, [new, old], test="welch")[0].verdict == "inconclusive"
    same = finals(base, env="B")
    both = judge(finals(base, env="A") + same, finals(candidate, env="A") + same, test="welch")
    assert both.verdict == "inconclusive"


def test_under_welch_a_loss_on_one_task_outweighs_a_gain_on_another():
    base = runs(5, env="A") + runs(5, env="B")
    assert judge(base, runs(5, 900, env="A") + runs(5, env="B"), test="welch").verdict == "better"
    found = judge(base, runs(5, 900, env="A") + runs(5, 100, env="B"), test="welch")
    assert found.summary.endswith("of 2 tasks, 1 regressed and 1 better")
    assert found.verdict == "regressed"


@pytest.mark.parametrize(
    ("seeds", "verdict"), [(1, "inconclusive"), (3, "inconclusive"), (4, "better")]
)
def test_welch_without_any_spread_counts_permutations(seeds, verdict):
    # 2 / C(6, 3) = 0.1 and 2 / C(8, 4) = 0.029.
    assert judge(finals([0.0] * seeds), finals([0.1] * seeds), test="welch").verdict == verdict


def test_the_base_has_one_score_against_candidates_of_nearly_one_length():
    sides = [RunGroup("a", tuple(runs(5, rise=2000, last=last))) for last in (1000, 990, 980, 500)]
    first, second = compare_groups(sides[0], sides[1:3])
    assert first.rows[0].base.scores == second.rows[0].base.scores
    assert compare_groups(sides[0], [sides[1], sides[3]])[0].rows[0].env_steps == (0, 990)


def on_tasks(scores, tasks):
    return [one for task in tasks for one in finals(np.add(scores, task), env=f"task{task}")]


def test_a_sweep_of_many_tasks_is_a_verdict_though_no_task_is_significant():
    low, high = on_tasks([300.0, 550, 700], range(13)), on_tasks([720.0, 850, 990], range(13))
    found = judge(low, high, test="welch")
    assert {row.verdict for row in found.rows} == {"inconclusive"}
    assert (found.verdict, found.rank_test.tasks) == ("better", 13)
    assert "across 13 tasks its seeds rank better" in found.summary
    assert judge(high, low, test="welch").verdict == "regressed"
    assert judge(low, high, test="welch", lower_is_better=True).verdict == "regressed"
    assert judge(low, low, test="welch").rank_test.p_value == 1


def test_a_sweep_does_not_outweigh_a_clear_loss_on_one_task():
    base = on_tasks([300.0, 550, 700], range(12)) + on_tasks([500.0, 501, 502], [12])
    candidate = on_tasks([720.0, 850, 990], range(12)) + on_tasks([0.0, 1, 2], [12])
    found = judge(base, candidate, test="welch")
    assert (found.verdict, found.deciding.env) == ("regressed", "task12")
    assert found.rank_test.z > 5


def test_three_seeds_that_split_on_one_task_are_no_gain():
    same = on_tasks([150.0, 450, 451], range(12))
    base, candidate = (same + on_tasks([top, top + 1, top + 2], [12]) for top in (150.0, 450.0))
    assert judge(base, candidate, test="welch").verdict == "inconclusive"


def test_a_sweep_must_hold_if_runs_that_ended_early_had_collapsed():
    base = [one for task in "ABCDEF" for one in runs(3, env=task)]
    candidate = [
        run(511 + 99 * index, env=task, last=last)
        for task in "ABCDEF"
        for index, last in enumerate((1000, 1000, 400))
    ]
    found = judge(base, candidate, test="welch")
    assert (found.verdict, found.rank_test.p_value < 0.05) == ("inconclusive", True)


def test_each_p_is_below_alpha_just_where_its_interval_misses_zero():
    base = on_tasks(np.arange(5.0), range(20))
    candidate = [one for task in range(20) for one in on_tasks(np.arange(5.0) + task / 2, [task])]
    rows = judge(base, candidate, test="welch").rows
    assert [row.p_value < 0.05 for row in rows] == [row.interval[0] > 0 for row in rows]
    assert any(row.uncorrected_p_value < 0.05 < row.p_value for row in rows)
    assert any(row.p_value < 0.05 for row in rows)


def test_a_longer_side_is_not_scored_by_a_point_from_long_before():
    with pytest.raises(UsageError, match="logged no episode_return between steps 0 and 1,000"):
        judge(runs(5, last=3000, every=3000), runs(5))


def logged_as(name, **fields):
    """Runs whose learning curve a log gave under another name."""
    return [replace(r, curves={**r.curves, name: r.curves[RETURN]}, **fields) for r in runs(40)]


@pytest.mark.parametrize(
    ("base", "candidate", "words"),
    [
        (runs(40, return_source="environment"), runs(40, return_source="log"), "from a log, so"),
        (runs(40, return_source="environment"), logged_as("reward"), "a log's reward.*run both"),
        (runs(40, return_source="trainer"), logged_as("rollout/ep_rew_mean"), "from the trainer"),
        (
            logged_as("charts/episodic_return", return_source="environment"),
            logged_as("charts/episodic_return"),
            "use --metric charts/episodic_return",
        ),
    ],
)
def test_returns_from_different_sources_get_no_verdict(base, candidate, words):
    for sides in ((base, candidate), (candidate, base), (base, [*base, candidate[0]])):
        with pytest.raises(UsageError, match="equal training could score differently"):
            judge(*sides)
    with pytest.raises(UsageError, match=words):
        judge(base, candidate)


def test_returns_that_may_be_one_measure_are_compared():
    seen, own = runs(40, return_source="environment"), runs(40, return_source="trainer")
    moving = logged_as("rollout/ep_rew_mean")
    for sides in ((seen, own), (seen, runs(40)), (own, logged_as("reward")), (moving, moving)):
        assert judge(*sides).verdict == "no-worse"
    beside = logged_as("rollout/ep_rew_mean", return_source="environment")
    assert judge(beside, moving, metric="rollout/ep_rew_mean").verdict == "no-worse"
