import numpy as np
import pytest

from rlharness_core.records.errors import UsageError
from rlharness_studies.loading import load_study
from rlharness_studies.space import Range, corners, grid, parse_dimension

TABLE = {"command": "train {seed} {rate}", "space": {"rate": [1, 2]}}


def load(**changes):
    return load_study({**TABLE, **changes})


def test_toml_and_yaml_give_the_same_study(tmp_path):
    (tmp_path / "base.toml").write_text(
        'trainer = "toy:Toy"\nseeds = "3-5"\ngamma = 0.9\nenv = "E"'
    )
    (tmp_path / "s.toml").write_text(
        '\ufeffexperiment = "base.toml"\r\n[settings]\r\ngamma = 0.5\r\n[space]\r\n'
        "rate = {low = 1e-4, high = 1e-2, log = true}\r\nenv_kwargs.g = [5, 10]\r\n"
    )
    (tmp_path / "s.yaml").write_text(
        "experiment: base.toml\nsettings: {gamma: 0.5}\n"
        "space:\n  rate: {low: 1e-4, high: 1e-2, log: true}\n  env_kwargs: {g: [5, 10]}\n"
    )
    study = load_study(tmp_path / "s.toml")
    assert study == load_study(tmp_path / "s.yaml")
    assert (study.name, study.seeds, study.sampler, study.trials) == ("s", (3, 4, 5), "tpe", 30)
    assert study.settings == {"env": "E", "gamma": 0.5}
    assert study.space["rate"] == Range(1e-4, 1e-2, log=True)
    assert study.space["env_kwargs.g"].values == (5, 10)


@pytest.mark.parametrize(
    ("seeds", "held_out"),
    [("0-19", range(1000, 1040)), ("4", range(1000, 1032)), ("1,990,2005", range(3000, 3032))],
)
def test_fresh_seeds_keep_away_from_the_searchs(seeds, held_out):
    assert load(seeds=seeds).held_out_seeds == tuple(held_out)


def test_python_ranges_and_arrays_are_lists_of_values():
    space = load(space={"a": range(1, 3), "b": np.array([0.5, 1.5])}).space
    assert [dimension.values for dimension in space.values()] == [(1, 2), (0.5, 1.5)]


def test_no_more_trials_than_settings():
    assert load(sampler="random", trials=9).trials == 2


def test_a_loss_is_minimised_unless_the_study_says_otherwise():
    assert load(metric="val/loss").objective.sign == -1
    assert load(metric="val/loss", lower_is_better=False).objective.sign == 1


def test_a_grid_steps_without_rounding_errors():
    space = {
        "a": parse_dimension("a", {"low": 0.1, "high": 0.3, "step": 0.1}),
        "b": parse_dimension("b", {"low": 1, "high": 2}),
    }
    expected = [(0.1, 1), (0.1, 2), (0.2, 1), (0.2, 2), (0.3, 1), (0.3, 2)]
    assert [tuple(cell.values()) for cell in grid(space)] == expected


def test_every_value_of_a_huge_space_is_validated():
    space = {key: parse_dimension(key, list(range(20))) for key in "abcd"}
    checked = list(corners(space))
    assert len(checked) == 10_000
    assert all({cell[key] for cell in checked} == set(range(20)) for key in space)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ([], "give a list of values"),
        (4, "give a list of values"),
        ("1,2,4", "give a list of values"),
        ([1, 2, 1.0], "lists 1.0 twice"),
        ([float("nan")], "finite numbers"),
        ({"min": 1, "max": 2}, "has min, max; it takes low, high"),
        ({"values": [1, 2]}, "has values; it takes low, high"),
        ({"low": 2, "high": 1}, "is empty"),
        ({"low": "a", "high": 1}, "low = 'a'"),
        ({"low": 0, "high": float("inf")}, "finite number"),
        ({"low": 0, "high": 1.0, "log": True}, "low above 0"),
        ({"low": 1, "high": 2, "log": "yes"}, "true or false"),
        ({"low": 1, "high": 8, "step": 2}, "from 1 exactly to 8"),
        ({"low": 1, "high": 8, "step": 0}, "positive step"),
    ],
)
def test_a_bad_dimension_is_refused(written, message):
    with pytest.raises(UsageError, match=f"rate.*{message}"):
        load(space={"rate": written})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"space": {}}, "nothing to search"),
        ({"space": [1]}, "space must be a table"),
        ({"space": {"seed": [1, 2]}}, "not a setting that can be searched"),
        ({"space": {"rate": [1], "seeds": "0-3"}}, r"move it above \[space\]"),
        ({"space": {"rate": [1], "sampler_seed": 3}}, r"move it above \[space\]"),
        ({"space": {"rate": {"low": 0.1, "high": 1}}, "sampler": "grid"}, "continuous range"),
        ({"space": {"rate": {"low": 1, "high": 10**9}}, "sampler": "grid"}, "1,000,000,000 cells"),
        ({"sampler": "grid", "trials": 1}, "grid has 2 cells"),
        ({"samplr": "tpe"}, "did you mean sampler"),
        ({"sampler": "cmaes"}, "one of grid, tpe, random"),
        ({"trainer": "ppo"}, r"\[experiment\]"),
        ({"pruner": "median"}, "prune = true"),
        ({"experiment": "ppo-cartpole"}, "not both"),
        ({"command": None}, "needs either"),
        ({"command": "train 'open"}, "no closing quotation"),
        ({"trials": 0}, "at least 1"),
        ({"objective": "compute"}, "objective must be"),
        ({"objective": ["return", "compute"], "prune": True}, "Pareto front"),
        ({"prune": True, "seeds": "0-1"}, "at least 3"),
        ({"held_out_seeds": "6-20"}, "the search uses 6-7"),
        ({"held_out_seeds": 16}, "list them, not their number"),
        ({"settings": {"seeds": "0-3"}}, "--seeds"),
        ({"name": ""}, "cannot be a name"),
    ],
)
def test_a_bad_study_is_refused(changes, message):
    with pytest.raises(UsageError, match=message):
        load(**changes)


def test_the_pendulum_preset_is_the_same_grid_as_cartpoles():
    pendulum = load_study("epochs-pendulum")
    assert pendulum.settings["env"] == "Pendulum-v1"
    assert (pendulum.space, pendulum.trials) == (load_study("epochs-cartpole").space, 16)


def test_an_unknown_preset_gets_the_nearest():
    with pytest.raises(UsageError, match="did you mean epochs-cartpole"):
        load_study("epoch-cartpole")


def test_an_objective_in_capitals_and_quoted_numbers_are_understood():
    typed = load(objective=["AUC", "Compute"], trials="5", space={"r": {"low": "0", "high": "1e2"}})
    assert typed == load(
        objective=["auc", "compute"], trials=5, space={"r": {"low": 0, "high": 1e2}}
    )
