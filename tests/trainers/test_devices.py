"""A private torch stream on an accelerator, with a CPU generator in the place of CUDA's."""

import torch

from rlharness_trainers.devices import TorchStream


def test_a_stream_owns_the_devices_generator_only_while_it_is_in_use(monkeypatch):
    new_generator = torch.Generator
    devices_own, expected = new_generator().manual_seed(1), new_generator().manual_seed(7)
    outer = devices_own.get_state()
    monkeypatch.setattr(torch, "Generator", lambda device="cpu": new_generator())
    monkeypatch.setattr(torch.cuda, "default_generators", (None, devices_own))
    monkeypatch.setattr(torch.cuda, "_initialized", True)
    stream = TorchStream(7, "cuda:1")

    for _ in range(2):
        with stream.in_use():
            assert torch.rand((), generator=devices_own) == torch.rand((), generator=expected)
        assert torch.equal(devices_own.get_state(), outer)
    assert torch.equal(stream.states["device"], expected.get_state())
