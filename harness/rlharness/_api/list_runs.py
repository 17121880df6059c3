"""`rlharness.list_runs`."""

from collections.abc import Mapping
from typing import Any

from rlharness._api.selecting import Names, Seeds, selection_of
from rlharness_core.tracking.rows import StoredRun
from rlharness_core.tracking.store import open_existing_store, open_store, store_exists


def list_runs(
    name: str | None = None,
    *,
    env: Names = None,
    variant: Names = None,
    seeds: Seeds = None,
    where: Mapping[str, Any] | None = None,
) -> tuple[StoredRun, ...]:
    """The stored runs, checks and studies, newest first.

    Args:
        name: Only the group, record or run with this name or id.
        env, variant, seeds, where: Only these runs, as for `load_runs`.

    Raises:
        UsageError: Nothing is stored under `name`.
    """
    selection = selection_of(env, variant, seeds, where)
    if name is not None:
        found = open_existing_store().require(name)
    else:
        found = open_store().find() if store_exists() else []
    return tuple(r for r in found if selection.matches(r.env, r.variant, r.seed, r.config))
