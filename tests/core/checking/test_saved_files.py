"""Saved files are read by their content, and without running anything that they name."""

import collections
import gzip
import os
import pickle

import cloudpickle
import numpy as np
import pytest
import safetensors.torch
import torch

from rlharness_core.checking.outputs.arrays import SavedArray
from rlharness_core.checking.outputs.files import read_content
from rlharness_core.checking.outputs.incidentals import without_incidentals
from rlharness_core.checking.outputs.measuring import entry_gap, series_gap

MATRIX = torch.arange(6.0).reshape(2, 3)


def entries(path):
    content = read_content([path])
    assert not content.is_opaque
    return {
        name: np.concatenate(list(value.blocks())).tolist()
        if isinstance(value, SavedArray)
        else value
        for name, value in content.entries.items()
    }


def pickled(path, value, module=pickle, opener=open):
    with opener(path, "wb") as file:
        module.dump(value, file)


@pytest.mark.parametrize(
    "save",
    [
        lambda value, path: torch.save(value, path),
        lambda value, path: torch.save(value, path, _use_new_zipfile_serialization=False),
        lambda value, path: pickled(path, value),
        lambda value, path: pickled(path, value, opener=gzip.open),
    ],
)
def test_tensors_in_every_layout(tmp_path, save):
    value = {
        "turned": MATRIX.T,
        "row": torch.nn.Parameter(MATRIX.bfloat16()[1]),
        "more": collections.OrderedDict(n=np.int64(3), a=np.asfortranarray(MATRIX.numpy())),
        "recent": collections.deque([0.5, "text"]),
    }
    save(value, tmp_path / "saved")
    assert entries(tmp_path / "saved") == {
        "turned": [0, 3, 1, 4, 2, 5],
        "row": [3, 4, 5],
        "more/n": 3,
        "more/a": [0, 1, 2, 3, 4, 5],
        "recent/0": 0.5,
        "recent/1": "text",
    }


def test_safetensors_numpy_and_a_whole_module(tmp_path):
    safetensors.torch.save_file({"w": MATRIX.half()}, tmp_path / "m.safetensors")
    np.savez_compressed(tmp_path / "a.npz", w=MATRIX.numpy())
    for name in ("m.safetensors", "a.npz"):
        assert entries(tmp_path / name) == {"w": [0, 1, 2, 3, 4, 5]}
    torch.save(layer := torch.nn.Linear(1, 1), tmp_path / "layer.pt")
    assert entries(tmp_path / "layer.pt")["_parameters/bias"] == layer.bias.tolist()


def test_nothing_that_a_pickle_names_is_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"x": Trap()}, tmp_path / "saved.pt")
    assert entries(tmp_path / "saved.pt")["x/class"] == "mkdir"
    assert not (tmp_path / "ran").exists()


def test_a_pickled_function_counts_by_its_numbers_and_not_by_its_place(tmp_path):
    def read(source):
        pickled(tmp_path / "f", eval(compile(source, "a.py", "eval"), {"rate": 0.25}), cloudpickle)
        return entries(tmp_path / "f")

    assert read("lambda p: p * 3e-4 + rate") == {"constants": [3e-4, 0.25]}
    assert read("\n\nlambda left: rate + 3e-4 * left") == {"constants": [3e-4, 0.25]}


def test_logs_keep_the_step_of_each_point(tmp_path):
    (tmp_path / "a.csv").write_text("#comment\nloss,time/total_timesteps,kl\n1.5,64,\n2.5,128,3\n")
    (tmp_path / "b.jsonl").write_text('{"x": {"y": 1}}\n{"x": {"y": 2}}\n{"x": {"y"')
    assert read_content([tmp_path / "a.csv"]).metrics == {
        "loss": [(64, 1.5), (128, 2.5)],
        "kl": [(128, 3)],
    }
    assert read_content([tmp_path / "b.jsonl"]).metrics == {"x/y": [(0, 1), (1, 2)]}


def test_errors_by_hand():
    # The series has an RMS of 5 / √2, so 0.5 more on the point at 3 is 0.5 / 3.536.
    gap = series_gap("x", [(1, 3.0), (2, 4.0)], [(1, 3.5), (2, 4.0)], 9, 1e-4, after_rounding=False)
    assert (gap.error, gap.step, gap.share) == (pytest.approx(0.14142136), 1, 0.5)
    assert series_gap("x", [(1, 3.0), (2, 4.0)], [(1, 3.0)], 1, 1e-4, after_rounding=False) is None
    assert entry_gap(1e-8, 1e-5, 1e-4).error == pytest.approx(999)
    assert entry_gap(100_000, 100_001, 1e-4).error == np.inf


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("CartPole-v1__ppo__1__1798272000", "CartPole-v1__ppo__1__<varies>"),
        ("SB3-2026-12-26-09-15-02-123456", "SB3-<varies>"),
        ("v2-3-g1a2b3c4-dirty on 2.13.0+cpu", "v2<commit> on <varies>"),
        ("gamma 0.99 for 1000000 steps, abcdef12", "gamma 0.99 for 1000000 steps, abcdef12"),
    ],
)
def test_what_varies_in_a_text(text, cleaned):
    assert without_incidentals(text, [], ["1a2b3c4d5e"]) == cleaned
