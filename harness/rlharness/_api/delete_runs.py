"""`rlharness.delete_runs`."""

import sys
from collections.abc import Mapping
from typing import Any

from rlharness._api.list_runs import selected
from rlharness._api.selecting import Names, Seeds, selection_of
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import UNDER_WAY
from rlharness_core.records.progress import note
from rlharness_core.records.text import count, first_lines, table_lines
from rlharness_core.tracking.rows import FOREIGN, StoredRun
from rlharness_core.tracking.store import open_existing_store

_MOST_SHOWN = 20


def delete_runs(
    name: str,
    *,
    env: Names = None,
    variant: Names = None,
    seeds: Seeds = None,
    where: Mapping[str, Any] | None = None,
    yes: bool = False,
) -> tuple[StoredRun, ...]:
    """Delete stored runs, or the record of a check or study, and return what was deleted.

    Only what rlharness stored is deleted, and never a run that another program logged.
    MLflow keeps what was deleted until `mlflow gc`, so its web interface can restore it.

    Args:
        name: A group's name or a run id. A name that belongs to both runs and a record means the
            runs.
        env, variant, seeds, where: Only these runs, as for `load_runs`.
        yes: Do not ask. Without it, the runs are listed and the terminal is asked to confirm.

    Raises:
        UsageError: Nothing fits, a run is still training, or the deletion was not confirmed.
    """
    if not name:
        raise UsageError("name the group or the run to delete; see `rlharness list`")
    selection, store = selection_of(env, variant, seeds, where), open_existing_store()
    found = selected(store.require(name), selection)
    own = tuple(run for run in found if run.kind != FOREIGN)
    if found and not own:
        raise UsageError(f"another program logged {name!r}; rlharness deletes only its own runs")
    runs = tuple(run for run in own if not run.is_record) or own
    if not runs:
        raise UsageError(f"no run of {name!r} fits the selection, so nothing was deleted")
    if training := sum(run.status in UNDER_WAY for run in runs):
        raise UsageError(f"{count(training, 'run')} of {name!r} still running; stop them first")
    if not yes:
        _confirm(runs, name)
    for run in runs:
        store.delete(run.run_id)
    return runs


def _confirm(runs: tuple[StoredRun, ...], name: str) -> None:
    rows = [(run.run_id[:8], run.kind, run.label, run.env, run.status) for run in runs]
    note("\n".join(first_lines(table_lines(rows, "  "), _MOST_SHOWN, "  ")))
    what = f"{count(len(runs), 'record' if runs[0].is_record else 'run')} of {name!r}"
    if not sys.stdin.isatty():
        raise UsageError(f"nothing was deleted; to delete {what}, add --yes")
    print(f"Delete {what}? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UsageError("nothing was deleted")
