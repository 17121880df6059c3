"""Which runs the user wants, by task, variant, seed and config value."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from rlharness_core.records.text import exact_text

_ABSENT = object()


@dataclass(frozen=True)
class Selection:
    """A run must meet every part that is given. Names may hold `*`."""

    envs: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()
    seeds: tuple[int, ...] = ()
    where: Mapping[str, Any] = field(default_factory=dict)
    """Config values. A dotted key names an entry of a table."""

    def matches(
        self, env: str | None, variant: str | None, seed: int | None, config: Mapping[str, Any]
    ) -> bool:
        return (
            (not self.envs or any(is_named(env, wanted) for wanted in self.envs))
            and (not self.variants or any(is_named(variant, wanted) for wanted in self.variants))
            and (not self.seeds or seed in self.seeds)
            and all(is_equal(_entry(config, name), value) for name, value in self.where.items())
        )


def is_named(name: str | None, wanted: str) -> bool:
    """Whether the name is the wanted one in any case, or fits it as a pattern."""
    return name is not None and (name == wanted or fnmatchcase(name.lower(), wanted.lower()))


def _entry(config: Mapping[str, Any], dotted_key: str) -> Any:
    first, _, rest = dotted_key.partition(".")
    if dotted_key not in config and isinstance(config.get(first), Mapping):
        return _entry(config[first], rest)
    return config.get(dotted_key, _ABSENT)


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
