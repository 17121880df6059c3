"""Passes over a rollout in minibatches: the loop that both the actor and the critic learn in."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlharness_trainers.arrays import Array
from rlharness_trainers.ppo.config import PPOConfig
from rlharness_trainers.ppo.network import Network
from rlharness_trainers.ppo.objectives import Objective
from rlharness_trainers.streams import restore_stream, stream, stream_state

# Stable-Baselines3's factor, so that values of target_kl carry over.
_KL_STOP_FACTOR = 1.5


def minibatch_indices(
    streams: Sequence[np.random.Generator], samples: int, size: int, epochs: int, order: str
) -> list[Array]:
    """The samples [S, n] of each gradient step. The last minibatch of a pass may be smaller."""
    shuffles, repeats = (1, epochs) if order == "repeat" else (epochs, 1)
    in_order = np.tile(np.arange(samples), (shuffles, 1))
    shuffled = np.stack([one.permuted(in_order, axis=1) for one in streams], axis=1)
    return [
        permutations[:, start : start + size]
        for permutations in shuffled
        for start in range(0, samples, size)
        for _ in range(repeats)
    ]


class Learner:
    """One network with its epochs, its minibatches and its count of gradient steps."""

    def __init__(
        self, role: str, network: Network, config: PPOConfig, seeds: Sequence[int]
    ) -> None:
        self.network, self._role, self._config = network, role, config
        prefix = "critic_" if role == "critic" else ""
        self._epochs: int = getattr(config, f"{role}_epochs")
        self._minibatch_size: int = getattr(config, f"{prefix}minibatch_size")
        self._learning_rate: float = getattr(config, f"{prefix}learning_rate")
        self._rate_metric = f"{prefix}learning_rate"
        self._streams = [stream(seed, f"{role} minibatches") for seed in seeds]
        self._gradient_steps = np.zeros(len(seeds), dtype=np.int64)

    def learn(
        self,
        objective: Objective,
        observations: Array,
        columns: Sequence[Array],
        *,
        rate_factor: float,
        target_kl: float | None = None,
    ) -> dict[str, Array]:
        """Minimise the objective over the rollout, and return each seed's mean metrics [S].

        A seed whose KL has passed the target takes no further step, while the others go on.
        """
        config, network = self._config, self.network
        seed_count, samples = observations.shape[:2]
        learning_rate = rate_factor * self._learning_rate
        tables = [
            one.reshape(seed_count * samples, *one.shape[2:]) for one in (observations, *columns)
        ]
        first_rows = samples * np.arange(seed_count)[:, None]
        active = np.ones(seed_count, dtype=bool)
        means, norms, measured, stepped = [], [], [], []
        for indices in minibatch_indices(
            self._streams, samples, self._minibatch_size, self._epochs, config.epoch_order
        ):
            rows = first_rows + indices
            inputs, *minibatch = (table.take(rows, axis=0) for table in tables)
            metrics = network.compute_gradients(objective, inputs, minibatch)
            means.append(np.array(list(metrics.values())).sum(-1) / rows.shape[1])
            measured.append(active)
            if target_kl is not None:
                kl = metrics["approx_kl"].mean(-1)
                active = active & (kl <= _KL_STOP_FACTOR * target_kl)
            stepped.append(active)
            norms.append(network.clip_gradients(config.max_gradient_norm or math.inf))
            network.step(learning_rate, active)
            if target_kl is not None and not active.any():
                break

        self._gradient_steps += np.sum(stepped, axis=0)
        return {
            **dict(zip(metrics, _mean_where(means, np.array(measured)[:, None]), strict=True)),
            f"{self._role}_gradient_norm": _mean_where(norms, np.array(measured)),
            f"{self._role}_gradient_steps": self._gradient_steps,
            self._rate_metric: np.full(seed_count, learning_rate),
        }

    def state(self, seed_index: int) -> dict[str, Any]:
        return {
            "network": self.network.learning_state(seed_index),
            "minibatch_stream": stream_state(self._streams[seed_index]),
            "gradient_steps": int(self._gradient_steps[seed_index]),
        }

    def load(self, seed_index: int, state: dict[str, Any]) -> None:
        self.network.load_learning_state(seed_index, state["network"])
        restore_stream(self._streams[seed_index], state["minibatch_stream"])
        self._gradient_steps[seed_index] = state["gradient_steps"]


def _mean_where(values: Sequence[Array], counted: Array) -> Array:
    """The mean over gradient steps, added in a fixed order whatever the number of seeds."""
    totals = np.where(counted, values, 0).cumsum(0, dtype=np.float64)[-1]
    mean: Array = totals / counted.sum(0)
    return mean
