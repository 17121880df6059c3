"""Random draws in another order, fused layers and vector environments line up with the base."""

import sys

import pytest

from tests.core.checking.scripts import outcome
from tests.core.checking.toy import codes

ACTOR = "actor = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))\n"
CRITIC = "critic = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))\n"
OTHER_ORDER = (ACTOR + CRITIC, CRITIC + ACTOR)
PERMUTATION = "np.random.permutation(8)"
NOISE = "torch.stack(states)[rows]"


def test_layers_built_in_another_order_differ_in_draws_alone(script):
    project = script(end='torch.save([actor.state_dict(), torch.get_rng_state()], "last.pt")')
    project.edit(*OTHER_ORDER)
    assert outcome(project.check()) == ("changed", "draws")
    assert outcome(project.check(allow=["draws"])) == ("rounding", "draws")
    project.edit("5.0 * fell", "5.0 * fell + 0.01")
    result = project.check(allow=["draws"])
    assert (*outcome(result), result.first_divergence.signal) == ("changed", "training", "gradient")


@pytest.mark.parametrize(
    "shuffle",
    [
        "torch.randperm(8)",
        "(order := list(range(8)), random.shuffle(order))[0]",
        "rng.permutation(8)",
    ],
)
def test_a_shuffle_may_move_to_another_generator(script, shuffle):
    project = script(setup="rng = np.random.default_rng(seed)").edit(PERMUTATION, shuffle)
    assert outcome(project.check(allow=["draws"])) == ("rounding", "draws")


@pytest.mark.parametrize(
    ("noise", "verdict", "warning"),
    [
        ("torch.tensor(np.random.normal(0, 0.1, (6, 4))).float()", ("rounding", "draws"), None),
        ("torch.tensor(np.random.normal(0, 0.11, (6, 4))).float()", ("changed", "training"), None),
        ("0.1 * torch.rand(6, 4)", ("changed", "training"), None),
        (
            "0.1 * torch.randn(6, 4, generator=own.manual_seed(seed))",
            ("changed", "training"),
            "draws_reused",
        ),
        ("0.1 * torch.randn(6, 4, generator=own)", ("changed", "training"), "seed_ignored"),
    ],
    ids=["the same law", "another scale", "another law", "reused", "not seeded by the seed"],
)
def test_only_the_same_noise_from_a_sound_generator_is_allowed(script, noise, verdict, warning):
    project = script(setup="own = torch.Generator().manual_seed(7)")
    project.edit(NOISE, f"{NOISE} + 0.1 * torch.randn(6, 4)").commit()
    result = project.edit("0.1 * torch.randn(6, 4)", noise).check(allow=["draws"], variations=1)
    assert outcome(result) == verdict
    assert warning is None or warning in codes(result)


def test_a_sample_that_rounding_tips_is_forced_and_needs_no_jitter(script, capsys):
    # The head's probabilities differ by 5e-5, which tips a few of 200,000 samples.
    setup = "chances = torch.tensor([0.5, 0.5]).repeat(200_000, 1)"
    project = script(setup=setup).edit("0.01, 6", "0.01, 2")
    project.edit(NOISE, f"{NOISE} + torch.multinomial(chances, 1).sum() % 7").commit()
    result = project.edit("[0.5, 0.5]", "[0.5 + 2.5e-5, 0.5 - 2.5e-5]").check()
    assert outcome(result) == ("identical",) or result.verdict == "rounding"
    assert "replaying the head" in (progress := capsys.readouterr().err)
    assert "jitter" not in progress


# Fusing alone keeps every bit with some processors' kernels, so the first factor moves the last.
@pytest.mark.parametrize(("factor", "verdict"), [("(1 + 2**-23)", "rounding"), ("1.01", "changed")])
def test_fused_and_transposed_layers_line_up_by_their_values(script, factor, verdict):
    fused = f"""\
class Fused(nn.Module):
    def __init__(self):
        super().__init__()
        both = torch.cat([actor[0].weight, critic[0].weight])
        self.weight = nn.Parameter(both.T.detach().clone())
        self.bias = nn.Parameter(torch.cat([actor[0].bias, critic[0].bias]).detach())
        self.pi, self.v = actor[2], critic[2]
    def hidden(self, x):
        return torch.tanh(x @ self.weight + self.bias)
net = Fused()
actor = lambda x: net.pi(net.hidden(x)[..., :8])
critic = lambda x: {factor} * net.v(net.hidden(x)[..., 8:])
optimizer = torch.optim.Adam(net.parameters(), lr=RATE)
start = 0"""
    project = script().edit("start = 0", fused).edit("optimizer = torch.optim.Adam([*", "([*")
    result = project.edit("parameters()], lr=RATE)", "parameters()])").check()
    assert outcome(result)[0] == verdict
    assert result.first_divergence.signal != "initial_parameters"


SEPARATE = """\
import sys, gymnasium as gym, numpy as np, torch
torch.manual_seed(0)
policy = torch.nn.Linear(4, 2)
optimizer = torch.optim.SGD(policy.parameters(), 0.01)
envs = [gym.make("CartPole-v1") for _ in range(2)]
states = np.stack([env.reset(seed=3 + at)[0] for at, env in enumerate(envs)])
def step(actions):
    results = [env.step(action) for env, action in zip(envs, actions)]
    return np.stack([env.reset()[0] if r[2] else r[0] for env, r in zip(envs, results)])
for update in range(10):  # The first episode ends at step 68.
    for _ in range(10):
        states = step(policy(torch.as_tensor(states)).argmax(1).numpy())
    optimizer.zero_grad()
    policy(torch.as_tensor(states)).square().mean().backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("mode", "verdict"), [("SAME_STEP", "identical"), ("NEXT_STEP", "changed")]
)
def test_separate_environments_line_up_with_the_slots_of_a_vector(script, mode, verdict):
    separate = SEPARATE[SEPARATE.index("envs = ") : SEPARATE.index("for update")]
    vector = f"""\
make, mode = lambda: gym.make("CartPole-v1"), gym.vector.AutoresetMode.{mode}
envs = gym.vector.SyncVectorEnv([make, make], autoreset_mode=mode)
states, _ = envs.reset(seed=3)
step = lambda actions: envs.step(actions)[0]
"""
    with_gymnasium_1 = [sys.executable, "train.py"]
    result = script(SEPARATE).edit(separate, vector).check(with_gymnasium_1)
    assert result.verdict == verdict
    assert verdict == "identical" or result.first_divergence.signal == "observation"
    assert verdict == "identical" or result.first_divergence.index > 10
    assert "evaluation_added" not in codes(result)


def test_other_first_values_are_named_before_the_actions_that_follow_from_them(script):
    layers = "policy = torch.nn.Linear(4, 2)\n", "critic = torch.nn.Linear(4, 1)\n"
    project = script(SEPARATE.replace(layers[0], layers[0] + layers[1]))
    result = project.edit(layers[0] + layers[1], layers[1] + layers[0]).check()
    assert outcome(result) == ("changed", "draws")
    assert result.first_divergence.signal == "initial_parameters"


def test_draws_are_shared_in_a_fresh_interpreter_whatever_it_imports_first(script, monkeypatch):
    monkeypatch.setenv("RLHARNESS_COLD_START", "1")
    first = "import torch.fx.experimental.symbolic_shapes, torch.distributed.tensor\n"
    layers = "torch.nn.Linear(4, 1)\n", "policy = torch.nn.Linear(4, 2)\n"
    project = script(first + SEPARATE.replace(layers[1], layers[0] + layers[1]))
    result = project.edit(layers[0] + layers[1], layers[1] + layers[0]).check(allow=["draws"])
    assert outcome(result) == ("rounding", "draws")
