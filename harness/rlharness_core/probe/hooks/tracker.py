"""Count the optimizer steps of a tracked run, and take its fingerprint at the end."""

import hashlib
import os
import weakref
from typing import Any

from ..libraries.steps import StepListener
from ..wire.log import Log
from ..wire.machine import describe_platform
from ..wire.records import Fingerprint, NewLearner, OptimizerStep, Platform
from . import tensors
from .exits import at_exit
from .identity import rank


class Tracker(StepListener):
    def __init__(self, updates: Log, process: Log) -> None:
        self._updates, self._process = updates, process
        self._pid: int | None = None
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._parameters: dict[int, Any] = {}

    def step_done(self, optimizer: Any) -> None:
        if self._pid != os.getpid():
            self._pid = os.getpid()
            self._updates.write(NewLearner(rank(), {}))
            self._process.write(Platform(describe_platform()))
            at_exit(self._finish)
        if optimizer not in self._optimizers:
            self._optimizers.add(optimizer)
            for group in optimizer.param_groups:
                self._parameters.update({id(tensor): tensor for tensor in group["params"]})
        self._updates.write_encoded(OptimizerStep, "[]")

    def _finish(self) -> None:
        digest, finite = hashlib.sha256(), True
        for tensor in filter(tensors.has_value, self._parameters.values()):
            dense = tensors.dense(tensor)
            digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
            digest.update(tensors.memory(dense))
            finite = finite and tensors.is_finite(dense)
        self._updates.write(Fingerprint(digest.hexdigest(), finite))
