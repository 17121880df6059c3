"""The device that a trainer's modules run on, and torch's random streams there."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0][:120]
        raise ValueError(f"device {device!r} cannot be used ({reason}); try cpu") from error


class TorchStream:
    """Private states for torch's global generators, on which initialisation and dropout draw.

    An accelerator has a generator of its own, so `states` has an entry for it beside the CPU's.
    """

    def __init__(self, seed: int, device: str = "cpu") -> None:
        self._device = torch.device(device)
        self.states = {"cpu": torch.Generator().manual_seed(seed).get_state()}
        if self._device.type != "cpu":
            self.states["device"] = torch.Generator(self._device).manual_seed(seed).get_state()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Inside this block the global generators follow this stream."""
        outer = self._exchange(self.states)
        try:
            yield
        finally:
            self.states = self._exchange(outer)

    def _exchange(self, states: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Set the global generators, and return the states that they had."""
        before = {"cpu": torch.get_rng_state()}
        torch.set_rng_state(states["cpu"])
        if "device" in states:
            backend = torch.get_device_module(self._device)
            before["device"] = backend.get_rng_state(self._device)
            backend.set_rng_state(states["device"], self._device)
        return before
