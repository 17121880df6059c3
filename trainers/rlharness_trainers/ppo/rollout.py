"""Play the current policy, and turn what happened into a batch to learn from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlharness_trainers.arrays import Array, Flags
from rlharness_trainers.envs.vector import make_envs
from rlharness_trainers.ppo.actions import action_head
from rlharness_trainers.ppo.advantages import generalized_advantages
from rlharness_trainers.ppo.config import PPOConfig
from rlharness_trainers.ppo.network import Predictor
from rlharness_trainers.ppo.normalizers import RunningMoments, scaled_rewards
from rlharness_trainers.streams import derived_seeds, restore_stream, stream, stream_state


@dataclass(frozen=True)
class Rollout:
    """One update's samples. Each array is [S, T × E, ...]."""

    raw_observations: Array
    observations: Array
    actions: Array
    log_probabilities: Array
    values: Array
    advantages: Array
    returns: Array


class _Played(NamedTuple):
    raw_observations: Array  # [S, T × E, d]
    observations: Array
    outputs: Array  # [S, k, T × E]
    actions: Array
    rewards: Array  # [T, S, E]
    terminated: Flags
    truncated: Flags
    observations_at_time_limits: dict[int, Array]  # t -> [S, E, d], before any reset


class Collector:
    """Owns the environments, the normalisers and the episodes that are under way."""

    def __init__(self, config: PPOConfig, seeds: Sequence[int]) -> None:
        self._config = config
        self._shape = (len(seeds), config.num_envs)
        env_seeds = [derived_seeds(seed, "environments", config.num_envs) for seed in seeds]
        all_env_seeds = [one for row in env_seeds for one in row]
        self.envs = make_envs(config, all_env_seeds, batched=config.batched_env)
        self.head = action_head(self.envs.single_action_space)
        self._streams = [stream(seed, "actions") for seed in seeds]
        first, _ = self.envs.reset(seed=all_env_seeds)
        self._current: Array = first.reshape(*self._shape, -1).copy()
        self.observation_moments = RunningMoments(len(seeds), first.shape[-1])
        self._return_moments = RunningMoments(len(seeds), 1)
        if config.normalize_observations:
            self.observation_moments.add(self._current)
        self._discounted_returns = np.zeros(self._shape)
        self._episode_returns = np.zeros(self._shape)
        self._episode_lengths = np.zeros(self._shape, dtype=np.int64)

    def collect(
        self, actor: Predictor, critic: Predictor
    ) -> tuple[Rollout, list[dict[str, float]]]:
        """One rollout, and for each seed the metrics of the episodes that ended in it."""
        played = self._play(actor)
        ended = played.terminated | played.truncated
        values = critic.predict(played.observations)[:, 0]
        values_by_time = values.reshape(len(values), -1, self._config.num_envs).swapaxes(0, 1)
        advantages = generalized_advantages(
            self._rewards_to_learn_from(played.rewards, ended),
            values_by_time,
            self._next_values(critic, values_by_time, played),
            played.terminated,
            played.truncated,
            gamma=self._config.gamma,
            gae_lambda=self._config.gae_lambda,
        )
        advantages = np.ascontiguousarray(advantages.swapaxes(0, 1)).reshape(values.shape)
        policy = self.head.fast_distribution(played.outputs)
        rollout = Rollout(
            raw_observations=played.raw_observations,
            observations=played.observations,
            actions=np.ascontiguousarray(played.actions.swapaxes(1, 2)),
            log_probabilities=policy.log_probability(played.actions).value,
            values=values,
            advantages=advantages,
            returns=advantages + values,
        )
        return rollout, self._finish_episodes(played.rewards, ended)

    def _play(self, actor: Predictor) -> _Played:
        config, head = self._config, self.head
        noises = [head.noise(one, config.rollout_steps, config.num_envs) for one in self._streams]
        seen, acted, outcomes = [], [], []
        at_time_limits = {}
        observations = self._normalized(self._current)
        for t, noise in enumerate(np.stack(noises, axis=1)):
            outputs = actor.predict(observations)
            actions = head.sample(outputs, noise)
            seen.append((self._current, observations))
            acted.append((outputs, actions))

            following, rewards, terminated, truncated, info = self.envs.step(head.for_env(actions))
            outcomes.append((rewards, terminated, truncated))
            self._current = following.reshape(observations.shape)
            if config.normalize_observations:
                self.observation_moments.add(self._current)
            observations = self._normalized(self._current)
            if info and truncated.any():
                at_time_limits[t] = self._normalized(info["final_obs"].reshape(observations.shape))

        raw, normalized = (np.concatenate(column, axis=1) for column in zip(*seen, strict=True))
        outputs, actions = (np.concatenate(column, axis=2) for column in zip(*acted, strict=True))
        rewards, terminated, truncated = (
            np.array(column).reshape(-1, *self._shape) for column in zip(*outcomes, strict=True)
        )
        return _Played(
            raw, normalized, outputs, actions, rewards, terminated, truncated, at_time_limits
        )

    def _next_values(self, critic: Predictor, values: Array, played: _Played) -> Array:
        """V(s') as [T, S, E]. After a time limit s' is the episode's last state, not a reset's."""
        last_values = critic.predict(self._normalized(self._current))[:, 0]
        next_values: Array = np.concatenate((values[1:], [last_values]))
        for t, observations in played.observations_at_time_limits.items():
            np.copyto(next_values[t], critic.predict(observations)[:, 0], where=played.truncated[t])
        return next_values

    def normalizers(self) -> dict[str, RunningMoments]:
        """The statistics that are in use."""
        moments = {"observations": self.observation_moments, "rewards": self._return_moments}
        return {
            key: one for key, one in moments.items() if getattr(self._config, f"normalize_{key}")
        }

    def state(self, seed_index: int) -> dict[str, Any]:
        return {
            "envs": [self.envs.snapshot(index) for index in self._env_indices(seed_index)],
            "action_stream": stream_state(self._streams[seed_index]),
            "discounted_returns": self._discounted_returns[seed_index].copy(),
            "episode_returns": self._episode_returns[seed_index].copy(),
            "episode_lengths": self._episode_lengths[seed_index].copy(),
        }

    def load(self, seed_index: int, state: dict[str, Any]) -> bool:
        """Restore one seed. True if all of its environments are exactly as they were."""
        snapshots = zip(self._env_indices(seed_index), state["envs"], strict=True)
        observations, exact = zip(*(self.envs.restore(*one) for one in snapshots), strict=True)
        self._current[seed_index] = observations
        restore_stream(self._streams[seed_index], state["action_stream"])
        self._discounted_returns[seed_index] = state["discounted_returns"]
        self._episode_returns[seed_index] = state["episode_returns"]
        self._episode_lengths[seed_index] = state["episode_lengths"]
        return all(exact)

    def _env_indices(self, seed_index: int) -> range:
        return range(seed_index * self._config.num_envs, (seed_index + 1) * self._config.num_envs)

    def _normalized(self, observations: Array) -> Array:
        if not self._config.normalize_observations:
            return observations
        return self.observation_moments.standardize(observations)

    def _rewards_to_learn_from(self, rewards: Array, ended: Flags) -> Array:
        if not self._config.normalize_rewards:
            return rewards.astype(np.float32)
        scaled = scaled_rewards(
            rewards, ended, self._discounted_returns, self._return_moments, self._config.gamma
        )
        return scaled.astype(np.float32)

    def _finish_episodes(self, rewards: Array, ended: Flags) -> list[dict[str, float]]:
        """Each seed's mean return and length, over the episodes that ended in these [T, S, E]."""
        time = np.arange(1, len(rewards) + 1)[:, None, None]
        last_end = (time * ended).max(0)
        finished = time <= last_end
        # cumsum adds in a fixed order, whereas sum's order depends on the number of seeds.
        closed_returns = np.where(finished, rewards, 0).cumsum(0)[-1]
        open_returns = np.where(finished, 0, rewards).cumsum(0)[-1]
        any_end = last_end > 0
        returns = np.where(any_end, self._episode_returns + closed_returns, 0).sum(-1)
        lengths = np.where(any_end, self._episode_lengths + last_end, 0).sum(-1)
        self._episode_returns = np.where(any_end, 0, self._episode_returns) + open_returns
        self._episode_lengths = np.where(any_end, -last_end, self._episode_lengths) + len(rewards)
        totals = zip(returns.tolist(), lengths.tolist(), ended.sum((0, 2)).tolist(), strict=True)
        return [
            {"episode_return": total / count, "episode_length": length / count} if count else {}
            for total, length, count in totals
        ]
