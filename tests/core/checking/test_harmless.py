"""Which edits syntax alone shows to be harmless."""

import ast

import pytest

from rlharness_core.changes.harmless import essence

SOURCE = """\
import torch
rate = 0.1
def clip(x, bound=1):
    low = -bound
    return [max(low, item) for item in x]
def mean(x):
    total = torch.sum(x)
    return total / len(x)
class Agent:
    gamma: float = 0.9
    def act(self, x):
        self.last = mean(x) * rate
"""


def is_harmless(old, new, source=SOURCE, is_script=False):
    assert old in source
    sides = (ast.parse(text) for text in (source, source.replace(old, new)))
    return len({essence(tree, is_script=is_script) for tree in sides}) == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def mean(x):", 'def mean(x):  # Of a batch.\n    """The mean."""'),
        ("def mean(x):", "def mean(x: torch.Tensor) -> float:"),
        ("total", "summed"),
        ("low", "floor"),
        ("total / len(x)", "(total /\n len(x))"),
    ],
)
def test_harmless(old, new):
    assert is_harmless(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("torch.sum", "torch.prod"),
        ("max(", "min("),
        ("total", "len"),
        ("low", "item"),
        ("return total", "return summed"),
        ("bound", "limit"),
        ("last", "latest"),
        ("def act", "def forward"),
        ("gamma: float", "gamma"),
        ("gamma", "discount"),
        ("0.1", "0.10001"),
        ("import torch", "import jax.numpy as torch"),
    ],
)
@pytest.mark.parametrize("is_script", [False, True])
def test_in_doubt(old, new, is_script):
    assert not is_harmless(old, new, is_script=is_script)


def test_only_a_scripts_own_variables_are_its_own():
    assert is_harmless("rate", "lr", is_script=True)
    assert not is_harmless("rate", "lr")


def test_a_function_that_hands_on_its_names_keeps_them():
    source = "def collect(callback):\n    rewards = 1\n    callback(locals())\n"
    assert not is_harmless("rewards", "gains", source)


def test_functions_may_change_places_unless_one_replaces_the_other():
    first, second = "def a():\n    return 1\n", "def b():\n    return 2\n"
    assert is_harmless(first + second, second + first, first + second)
    second = second.replace("b", "a")
    assert not is_harmless(first + second, second + first, first + second)
