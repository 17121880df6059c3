"""Small, correct trainers as text, for tests to plant faults in."""

PPO = """
import sys
import gymnasium as gym, numpy as np, torch
from torch import nn

seed, GAMMA, LAMBDA, ROLLOUTS = int(sys.argv[1]), 0.9, 0.8, 3

class RunningMeanStd:
    mean = 0.0
    def update(self, rows):
        self.mean += 0.01 * (rows.mean(0) - self.mean)

def observe(rows, learns=False):
    if learns:
        statistics.update(rows)
    return torch.as_tensor(rows - statistics.mean, dtype=torch.float32)

def make():
    return gym.make("Pendulum-v1", max_episode_steps=20)

@torch.no_grad()
def evaluate():
    critic.eval()
    rows, _ = test_env.reset(seed=seed)
    for _ in range(8):
        rows, _, *ends, _ = test_env.step(actor(observe(rows[None]))[0].numpy())
        if any(ends):
            break

torch.manual_seed(seed)
FINAL, mode = "final_obs", {"autoreset_mode": "SameStep"}
if gym.__version__ < "1":
    FINAL, mode = "final_observation", {}
envs = gym.vector.SyncVectorEnv([make] * 2, **mode)
test_env, statistics = make(), RunningMeanStd()
actor = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 1))
critic = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Dropout(0.01), nn.Linear(16, 1))
log_std = nn.Parameter(torch.ones(1))
optimizer = torch.optim.SGD([*actor.parameters(), *critic.parameters(), log_std], lr=1e-3)
policy = lambda rows: torch.distributions.Normal(actor(rows), log_std.exp(), validate_args=False)
obs = observe(envs.reset(seed=2 * seed)[0], True)

for rollout in range(ROLLOUTS):
    optimizer.param_groups[0]["lr"] = 1e-3 * (1 - rollout / ROLLOUTS)
    steps = []
    with torch.no_grad():
        for _ in range(32):
            action = policy(obs).sample()
            rows, reward, terminated, truncated, info = envs.step(action.clamp(-2, 2).numpy())
            ended, last = terminated | truncated, rows.copy()
            for at in np.flatnonzero(ended):
                last[at] = info[FINAL][at]
            target = torch.tensor(reward).float()
            target += GAMMA * critic(observe(last))[:, 0] * torch.tensor(~terminated)
            score, value = policy(obs).log_prob(action)[:, 0], critic(obs)[:, 0]
            steps.append((obs, action, score, value, target, torch.tensor(~ended)))
            obs = observe(rows, True)
    O, A, P, V, T, goes_on = map(torch.stack, zip(*steps))
    G = T - V
    for t in reversed(range(31)):
        G[t] += GAMMA * LAMBDA * goes_on[t] * G[t + 1]
    O, A, P, V = (each.flatten(0, 1) for each in (O, A, P, V))
    G = G.flatten(0, 1)
    critic.train()
    for batch in torch.randperm(64).split(32):
        ratio = (policy(O[batch]).log_prob(A[batch])[:, 0] - P[batch]).exp()
        gain = (G[batch] - G[batch].mean()) / G[batch].std()
        loss = -torch.min(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean()
        loss += (critic(O[batch])[:, 0] - (G + V)[batch]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    evaluate()
"""

DQN = """
import copy, sys
import gymnasium as gym, numpy as np, torch
from torch import nn

torch.manual_seed(seed := int(sys.argv[1]))
env, rng = gym.make("CartPole-v1"), np.random.default_rng(seed)
q = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2))
target, optimizer = copy.deepcopy(q), torch.optim.SGD(q.parameters(), lr=1e-3)
obs, steps, priorities = env.reset(seed=seed)[0], [], np.ones(300)
for _ in range(300):
    action = int(rng.integers(2))
    after, reward, terminated, truncated, _ = env.step(action)
    steps.append((obs, action, reward, after, terminated, terminated or truncated))
    obs = env.reset()[0] if terminated or truncated else after

def three_steps(first):
    total = 0.0
    for n, (_, _, reward, after, terminated, ended) in enumerate(steps[first : first + 3]):
        total += 0.9**n * reward
        if ended:
            break
    return total + 0.9 ** (n + 1) * (not terminated) * target(torch.tensor(after)).max().item()

for _ in range(6):
    batch = rng.choice(300, 128, p=priorities / priorities.sum())
    values = q(torch.tensor(np.array([steps[at][0] for at in batch])))
    errors = values[range(128), [steps[at][1] for at in batch]]
    errors = errors - torch.tensor([three_steps(at) for at in batch])
    optimizer.zero_grad()
    (torch.tensor(priorities[batch] ** -0.5) * errors.square()).mean().backward()
    optimizer.step()
    priorities[batch] = errors.detach().abs().numpy() + 0.01
"""

REINFORCE = """
import sys
import gymnasium as gym, torch
from torch import nn

torch.manual_seed(seed := int(sys.argv[1]))
env, actor, baseline = gym.make("CartPole-v1"), nn.Linear(4, 2), nn.Linear(4, 1)
optimizer = torch.optim.SGD([*actor.parameters(), *baseline.parameters()], lr=1e-3)
env.reset(seed=seed)
for _ in range(12):
    (obs, _), steps, ends = env.reset(), [], [False]
    while not any(ends):
        action = int(torch.multinomial(actor(obs := torch.tensor(obs)).softmax(0), 1))
        after, reward, *ends, _ = env.step(action)
        steps.append((obs, torch.tensor(action), torch.tensor(reward)))
        obs = after
    O, A, R = map(torch.stack, zip(*steps))
    errors = R.flip(0).cumsum(0).flip(0) - baseline(O)[:, 0]
    scores = actor(O).log_softmax(1)[range(len(A)), A]
    optimizer.zero_grad()
    (errors.square() - errors.detach() * scores).mean().backward()
    optimizer.step()
"""

ENSEMBLE = """
import sys
import gymnasium as gym, numpy as np, torch
from torch import nn

torch.manual_seed(seed := int(sys.argv[1]))
env, steps = gym.make("Pendulum-v1"), []
env.observation_space.dtype = np.float32  # As CleanRL does: a class, and not a dtype.
critics = [nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 1)) for _ in range(2)]
weights, _ = torch.func.stack_module_state(critics)
optimizer = torch.optim.SGD(weights.values(), lr=1e-3)
one = lambda own, rows: torch.func.functional_call(critics[0], own, rows)[:, 0]
q = lambda A, O: torch.vmap(one, (0, None))(weights, torch.cat([A, O], 1))
obs, _ = env.reset(seed=seed)
for _ in range(200):
    action = torch.randn(1).numpy()
    after, reward, terminated, truncated, _ = env.step(action)
    steps.append((obs, action, np.float32(reward), after, terminated))
    obs = env.reset()[0] if terminated or truncated else after
O, A, R, N, T = (torch.tensor(np.array(column)) for column in zip(*steps))
for _ in range(3):
    with torch.no_grad():
        target = R + 0.9 * ~T * q(torch.zeros_like(A), N).amin(0)
    optimizer.zero_grad()
    (q(A, O) - target).square().mean().backward()
    optimizer.step()
"""
