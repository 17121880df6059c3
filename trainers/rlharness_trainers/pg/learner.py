"""The learner: one gradient step on a batch of episodes from the buffer."""

import copy
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlharness_trainers.envs.making import Env
from rlharness_trainers.envs.observations import observation_size
from rlharness_trainers.maths.advantages import discounted_returns
from rlharness_trainers.maths.losses import policy_gradient_loss
from rlharness_trainers.pg.agent import Agent, FrozenActor
from rlharness_trainers.pg.buffer import Batch, EpisodeBuffer
from rlharness_trainers.pg.config import PGConfig
from rlharness_trainers.pg.episodes import Episode
from rlharness_trainers.pg.samplers import make_sampler
from rlharness_trainers.schedules import factor_at_env_step
from rlharness_trainers.streams import restore_stream, stream, stream_state


class Report(NamedTuple):
    """An update's metrics, and the steps of the episodes that it was the first to train on."""

    env_steps: int
    metrics: dict[str, float]


class Learner:
    """Owns the weights, the optimizer and the buffer. It is the same in both modes."""

    def __init__(self, config: PGConfig, seed: int, env: Env) -> None:
        self.config = config
        self.sampler = make_sampler(config.sampler, env.action_space)
        sizes = [observation_size(env.observation_space), *config.hidden_sizes]
        self.agent = Agent(sizes, self.sampler.output_size, stream(seed, "initialisation"))
        groups = [{"params": network.parameters()} for network in self.agent.children()]
        self.optimizer = torch.optim.Adam(groups, lr=config.learning_rate, fused=True)
        self.buffer = EpisodeBuffer(config.max_episodes)
        self.update_index = 0
        self.env_steps = 0
        self._replay_random = stream(seed, "replay")

    def frozen_actor(self) -> FrozenActor:
        return FrozenActor(self.agent.actor, self.update_index)

    def take_batch(self) -> Batch:
        return self.buffer.take(self.config.batch_episodes, self._replay_random)

    def learn(self, batch: Batch) -> Report:
        episodes = batch.new + batch.replayed
        states = torch.cat([episode.states[:-1] for episode in episodes])
        actions = torch.cat([episode.actions for episode in episodes])
        behaviour = torch.cat([episode.behaviour_log_probabilities for episode in episodes])
        returns = self._returns(episodes)

        log_probabilities = self.sampler.log_probabilities(self.agent.actor(states), actions)
        values = self.agent.critic(states).squeeze(1)
        loss = policy_gradient_loss(log_probabilities, behaviour, values, returns)
        actor_loss, critic_loss = loss.actor.sum(), loss.critic.sum()
        actor_rate, critic_rate = self._set_learning_rates()
        self.optimizer.zero_grad()
        (actor_loss + critic_loss).backward()
        self.optimizer.step()

        frames = len(states)
        behaviour_updates = sum(e.behaviour_update_index * e.env_steps for e in episodes) / frames
        metrics = {
            "episode_return": fmean(float(episode.rewards.sum()) for episode in batch.new),
            "episode_length": fmean(episode.env_steps for episode in batch.new),
            "policy_loss": actor_loss.item() / frames,
            "value_loss": critic_loss.item() / frames,
            "importance_ratio": loss.importance_ratios.mean().item(),
            "policy_lag": self.update_index - behaviour_updates,
            "buffer_fill": batch.buffer_fill,
            "buffer_backlog": batch.buffer_backlog,
            "new_episodes": len(batch.new),
            "learning_rate": actor_rate,
            "critic_learning_rate": critic_rate,
            "actor_gradient_steps": self.update_index + 1,
            "critic_gradient_steps": self.update_index + 1,
        }
        report = Report(sum(episode.env_steps for episode in batch.new), metrics)
        self.update_index += 1
        self.env_steps += report.env_steps
        return report

    def _returns(self, episodes: Sequence[Episode]) -> Tensor:
        """G_T is 0 on termination, and the current critic's V(s_T) at a time limit."""
        with torch.no_grad():
            closing = self.agent.critic(torch.stack([episode.states[-1] for episode in episodes]))
        returns = [
            discounted_returns(e.rewards, 0.0 if e.terminated else value, self.config.gamma)
            for e, value in zip(episodes, closing.squeeze(1).tolist(), strict=True)
        ]
        return torch.cat(returns)

    def _set_learning_rates(self) -> tuple[float, float]:
        config = self.config
        factor = factor_at_env_step(
            config.learning_rate_schedule,
            "learning_rate_schedule",
            self.env_steps,
            config.total_env_steps,
        )
        rates = config.learning_rate * factor, config.critic_learning_rate * factor
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
        return rates

    def state_dict(self) -> dict[str, Any]:
        moments = self.optimizer.state_dict()["state"]
        return {
            "parameters": copy.deepcopy(dict(self.agent.state_dict())),
            "optimizer": [copy.deepcopy(moments[index]) for index in sorted(moments)],
            "buffer": self.buffer.state_dict(),
            "replay_stream": stream_state(self._replay_random),
            "update_index": self.update_index,
            "trained_env_steps": self.env_steps,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.agent.load_state_dict(state["parameters"])
        moments = dict(enumerate(copy.deepcopy(state["optimizer"])))
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        self.buffer.load_state_dict(state["buffer"])
        restore_stream(self._replay_random, state["replay_stream"])
        self.update_index, self.env_steps = state["update_index"], state["trained_env_steps"]
