import codecs
import tomllib
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

from rlharness_core.experiments.loading import load_experiment, presets, write_experiment
from rlharness_core.experiments.seeds import format_seeds, parse_seeds
from rlharness_core.experiments.tables import parse_settings, read_table
from rlharness_core.experiments.values import convert
from rlharness_core.records.errors import UsageError

TOML = """\
trainer = "ppo"
seeds = "0-2"
learning_rate = 3e-4
eval_episodes = 5
[env_kwargs]
g = 9.8
"""
YAML = """\
trainer: ppo
seeds: [0, 1, 2]
learning_rate: 3e-4
eval_episodes: 5
env_kwargs:
  g: 9.8
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("mine.toml", TOML.encode()),
        ("mine.TOML", codecs.BOM_UTF8 + TOML.replace("\n", "\r\n").encode()),
        ("mine.yaml", YAML.encode()),
        ("mine.yml", YAML.encode("utf-16")),
    ],
)
def test_every_format_gives_the_same_experiment(name, content):
    Path(name).write_bytes(content)
    experiment = load_experiment(name)
    assert (experiment.name, experiment.trainer) == ("mine", "rlharness_trainers.ppo:PPO")
    assert (experiment.seeds, experiment.eval_episodes) == ((0, 1, 2), 5)
    assert experiment.settings == {"learning_rate": 0.0003, "env_kwargs": {"g": 9.8}}


def test_overrides_go_on_top_and_reach_into_tables():
    Path("mine.toml").write_text(TOML)
    overrides = {"env_kwargs.mass": np.float32(2), "eval_episodes": 1e1, "trainer": "lib/a.py:B"}
    experiment = load_experiment("mine.toml", settings=overrides, seeds=range(4, 6), name="other")
    assert experiment.settings["env_kwargs"] == {"g": 9.8, "mass": 2.0}
    assert (experiment.trainer, experiment.eval_episodes) == ("lib.a:B", 10)
    assert (experiment.name, experiment.seeds) == ("other", (4, 5))


def test_a_class_is_recorded_by_its_path_and_a_lambda_is_refused():
    assert load_experiment({"trainer": "ppo", "x": Path}).settings == {"x": "pathlib:Path"}
    with pytest.raises(UsageError, match="cannot be recorded"):
        load_experiment({"trainer": "ppo", "schedule": lambda progress: progress})


def test_presets_load_under_their_names():
    assert {"ppo-cartpole", "pg-cartpole", "ppo-pendulum", "ppo-benchmark"} <= set(presets())
    assert load_experiment("ppo-cartpole").name == "ppo-cartpole"


@pytest.mark.parametrize("suffix", [".toml", ".yaml"])
def test_a_written_experiment_loads_again(suffix):
    table = {"trainer": "ppo", "sizes": [8, 8], "t": {"é": 'a"b'}, "rate": 1e-5, "eval_episodes": 0}
    experiment = load_experiment(table, seeds="3,5-9", name="a 'name'")
    write_experiment(experiment, f"out{suffix}")
    assert load_experiment(f"out{suffix}") == experiment


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.toml", b"trainer = ppo\n", r"not valid TOML.*line 1"),
        ("a.yaml", b"trainer: ppo\n x: [\n", r"not valid YAML.*line 2"),
        ("a.yaml", b"trainer: ppo\nx: 1\nx: 2\n", "'x' is given twice"),
        ("a.yaml", b"trainer: !!python/name:os.getcwd\n", "not valid YAML"),
        ("a.yaml", b"- ppo\n", "holds no keys"),
        ("a.yaml", b"trainer: ppo\n1: 2\n", "is not text"),
        ("a.toml", b"", "holds no keys"),
        ("a.toml", 'name = "é"'.encode("latin-1"), "save it as UTF-8"),
        ("a.json", b"{}", "not a TOML or YAML file"),
        ("a.toml", b'env = "CartPole-v1"', "names no trainer"),
        ("a.toml", b'trainer = "pppo"', "did you mean ppo"),
        ("a.toml", b'trainer = "ppo"\nname = ""', "cannot be a name"),
        ("a.yaml", b"trainer: ppo\nname:\n", "name has no value"),
        ("a.toml", b'trainer = "ppo"\neval_episodes = -1', "eval_episodes must be 0 or more"),
    ],
)
def test_a_bad_file_gets_one_line(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(UsageError, match=message) as refusal:
        load_experiment(name)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("source", "message"),
    [("ppo-cartpol", "did you mean ppo-cartpole"), ("no.toml", "no file no.toml"), (".", "folder")],
)
def test_a_missing_experiment_is_named(source, message):
    with pytest.raises(UsageError, match=message):
        load_experiment(source)


@pytest.mark.parametrize(
    ("given", "seeds"),
    [
        ("7", (7,)),
        (7, (7,)),
        ("0-2", (0, 1, 2)),
        ("9, 1,3-4", (9, 1, 3, 4)),
        (np.arange(2), (0, 1)),
    ],
)
def test_seeds_are_listed_and_never_counted(given, seeds):
    assert parse_seeds(given) == seeds == parse_seeds(format_seeds(seeds))


@pytest.mark.parametrize(
    "given", ["", "a", "-1", "3-1", "1,1", "0-3,2", "1.5", [], [1.5], True, "0-999999999", 2**32]
)
def test_bad_seeds_are_refused(given):
    with pytest.raises(UsageError, match="seed"):
        parse_seeds(given)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("100_000", 100_000),
        ("3e-4", 0.0003),
        (".5", 0.5),
        ("True", True),
        ("None", None),
        ("CartPole-v1", "CartPole-v1"),
        ("a.b:C", "a.b:C"),
        ('"12"', "12"),
        ("a=b", "a=b"),
        ("nan", "nan"),
        ("inf", float("inf")),
        ("[64, 64]", [64, 64]),
        ("[a.b:C]", ["a.b:C"]),
        ("{g=9.8, mode=fast}", {"g": 9.8, "mode": "fast"}),
        ('{"g": 1e-3}', {"g": 0.001}),
    ],
)
def test_values_after_set(text, value):
    parsed = parse_settings([f"key={text}"])["key"]
    assert (parsed, type(parsed)) == (value, type(value))


def test_set_needs_a_key_and_a_value():
    with pytest.raises(UsageError, match="KEY=VALUE"):
        parse_settings(["learning_rate"])


def test_any_line_ends_give_the_same_table(tmp_path):
    (tmp_path / "mac.toml").write_bytes(TOML.replace("\n", "\r").encode())
    assert read_table(tmp_path / "mac.toml") == tomllib.loads(TOML)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gamma\u00a0= 0.9", r"no-break space \(U\+00A0\); retype it as a plain space \(at line 2"),
        ("gamma = 0.9\u00a0", "no-break space"),
        ("env = \u201cHopper-v4\u201d", "left double quotation mark"),
        ("flags = [true, False]", r"write false for False \(at line 2"),
    ],
)
def test_a_slip_in_toml_is_named(tmp_path, line, message):
    (tmp_path / "a.toml").write_text(f'trainer = "ppo"\n{line}\n', "utf-8")
    with pytest.raises(UsageError, match=message):
        read_table(tmp_path / "a.toml")


@pytest.mark.parametrize(
    ("text", "declared", "value"),
    [
        ("3e-4", float, 3e-4),
        ("1e5", int | None, 100_000),
        ("8", int | str, "8"),
        ("True", bool, True),
        ("Cosine", Literal["constant", "cosine"], "cosine"),
    ],
)
def test_text_is_read_as_the_declared_type(text, declared, value):
    found = convert("key", text, declared)
    assert (found, type(found)) == (value, type(value))
