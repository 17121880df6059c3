"""Which runs the user wants, by task, variant, seed and config value."""

import contextlib
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from rlharness_core.records.text import exact_text, unquoted

_ABSENT = object()
_BOUND = re.compile(r"\s*(<=|>=|<|>)(.*)")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Selection:
    """A run must meet every part that is given. Names may hold `*`."""

    envs: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()
    seeds: tuple[int, ...] = ()
    where: Mapping[str, Any] = field(default_factory=dict)
    """Config values, patterns, or bounds such as `">1e-4,<=1e-3"`. A dotted key names an entry of a
    table."""

    def matches(
        self, env: str | None, variant: str | None, seed: int | None, config: Mapping[str, Any]
    ) -> bool:
        return (
            (not self.envs or any(is_named(env, wanted) for wanted in self.envs))
            and (not self.variants or any(is_named(variant, wanted) for wanted in self.variants))
            and (not self.seeds or seed in self.seeds)
            and all(_fits(entry_of(config, name), value) for name, value in self.where.items())
        )


def is_named(name: str | None, wanted: str) -> bool:
    """Whether the name is the wanted one in any case, or fits it as a pattern."""
    return name is not None and (name == wanted or fnmatchcase(name.lower(), wanted.lower()))


def is_pattern(name: str) -> bool:
    return any(character in name for character in "*?[")


def entry_of(config: Mapping[str, Any], dotted_key: str, default: Any = _ABSENT) -> Any:
    first, _, rest = dotted_key.partition(".")
    if dotted_key not in config and isinstance(config.get(first), Mapping):
        return entry_of(config[first], rest, default)
    return config.get(dotted_key, default)


def bounds_in(wanted: Any) -> list[tuple[str, float]]:
    """The signs and numbers of a text such as `">1,<=2"`. Any other value has none."""
    bounds = []
    for part in wanted.split(",") if isinstance(wanted, str) else ():
        found = _BOUND.fullmatch(part)
        if not found or isinstance(limit := unquoted(found[2]), str):
            return []
        bounds.append((found[1], limit))
    return bounds


def _fits(stored: Any, wanted: Any) -> bool:
    if bounds := bounds_in(wanted):
        value = unquoted(stored)
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return is_number and all(_COMPARISONS[sign](value, limit) for sign, limit in bounds)
    if isinstance(wanted, str) and "*" in wanted and isinstance(stored, str):
        return is_named(stored, wanted)
    return is_equal(stored, wanted)


def is_equal(stored: Any, wanted: Any) -> bool:
    """Configs from files and from MLflow hold text, so `3e-4` has to equal `0.0003`."""
    if stored is _ABSENT:
        return False
    first, second = exact_text(stored), exact_text(wanted)
    with contextlib.suppress(ValueError):
        return float(first) == float(second)
    if isinstance(wanted, str):
        return first == second
    return _spelling(first) == _spelling(second)


def _spelling(text: str) -> str:
    """`True` and `true`, or `["64", "64"]` and `[64, 64]`, are spelled the same."""
    return "".join(char for char in text.lower() if char not in " \"'").replace("none", "null")
