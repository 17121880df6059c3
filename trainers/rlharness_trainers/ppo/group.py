"""PPO itself, for any number of seeds. Start reading at `update`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlharness_trainers.arrays import Array
from rlharness_trainers.envs.vector import BatchedEnvs
from rlharness_trainers.ppo.advantages import explained_variance
from rlharness_trainers.ppo.building import ActorCritic
from rlharness_trainers.ppo.checkpoints import (
    STATE_VERSION,
    as_arrays,
    as_tensors,
    check_state,
    read_checkpoint,
)
from rlharness_trainers.ppo.config import PPOConfig
from rlharness_trainers.ppo.epochs import Learner
from rlharness_trainers.ppo.objectives import ActorObjective, CriticObjective
from rlharness_trainers.ppo.policy import FrozenPolicy, greedy_returns
from rlharness_trainers.ppo.rollout import Collector, Rollout
from rlharness_trainers.schedules import adapted_kl_penalty, find_schedule
from rlharness_trainers.streams import derived_seeds


class PPOGroup:
    """Independent runs that share each array operation."""

    def __init__(self, config: PPOConfig, seeds: Sequence[int]) -> None:
        self.config, self.seeds = config, tuple(seeds)
        self.update_index = 0
        self.exact_resume = True
        self._collector = Collector(config, seeds)
        self._head, self._space = self._collector.head, self._collector.envs.unflattened_space
        self._model = ActorCritic(config, seeds, self._space, self._head)
        self._learners = {
            role: Learner(role, network, config, seeds)
            for role, network in self._model.networks.items()
        }
        self._actor, self._critic = self._learners["actor"], self._learners["critic"]
        self._kl_penalties = np.full(len(seeds), config.kl_penalty)
        self._reference: FrozenPolicy | None = None
        self._reference_digest = ""
        if config.initial_checkpoint is not None:
            self._start_from(config.initial_checkpoint)

    @property
    def env_steps(self) -> int:
        return self.update_index * self.config.rollout_size

    def update(self) -> list[dict[str, float]]:
        """Collect a rollout, train the actor and then the critic. Returns each seed's metrics."""
        # A seed that diverges shows it in its metrics, and must not stop the others.
        with np.errstate(all="ignore"):
            rollout, episodes = self._collector.collect(self._actor.network, self._critic.network)
            metrics = self._train_actor(rollout) | self._train_critic(rollout)
            metrics["explained_variance"] = explained_variance(rollout.values, rollout.returns)
        self.update_index += 1
        by_seed = np.array(list(metrics.values()), dtype=np.float64).T.tolist()
        return [
            ended | dict(zip(metrics, values, strict=True))
            for ended, values in zip(episodes, by_seed, strict=True)
        ]

    def _train_actor(self, rollout: Rollout) -> dict[str, Array]:
        config = self.config
        objective = ActorObjective(
            self._head,
            clip_range=config.clip_range * self._factor(config.clip_range_schedule),
            entropy_coefficient=config.entropy_coefficient * self._factor(config.entropy_schedule),
            normalize_advantages=config.normalize_advantages,
            kl_penalties=self._kl_penalties,
        )
        columns = [rollout.actions, rollout.log_probabilities, rollout.advantages]
        if self._reference is not None:
            columns.append(self._reference.outputs(rollout.raw_observations).swapaxes(1, 2))
        metrics = self._actor.learn(
            objective,
            rollout.observations,
            columns,
            rate_factor=self._factor(config.learning_rate_schedule),
            target_kl=config.target_kl,
        )
        if self._reference is not None:
            metrics["kl_penalty"] = self._kl_penalties
        if config.kl_penalty_target is not None:
            self._kl_penalties = adapted_kl_penalty(
                self._kl_penalties,
                metrics["reference_kl"],
                target=config.kl_penalty_target,
                share=config.rollout_size / config.kl_penalty_horizon,
            )
        return metrics

    def _train_critic(self, rollout: Rollout) -> dict[str, Array]:
        return self._critic.learn(
            CriticObjective(self.config.value_clip_range),
            rollout.observations,
            [rollout.values, rollout.returns],
            rate_factor=self._factor(self.config.learning_rate_schedule),
        )

    def _factor(self, schedule: str) -> float:
        return find_schedule(schedule)(self.config.progress(self.update_index))

    def policy(self, seed_index: int) -> FrozenPolicy:
        return self._frozen_policy(slice(seed_index, seed_index + 1))

    def evaluate(self, episodes: int) -> list[list[float]]:
        """Each seed's greedy returns on new environments. A seed's episodes always start alike."""
        # Gymnasium's environments can be large, so only one seed's exist at a time.
        together = len(self.seeds) if isinstance(self._collector.envs, BatchedEnvs) else 1
        returns = []
        for first in range(0, len(self.seeds), together):
            part = slice(first, first + together)
            env_seeds = [derived_seeds(seed, "evaluation", episodes) for seed in self.seeds[part]]
            returns += greedy_returns(self._frozen_policy(part), self.config, env_seeds).tolist()
        return returns

    def _frozen_policy(self, seeds: slice) -> FrozenPolicy:
        moments = self._collector.observation_moments
        return FrozenPolicy(
            self._actor.network.frozen(seeds),
            moments.frozen(seeds) if self.config.normalize_observations else None,
            self._head,
            self._space,
        )

    def state_dict(self, seed_index: int) -> dict[str, Any]:
        return {
            "ppo_version": STATE_VERSION,
            "update_index": self.update_index,
            "parameters": {
                f"{role}.{name}": value
                for role, learner in self._learners.items()
                for name, value in as_tensors(learner.network.parameters(seed_index)).items()
            },
            "model_settings": {
                "activation": self.config.activation,
                "normalize_observations": self.config.normalize_observations,
            },
            "normalizers": {
                name: as_tensors(moments.state(seed_index))
                for name, moments in self._collector.normalizers().items()
            },
            "learners": {role: one.state(seed_index) for role, one in self._learners.items()},
            "collector": self._collector.state(seed_index),
            "kl_penalty": float(self._kl_penalties[seed_index]),
            "reference_digest": self._reference_digest,
        }

    def load_state_dict(self, seed_index: int, state: dict[str, Any]) -> None:
        self._load_model(seed_index, state)
        self.update_index = state["update_index"]
        for role, learner in self._learners.items():
            learner.load(seed_index, state["learners"][role])
        self._kl_penalties[seed_index] = state["kl_penalty"]
        self.exact_resume &= self._collector.load(seed_index, state["collector"])
        self.exact_resume &= state["reference_digest"] == self._reference_digest

    def _load_model(self, seed_index: int, state: dict[str, Any]) -> None:
        check_state(state, like=self.state_dict(seed_index))
        for role, learner in self._learners.items():
            learner.network.load_parameters(seed_index, as_arrays(state["parameters"], f"{role}."))
        for name, moments in self._collector.normalizers().items():
            if name in state["normalizers"]:
                moments.load(seed_index, as_arrays(state["normalizers"][name]))

    def _start_from(self, path: str) -> None:
        try:
            state, self._reference_digest = read_checkpoint(path)
            for seed_index in range(len(self.seeds)):
                self._load_model(seed_index, state)
        except ValueError as error:
            raise ValueError(f"initial_checkpoint {path}: {error}") from error
        self._reference = self._frozen_policy(slice(None))

    def close(self) -> None:
        self._collector.envs.close()
