"""What PPO asks of its actor and its critic, each of which holds one network for every seed."""

from typing import Any, Protocol

from rlharness_trainers.arrays import Array, Flags


class Predictor(Protocol):
    def predict(self, observations: Array) -> Array:
        """Outputs [S, k, n] for flat observations [S, n, d], outside of learning."""


class Network(Predictor, Protocol):
    def forward(self, observations: Array) -> Array:
        """As `predict`, and remember what `backward` needs."""

    def backward(self, output_gradient: Array) -> None:
        """Set the parameters' gradients from that of the last `forward`'s outputs."""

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
