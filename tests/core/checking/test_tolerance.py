"""A small real change does not pass as rounding, and rounding does not fail."""

import runpy

import numpy as np
import pytest
import torch

from rlharness_core.checking.compare.replay import distances
from tests.core.checking.scripts import ROUNDING, outcome
from tests.support import PYTHON

GENERATED = """\
import torch
from torch import nn
C = {constants}
def train(C, nudge=0.0):
    torch.manual_seed({seed})
    table = nn.Embedding(12, 4)
    net = nn.Sequential(nn.Linear(4, 6), nn.{activation}(), nn.Linear(6, 2))
    parameters = [*table.parameters(), *net.parameters()]
    for parameter in parameters:
        parameter.data.mul_(1 + nudge)
    target = [parameter.detach().clone() for parameter in parameters]
    optimizer = torch.optim.{optimizer}(parameters, lr=C["rate"])
    for step in range(40):
        x = table(torch.randint(8, (8,)))
        small, large = net(x).unbind(1)
        loss = C["small"] * (small - x[:, 0].detach()).square().mean()
        loss = loss + (large - C["offset"]).square().mean()
        loss = loss + C["penalty"] * table.weight.square().sum()
        loss = loss + C["pull"] * sum((p - t).square().sum() for p, t in zip(parameters, target))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for parameter, slow in zip(parameters, target):
            slow.lerp_(parameter.detach(), C["tau"])
            parameter.data.mul_(1 - C["decay"])
    return torch.cat([parameter.detach().flatten() for parameter in parameters])
if __name__ == "__main__":
    train(C)
"""


def distance(left, right):
    return float((left - right).norm() / left.norm())


@pytest.mark.parametrize("seed", range(14))
def test_no_change_of_a_constant_passes_if_it_moves_the_weights(script, seed):
    """Of the changes that move the weights by over 1e-3, the smallest is tried."""
    rng = np.random.default_rng(seed)
    exponents = {"rate": (-2.7, -2), "small": (-6, -2), "offset": (0, 2), "penalty": (-9, -6)}
    exponents |= {"pull": (-2, 0), "tau": (-3, -1), "decay": (-6, -4)}
    constants = {name: float(10 ** rng.uniform(*span)) for name, span in exponents.items()}
    choices = {
        "activation": rng.choice(["Tanh", "ReLU"]),
        "optimizer": rng.choice(["Adam", "AdamW"]),
    }
    project = script(GENERATED.format(constants=constants, seed=seed, **choices))
    train = runpy.run_path(str(project.folder / "train.py"))["train"]
    name, weights = list(constants)[seed % len(constants)], train(constants)
    assert distance(weights, train(constants, nudge=torch.finfo().eps)) < 1e-6
    values = (constants[name] * (1 + 1e-4 * 2.0**power) for power in range(40))
    value = next(v for v in values if distance(weights, train({**constants, name: v})) > 1e-3)
    project.edit(repr(constants[name]), repr(value))
    assert outcome(project.check([PYTHON, "train.py"])) == ("changed", "training")


def test_a_fault_in_one_small_row_of_one_step_comes_back_under_every_jitter(script):
    constants = {"rate": 0.01, "small": 1e-6, "offset": 1, "penalty": 0, "pull": 0, "tau": 0}
    constants["decay"] = 0
    source = GENERATED.format(constants=constants, seed=0, activation="Tanh", optimizer="Adam")
    project = script(source).edit("(small - x", "(small + small * (step == 9) - x")
    result = project.check([PYTHON, "train.py"])
    assert outcome(result) == ("changed", "training")
    assert result.first_divergence.index == 10 and "smaller rows" in result.first_divergence.detail


DEEP = """\
import torch
torch.manual_seed({seed})
model = torch.nn.Sequential(*(torch.nn.Linear(200, 200) for _ in range(75)))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)
for _ in range(2):
    optimizer.zero_grad()
    model(torch.randn(4, 200)).square().mean().backward()
    optimizer.step()
"""


@pytest.mark.parametrize("seed", [0, 3])
def test_the_last_bit_of_an_activation_fills_a_column_and_is_still_rounding(script, seed):
    project = script(DEEP.format(seed=seed)).edit("randn(4, 200)", "randn(4, 200) / 7 * 7")
    assert outcome(project.check([PYTHON, "train.py"])) == ("rounding",)


def test_a_target_network_that_moves_by_a_few_last_bits_too_little(script):
    each_update = """
        for _ in range(20):
            optimizer.step()
            for slow, fast in zip(target.parameters(), critic.parameters()):
                slow.data.lerp_(fast.data, 1e-4)
    """
    project = script(setup="target = copy.deepcopy(critic)", each_update=each_update)
    project.edit("0.01, 6", "3e-5, 6").commit().edit("1e-4)", "0.0)")
    assert outcome(project.check()) == ("changed", "training")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            "nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)",
            "nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 1)",
        ),
        ("log_probs = actor(batch)", "log_probs = (actor(batch) + critic[2].weight[0, :1])"),
        (
            "optimizer.zero_grad()\n    loss.backward()\n    optimizer.step()",
            'optimizer.zero_grad()\n    scaler = torch.amp.GradScaler("cpu")\n'
            "    scaler.scale(loss).backward()\n    scaler.step(optimizer)",
        ),
    ],
    ids=["a bias before a norm", "a shift of all logits", "a gradient scaler"],
)
def test_rounding_passes(script, old, new):
    project = script().edit(old, new).commit().edit(*ROUNDING)
    assert outcome(project.edit(".log_softmax(-1)", ".softmax(-1).log()").check()) == ("rounding",)


def test_rounding_passes_with_a_closure_and_with_sparse_gradients(script):
    setup = """
        table, line = nn.Embedding(9, 3, sparse=True), nn.Linear(4, 1)
        sparse = torch.optim.SparseAdam(table.parameters())
        search = torch.optim.LBFGS(line.parameters(), max_iter=6, line_search_fn="strong_wolfe")
        def closure():
            search.zero_grad()
            (fit := (line(batch)[:, 0] - errors.detach()).square().sum() / 3).backward()
            return fit
    """
    each_update = """
        sparse.zero_grad()
        (table(torch.as_tensor(rows)).square().sum() / 3).backward()
        sparse.step()
        search.step(closure)
    """
    # The factor is the float32 after 1, so it moves the last bit of whatever it multiplies.
    last_bit = (".sum() / 3", ".sum().mul(1 + 2**-23) / 3")
    project = script(setup=setup, each_update=each_update).edit(*last_bit)
    assert outcome(project.check()) == ("rounding",)


def test_factored_scales_by_hand():
    # Row means of g² are 12.5 and 0.125, and column means are 4.545 and 8.08.
    scale, gradient = distances.FactoredScale(2), np.array([3, 4, 0.3, 0.4])
    assert scale.add(gradient) == pytest.approx(25.25**0.5)
    assert scale.scales(gradient) == pytest.approx([3, 4, 0.3, 0.4])
    scale.add(np.zeros(4))
    assert scale.scales(np.zeros(4)) == pytest.approx(gradient / 2**0.5)


def test_summed_errors_by_hand():
    # Each step is 10 ε off, of which 2 ε are allowed. The floor on the scale is 0.02.
    summed, eps = distances.SummedError(), np.finfo(np.float32).eps
    errors = [summed.add(np.float32([10 * eps]), np.float32([1]), 0.0) for _ in range(3)]
    assert errors == pytest.approx([400 * eps, 800 * eps, 1200 * eps])
