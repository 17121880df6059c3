"""A small actor-critic on CartPole. It is an ordinary script, with nothing added for a check."""

import argparse

import gymnasium as gym
import torch
from torch import nn

GAMMA = 0.99
ROLLOUT_ENV_STEPS = 64
UPDATES = 60


def net(outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, outputs))


def train(seed: int) -> None:
    torch.manual_seed(seed)
    env = gym.make("CartPole-v1", max_episode_steps=75)
    model = nn.ModuleDict({"actor": net(2), "critic": net(1)})
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    obs, _ = env.reset(seed=seed)
    for _ in range(UPDATES):
        rollout = []
        for _ in range(ROLLOUT_ENV_STEPS):
            state = torch.as_tensor(obs)
            action = torch.multinomial(model["actor"](state).softmax(0), 1)
            obs, reward, terminated, truncated, _ = env.step(int(action))
            with torch.no_grad():
                value = 0.0 if terminated else float(model["critic"](torch.as_tensor(obs)))
            rollout.append((state, action, float(reward), value, terminated or truncated))
            if terminated or truncated:
                obs, _ = env.reset()

        states, actions, rewards, values, ends = zip(*rollout, strict=True)
        returns = [values[-1]]
        for t in reversed(range(ROLLOUT_ENV_STEPS)):
            returns.insert(0, rewards[t] + GAMMA * (values[t] if ends[t] else returns[0]))
        adv = torch.tensor(returns[:-1]) - model["critic"](torch.stack(states)).squeeze(1)
        logp = model["actor"](torch.stack(states)).log_softmax(1).gather(1, torch.stack(actions))
        loss = -(adv.detach() * logp.squeeze(1)).mean() + adv.square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=0)
    train(parser.parse_args().seed)
