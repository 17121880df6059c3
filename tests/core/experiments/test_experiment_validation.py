import enum
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pytest

from rlharness_core.experiments.configs import build_config, config_settings
from rlharness_core.experiments.loading import load_experiment
from rlharness_core.experiments.validation import resolve
from rlharness_core.records.errors import UsageError
from tests import toy_trainer

TOY = "tests.toy_trainer:Toy"


class Mode(enum.Enum):
    FAST = "fast"


@dataclass(frozen=True)
class Network:
    width: int = 4


class Typed:
    @dataclass(frozen=True)
    class Config:
        env: str
        total_env_steps: int = 10
        rate: "float" = 0.1
        clip: float | None = 0.2
        sizes: tuple[int, ...] = ()
        schedule: Literal["none", "linear"] = "linear"
        extras: dict[str, Any] = field(default_factory=dict)
        normalise: bool = False
        mode: Mode = Mode.FAST
        network: Network = field(default_factory=Network)
        file: Path = Path("a")
        opaque: "NotImported" = None  # noqa: F821


class InGymnasium:
    Config = toy_trainer.ToyConfig

    def __init__(self, config, seed):
        if config.fault:
            raise KeyError(config.fault)


class BadFirstSeed(toy_trainer.Toy):
    def __init__(self, config, seed):
        super().__init__(config, 1 // seed)


@pytest.mark.parametrize(
    ("key", "given", "value"),
    [
        ("total_env_steps", 1e5, 100_000),
        ("rate", 1, 1.0),
        ("clip", "none", None),
        ("sizes", [8, 8.0], (8, 8)),
        ("schedule", None, "none"),
        ("mode", "fast", Mode.FAST),
        ("network", {"width": 2}, Network(2)),
        ("file", "b", Path("b")),
        ("opaque", [1], [1]),
    ],
)
def test_values_take_their_declared_types_and_come_back_as_data(key, given, value):
    config, _ = build_config(Typed, {"env": "e", key: given})
    assert (getattr(config, key), type(getattr(config, key))) == (value, type(value))
    assert build_config(Typed, config_settings(config))[0] == config


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"total_env_steps": 1.5}, "total_env_steps must be a whole number, not 1.5"),
        ({"total_env_steps": True}, "a whole number, not True"),
        ({"total_env_steps": float("inf")}, "a whole number, not inf"),
        ({"total_env_steps": 0}, "at least 1"),
        ({"rate": "fast"}, "rate must be a number, not 'fast'"),
        ({"rate": float("nan")}, "rate must be a number, not nan"),
        ({"clip": "x"}, "a number or none"),
        ({"sizes": 8}, "a list"),
        ({"schedule": "cosine"}, "one of none, linear"),
        ({"normalise": 1}, "true or false"),
        ({"network": {"widht": 2}}, "unknown key 'network.widht'; did you mean network.width"),
        ({"Rate": 1}, "did you mean rate"),
        ({"seed": 1}, "did you mean seeds"),
        ({"ppo": {"rate": 1}}, "unknown key 'ppo'; .*not in a section"),
        ({"zzz": 1}, "choose from .*clip"),
    ],
)
def test_a_wrong_key_or_type_is_named(settings, message):
    with pytest.raises(UsageError, match=message):
        build_config(Typed, {"env": "e", **settings})


def test_a_missing_key_is_named():
    with pytest.raises(UsageError, match="env is not set"):
        build_config(Typed, {})


def test_an_alias_overrides_the_file_with_a_note():
    resolved = resolve(
        load_experiment({"trainer": TOY, "actor_epochs": 2}, settings={"n_epochs": 5})
    )
    assert resolved.settings["actor_epochs"] == 5
    assert resolved.notes == ("n_epochs is read as actor_epochs",)
    assert resolved.plan == {"env_steps": 200, "updates": 20}
    assert resolved.pinned == resolved.settings


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"epochs": 3}, "'epochs' is ambiguous; set actor_epochs or critic_epochs"),
        ({"n_epochs": 3, "actor_epochs": 4}, "n_epochs and actor_epochs are the same setting"),
        ({"lr": 0.1}, "did you mean learning_rate"),
        ({"learning_rate": -1}, "^learning_rate must be above 0$"),
        ({"trainer": "nowhere.to:Be"}, "there is no module 'nowhere'"),
        ({"trainer": "tests.toy_trainer:Toyy"}, "did you mean Toy"),
        ({"trainer": "tests.toy_trainer:Echo"}, "Echo is not a trainer"),
    ],
)
def test_a_bad_experiment_is_refused(table, message):
    with pytest.raises(UsageError, match=message):
        resolve(load_experiment({"trainer": TOY, **table}))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"env": "Cartpole"}, "unknown environment 'Cartpole'; did you mean CartPole-v1"),
        ({"env": "Pendulum-v0"}, "did you mean Pendulum-v1"),
        ({"env": "qqqq"}, "give a Gymnasium id"),
        ({"env": "nowhere:Env-v0"}, "cannot make the environment"),
        ({"env": "CartPole-v1", "fault": "k"}, r"cannot build .*KeyError: 'k' \(.*\.py:\d+\)"),
        ({"env": "CartPole-v1"}, "add env_steps, update, policy"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_the_environment_and_the_trainer_are_tried(table, message):
    with pytest.raises(UsageError, match=message):
        resolve(load_experiment({"trainer": InGymnasium, **table}))


def test_one_seed_that_cannot_be_built_does_not_condemn_the_others():
    assert resolve(load_experiment({"trainer": BadFirstSeed}, seeds="0-1")).plan["updates"] == 20


def test_building_a_config_needs_only_the_standard_library():
    root = Path(sys.modules["rlharness_core"].__file__).parents[1]
    program = (
        f"import sys; sys.path.append({str(root)!r}); import rlharness_core.experiments.configs"
    )
    subprocess.run([sys.executable, "-S", "-c", program], check=True)
