"""Saved files are read by their content, and without running anything that they name."""

import collections
import gzip
import importlib
import os
import pickle
import random

import cloudpickle
import numpy as np
import pytest
import safetensors.torch
import torch

from rlharness_core.checking.compare.outputs import prose
from rlharness_core.checking.compare.outputs.arrays import SavedArray, Unread
from rlharness_core.checking.compare.outputs.entries import GeneratorState
from rlharness_core.checking.compare.outputs.formats import read_content
from rlharness_core.checking.compare.outputs.measuring import entry_gap, series_gap

MATRIX = torch.arange(6.0).reshape(2, 3)


def entries(path):
    content = read_content(path)
    assert not any(isinstance(value, Unread) for value in content.entries.values())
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
    assert read_content(tmp_path / "a.csv").series == {
        "loss": [(64, 1.5), (128, 2.5)],
        "kl": [(128, 3)],
    }
    assert read_content(tmp_path / "b.jsonl", was_cut=True).series == {"x/y": [(0, 1), (1, 2)]}


def test_errors_by_hand():
    # The series has an RMS of 5 / √2, so 0.5 more on the point at 3 is 0.5 / 3.536, or 0.5 / 3.
    base, head = [(1, 3.0), (2, 4.0)], [(1, 3.5), (2, 4.0)]
    gap = series_gap(base, head, 1e-4, after_rounding=True)
    assert (gap.error, gap.step, gap.share) == (pytest.approx(0.14142136), 1, 0.5)
    assert series_gap(base, head, 1e-4, after_rounding=False).error == pytest.approx(1 / 6)
    assert series_gap(base[:1], base, 1e-4, after_rounding=False) is None
    assert entry_gap(1e-8, 1e-5, 1e-4).error == pytest.approx(999)
    assert entry_gap(100_000, 100_001, 1e-4).error == np.inf


def test_whole_numbers_keep_all_their_bits(tmp_path):
    for name, last in (("a.npy", 0), ("b.npy", 1)):
        np.save(tmp_path / name, np.array([0, 2**62 + last]))
    old, new = (read_content(tmp_path / name).entries[""] for name in ("a.npy", "b.npy"))
    assert entry_gap(old, new, 1e-4).text == "differs in 1 of 2 elements"


def test_what_follows_an_object_is_read_or_kept_as_bytes(tmp_path):
    (tmp_path / "f").write_bytes(pickle.dumps(1) + pickle.dumps({"a": 2}) + b"\0\7")
    first, second, (name, rest) = read_content(tmp_path / "f").entries.items()
    assert (first, second, name) == (("", 1), ("object 2/a", 2), "object 3")
    assert [block.tolist() for block in rest.blocks()] == [[0, 7]]


def test_a_generators_state_is_known_by_its_form_and_not_by_its_name(tmp_path):
    rng = np.random.default_rng(0)
    states = [
        torch.get_rng_state(),
        np.random.get_state(),
        random.getstate(),
        rng,
        rng.bit_generator.state,
    ]
    torch.save({"a": states, "rng_state": torch.zeros(3), "generator": 1.0}, tmp_path / "f")
    found = read_content(tmp_path / "f").entries
    assert [isinstance(entry, GeneratorState) for entry in found.values()] == [True] * 5 + [
        False
    ] * 2


EXPORT = """
import torch
class Scaler(torch.nn.Module):
    def forward(self, x):
        scaled = torch.tanh(x)
        return scaled * 2
class Policy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Scaler()
    def forward(self, observation):
        return self.inner(observation)
"""


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_exports_code_counts_but_for_the_names_in_it(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def exported(module, source):
        (tmp_path / f"{module}.py").write_text(source)
        importlib.invalidate_caches()
        torch.jit.script(importlib.import_module(module).Policy()).save(tmp_path / f"{module}.pt")
        return read_content(tmp_path / f"{module}.pt").entries

    def differing(other):
        assert other.keys() == base.keys()
        return [name for name in base if entry_gap(base[name], other[name], 0)]

    base = exported("export_base", EXPORT)
    renamed = EXPORT.replace("Scaler", "Squash").replace("scaled", "y").replace("observation", "o")
    assert differing(exported("export_renamed", "\n\n" + renamed)) == []
    assert differing(exported("export_edited", EXPORT.replace("tanh", "sigmoid"))) == ["code"]


def numbers(*lines):
    return {each.name: list(map(float, each.values)) for each in prose.numbers_in(lines).values()}


def test_the_numbers_of_a_text_by_hand():
    assert numbers("step 1,024: loss=-1.5e-3 took 2.5s", "step 2,048: loss=inf took .5s") == {
        "step": [1024, 2048],
        "loss": [-0.0015, np.inf],
        "took": [2.5, 0.5],
    }
    assert numbers("\x1b[32m512 steps\x1b[0m of env3 at 3fa9c1", "| loss | 1 | 2 |") == {
        "steps of env3": [512],
        "loss": [1],
        "loss (2)": [2],
    }
