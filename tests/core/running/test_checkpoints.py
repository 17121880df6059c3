import io
import json
import os
from collections import deque

import numpy as np
import pytest
import torch

from rlharness_core.records.errors import UsageError
from rlharness_core.running.checkpoints import (
    checkpoint_file_name,
    dump_checkpoint,
    fingerprint,
    has_diverged,
    load_checkpoint,
)

AWKWARD = {
    "array": np.arange(6, dtype=np.float32).reshape(2, 3),
    "scalar": np.float64(0.1),
    "stream": np.random.default_rng(0).bit_generator.state,
    "keys": {0: (1, [2.5, None]), (1, 2): b"\xff", "__rlharness__": float("inf")},
    "recent": deque([1, 2], maxlen=3),
}


@pytest.mark.parametrize(
    ("extra", "name"), [({}, "checkpoint.json"), ({"weight": torch.ones(2)}, "checkpoint.pt")]
)
def test_a_state_comes_back_with_its_types(extra, name):
    state = {**AWKWARD, **extra}
    checkpoint = dump_checkpoint(state)
    assert checkpoint_file_name(checkpoint) == name
    assert repr(load_checkpoint(checkpoint)) == repr(state)


def test_plain_torch_reads_the_parameters_and_no_more_than_them():
    everyone = torch.arange(100_000.0)
    checkpoint = dump_checkpoint({"parameters": {"bias": everyone[:2]}, **AWKWARD})
    stored = torch.load(io.BytesIO(checkpoint), weights_only=True)
    assert stored["state"]["parameters"]["bias"].tolist() == [0, 1]
    assert len(checkpoint) < 10_000


def test_loading_runs_no_code_from_the_file(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    buffer = io.BytesIO()
    torch.save({"format": "rlharness-checkpoint", "version": 1, "state": MakesFolder()}, buffer)
    with pytest.raises(UsageError, match="more than data"):
        load_checkpoint(buffer.getvalue())
    assert not (tmp_path / "ran").exists()


def test_a_newer_or_damaged_checkpoint_is_refused():
    newer = {**json.loads(dump_checkpoint({})), "version": 2}
    with pytest.raises(UsageError, match=r"version 2.*upgrade rlharness"):
        load_checkpoint(json.dumps(newer).encode())
    with pytest.raises(UsageError, match="damaged"):
        load_checkpoint(dump_checkpoint({"weight": torch.ones(2)})[:-30])


def test_what_cannot_be_stored_is_named():
    with pytest.raises(TypeError, match=r"state_dict\(\)\['a'\]\['b'\] holds a object"):
        dump_checkpoint({"a": {"b": object()}})


def test_the_fingerprint_sees_one_bit_and_only_of_the_parameters():
    weight = torch.ones(2, 3)
    plain = fingerprint({"parameters": {"w": weight}, "step": 1})
    assert plain == fingerprint({"parameters": {"renamed": weight.T.contiguous().T}, "step": 2})
    assert plain == fingerprint({"model": weight, "step": 3})
    others = (weight.nextafter(2 * weight), weight.T, weight.bfloat16(), weight.numpy())
    assert len({plain, *(fingerprint({"parameters": [other]}) for other in others)}) == 5


@pytest.mark.parametrize(
    ("state", "diverged"),
    [
        ({"parameters": [torch.tensor([1.0, float("inf")])]}, True),
        ({"parameters": {"w": np.array([np.nan])}}, True),
        ({"parameters": [1.0], "last_loss": float("nan")}, False),
        ({"model": torch.tensor(float("nan"))}, True),
        ({"model": torch.ones(1), "best": torch.tensor(float("-inf"))}, False),
    ],
)
def test_divergence_is_judged_by_the_parameters(state, diverged):
    assert has_diverged(state) == diverged
