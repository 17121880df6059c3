"""The keywords that select runs, which several functions take."""

from collections.abc import Iterable, Mapping
from typing import Any

from rlharness_core.experiments.seeds import format_seeds, parse_seeds
from rlharness_core.records.selection import Selection

Names = str | Iterable[str] | None
Seeds = str | Iterable[int] | None


def selection_of(
    env: Names, variant: Names, seeds: Seeds, where: Mapping[str, Any] | None
) -> Selection:
    envs, variants = (
        (given,) if isinstance(given, str) else tuple(given or ()) for given in (env, variant)
    )
    return Selection(envs, variants, () if seeds is None else parse_seeds(seeds), where or {})


def selection_options(selection: Selection) -> dict[str, Any]:
    """The flags that make this selection, for `command_line`."""
    return {
        "env": selection.envs,
        "variant": selection.variants,
        "seeds": format_seeds(selection.seeds) if selection.seeds else None,
        "where": selection.where,
    }
