"""The fast stacked network, held to plain `nn.Sequential`s with autograd and torch's Adam."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from rlharness_trainers.ppo import PPO
from rlharness_trainers.ppo.losses import Loss
from rlharness_trainers.ppo.modules import sequential
from rlharness_trainers.ppo.perceptrons import orthogonal_layers
from rlharness_trainers.ppo.stacked import StackedNetwork
from tests.trainers.ppo_support import small, trained

GIVEN_GRADIENT = SimpleNamespace(
    fast_loss=lambda outputs, gradient: Loss(gradient, {"outputs": outputs})
)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("samples", [1, 4, 37])
@pytest.mark.parametrize("sizes", [[4, 64, 64, 2], [11, 5, 1], [1, 1, 9, 8], [3, 2]], ids=str)
def test_outputs_gradients_and_steps_match_torch(sizes, samples, activation):
    random = np.random.default_rng(0)
    first = [orthogonal_layers(random, sizes, 1.0) for _ in range(3)]
    fast = StackedNetwork(small(activation=activation), first, 0)
    plain = [sequential(layers, activation) for layers in first]
    optimizers = [torch.optim.Adam(one.parameters(), lr=0.01, eps=1e-5) for one in plain]
    for active in ([True, True, True], [True, False, True], [False] * 3, [True, True, True]):
        observations = random.standard_normal((3, samples, sizes[0]), dtype=np.float32)
        gradient = random.standard_normal((3, sizes[-1], samples), dtype=np.float32)
        outputs = fast.compute_gradients(GIVEN_GRADIENT, observations, [gradient])["outputs"]
        norms = fast.clip_gradients(2.0)
        fast.step(0.01, np.array(active))
        for seed, (module, optimizer) in enumerate(zip(plain, optimizers, strict=True)):
            optimizer.zero_grad()
            expected = module(torch.tensor(observations[seed])).T
            expected.backward(torch.tensor(gradient[seed]))
            norm = torch.nn.utils.clip_grad_norm_(module.parameters(), 2.0)
            if active[seed]:
                optimizer.step()
            np.testing.assert_allclose(outputs[seed], expected.detach(), atol=1e-4)
            assert norms[seed] == pytest.approx(norm.item(), rel=1e-4)
            for name, theirs in module.named_parameters():
                ours = fast.module.get_parameter(f"layers.{name}")
                torch.testing.assert_close(ours.grad[seed], theirs.grad, atol=1e-5, rtol=1e-4)
                torch.testing.assert_close(ours[seed], theirs, atol=5e-5, rtol=0)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_a_named_device_trains_plain_modules_to_the_same_result(env):
    (fast, fast_history), (plain, plain_history) = (
        trained(small(env=env, device=device)) for device in ("cpu", "cpu:0")
    )
    assert "torch_stream" in plain.state_dict()["learners"]["actor"]["network"]
    assert plain_history[-1] == pytest.approx(fast_history[-1], rel=1e-3, abs=1e-5)
    states = (one.state_dict()["parameters"] for one in (fast, plain))
    torch.testing.assert_close(*states, atol=1e-4, rtol=0)


def test_first_weights_are_orthogonal_with_the_usual_gains():
    wide, square, last = (
        layer[:, :-1] for layer in orthogonal_layers(np.random.default_rng(0), [3, 8, 8, 2], 0.01)
    )
    np.testing.assert_allclose(wide.T @ wide, 2 * np.eye(3), atol=1e-6)
    np.testing.assert_allclose(square @ square.T, 2 * np.eye(8), atol=1e-6)
    np.testing.assert_allclose(last @ last.T, 1e-4 * np.eye(2), atol=1e-10)


def test_optimizer_hooks_see_every_step_and_steer_the_real_state():
    rates = []

    def erase(optimizer, *_):
        rates.append(optimizer.param_groups[0]["lr"])
        for parameter in optimizer.param_groups[0]["params"]:
            assert parameter.grad.shape == parameter.shape
            for tensor in (parameter.detach(), *optimizer.state[parameter].values()):
                tensor.zero_()

    config = small(critic_epochs=1, critic_learning_rate=0.5)
    trainer = PPO(config, 0)
    with register_optimizer_step_post_hook(erase):
        trainer.update()
    assert rates == [3e-3] * 6 + [0.5] * 3
    state = trainer.state_dict()
    assert not any(value.any() for value in state["parameters"].values())
    adam = state["learners"]["actor"]["network"]
    assert adam["step"] == 0
    assert not any(value.any() for value in adam["exp_avg_sq"].values())


def test_start_up_loads_no_more_than_it_needs():
    script = """
import sys
from rlharness_trainers.ppo import PPO, PPOConfig
config = PPOConfig(rollout_steps=16)
config.plan()
print("torch" in sys.modules)
PPO(config, 0).update()
print("torch._dynamo" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["False", "False"], done.stderr
