"""`rlharness.list_runs`."""

from rlharness_core.tracking.store import StoredRun, open_existing_store, open_store, store_exists


def list_runs(name: str | None = None) -> tuple[StoredRun, ...]:
    """The stored runs, checks and studies, newest first.

    Args:
        name: Only the group, record or run with this name or id.

    Raises:
        UsageError: Nothing is stored under `name`.
    """
    if name is not None:
        return tuple(open_existing_store().require(name))
    return tuple(open_store().find()) if store_exists() else ()
