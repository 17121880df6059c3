"""What PPO asks of its actor and its critic, each of which holds one network for every seed.

`ModuleNetwork` is the reference, with torch modules and autograd. `StackedNetwork` is faster.
"""

from collections.abc import Sequence
from typing import Any, Protocol

from rlharness_trainers.arrays import Array, Flags
from rlharness_trainers.ppo.objectives import Objective


class Predictor(Protocol):
    def predict(self, observations: Array) -> Array:
        """Outputs [S, k, n] for flat observations [S, n, d], outside of learning."""


class Network(Predictor, Protocol):
    def compute_gradients(
        self, objective: Objective, observations: Array, columns: Sequence[Array]
    ) -> dict[str, Array]:
        """Set the parameters' gradients from one minibatch, and return its metrics [S, n]."""

    def clip_gradients(self, max_norm: float) -> Array:
        """Scale each seed's gradient g by min(1, max_norm / (‖g‖ + 1e-6)), and return ‖g‖."""

    def step(self, learning_rate: float, active: Flags) -> None:
        """One step of Adam for the active seeds."""

    def frozen(self, seeds: slice) -> Predictor:
        """A copy for some seeds, which later steps do not change."""

    def parameters(self, seed_index: int) -> dict[str, Array]:
        """A copy of one seed's parameters and buffers, by name."""

    def load_parameters(self, seed_index: int, parameters: dict[str, Array]) -> None: ...

    def learning_state(self, seed_index: int) -> dict[str, Any]:
        """Everything else that one seed needs to go on exactly, such as Adam's moments."""

    def load_learning_state(self, seed_index: int, state: dict[str, Any]) -> None: ...
