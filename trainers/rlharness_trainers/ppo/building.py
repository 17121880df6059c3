"""Choose and build the actor and the critic that a config asks for."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import nn

from rlharness_trainers.devices import TorchStream, check_device
from rlharness_trainers.imports import import_callable
from rlharness_trainers.ppo.actions import ActionHead
from rlharness_trainers.ppo.config import PPOConfig
from rlharness_trainers.ppo.modules import ModuleNetwork, SeedModule, sequential, unflattened
from rlharness_trainers.ppo.perceptrons import orthogonal_layers
from rlharness_trainers.ppo.stacked import StackedNetwork
from rlharness_trainers.streams import derived_seeds, stream

# A small last layer starts the policy near uniform.
_OUTPUT_GAINS = {"actor": 0.01, "critic": 1.0}


class ActorCritic(nn.Module):
    """Both networks, under one root so that their parameters' names differ."""

    def __init__(
        self, config: PPOConfig, seeds: Sequence[int], space: Space[Any], head: ActionHead
    ) -> None:
        super().__init__()
        check_device(config.device)
        self.networks = {
            "actor": _build(config, "actor", seeds, space, head.output_size, head.log_std_size),
            "critic": _build(config, "critic", seeds, space, 1, 0),
        }
        for role, network in self.networks.items():
            self.add_module(role, network.module)


def _build(
    config: PPOConfig,
    role: str,
    seeds: Sequence[int],
    space: Space[Any],
    output_size: int,
    log_std_size: int,
) -> StackedNetwork | ModuleNetwork:
    purpose = f"{role} initialisation"
    if path := getattr(config, role):
        arguments = getattr(config, f"{role}_kwargs")
        makers = [partial(_users_module, role, path, arguments, space, output_size)] * len(seeds)
    else:
        sizes = [spaces.flatdim(space), *config.hidden_sizes, output_size]
        first = [orthogonal_layers(stream(s, purpose), sizes, _OUTPUT_GAINS[role]) for s in seeds]
        if config.device == "cpu":
            return StackedNetwork(config, first, log_std_size)
        makers = [partial(sequential, layers, config.activation) for layers in first]
        space = spaces.flatten_space(space)
    log_std = np.full(log_std_size, config.initial_log_std, dtype=np.float32)
    modules = [
        SeedModule(
            make, space, log_std, TorchStream(derived_seeds(seed, purpose, 1)[0], config.device)
        )
        for make, seed in zip(makers, seeds, strict=True)
    ]
    return ModuleNetwork(config, modules)


def _users_module(
    role: str, path: str, arguments: dict[str, Any], space: Space[Any], output_size: int
) -> nn.Module:
    """The user's module, tried on two observations so that a mistake is named before training."""
    make = import_callable(path, role)
    try:
        # A copy, since a module that alters a list must not alter the next seed's.
        module = make(space, output_size, **copy.deepcopy(arguments))
        if not isinstance(module, nn.Module):
            raise TypeError(f"it gave a {type(module).__name__}, not a torch.nn.Module")
        with torch.no_grad():
            shape = module.eval()(unflattened(space, torch.zeros(2, spaces.flatdim(space)))).shape
    except Exception as error:
        parameters = ", ".join(["observation_space", "output_size", *arguments])
        raise ValueError(
            f"{role}: {path} must be built from ({parameters}) and map a batch "
            f"of observations to a tensor ({type(error).__name__}: {error})"
        ) from error
    if shape != (2, output_size) and (output_size, shape) != (1, (2,)):
        raise ValueError(
            f"{role}: {path} gave shape {list(shape)} for 2 observations, not [2, {output_size}]"
        )
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise ValueError(f"{role}: {path} has no parameter to train")
    return module
