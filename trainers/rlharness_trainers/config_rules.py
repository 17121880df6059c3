"""Rules for the values of a config, so that all trainers refuse a value in the same words."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Rule(NamedTuple):
    requirement: str
    holds: Callable[[Any], bool]


AT_LEAST_ONE = Rule("at least 1", lambda value: value >= 1)
ABOVE_ZERO = Rule("above 0", lambda value: value > 0)
ABOVE_ZERO_AND_FINITE = Rule("above 0 and finite", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = Rule("finite and not negative", lambda value: 0 <= value < math.inf)
FINITE = Rule("finite", math.isfinite)
FRACTION = Rule("between 0 and 1", lambda value: 0 <= value <= 1)
LAYER_SIZES = Rule("a list of sizes of at least 1", lambda sizes: min(sizes, default=1) >= 1)

_CRITIC_FOLLOWS = {
    "critic_epochs": "actor_epochs",
    "critic_minibatch_size": "minibatch_size",
    "critic_learning_rate": "learning_rate",
}


def one_of(*choices: str) -> Rule:
    return Rule(" or ".join(choices), lambda value: value in choices)


def check_values(config: object, rules: Mapping[Rule, str]) -> None:
    """Hold each of a rule's keys, which are separated by spaces, to that rule. None passes."""
    for rule, keys in rules.items():
        for key in keys.split():
            value = getattr(config, key)
            if value is not None and not rule.holds(value):
                raise ValueError(f"{key} must be {rule.requirement}, not {value!r}")


def critic_follows_actor(config: object) -> None:
    """Give each `critic_` key that was left out the actor's value, even in a frozen config."""
    for critic_key, actor_key in _CRITIC_FOLLOWS.items():
        if getattr(config, critic_key) is None:
            object.__setattr__(config, critic_key, getattr(config, actor_key))
