"""Find the stored runs that a job need not train again."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from rlharness_core.execution.inputs import digest_of
from rlharness_core.experiments.seeds import format_seeds
from rlharness_core.records.histories import UNDER_WAY
from rlharness_core.records.manifest import Manifest
from rlharness_core.records.progress import note
from rlharness_core.records.snapshot import COMPLETE, Snapshot, read_snapshot
from rlharness_core.tracking import layout
from rlharness_core.tracking.rows import StoredRun
from rlharness_core.tracking.store import Store

Reuse = Literal["none", "group", "store"]
"""Where to look: nowhere, among the runs of the job's own group and tags, or among all runs."""

_WITHOUT_EFFECT = ("checkpoint_every_seconds", "timeout_seconds")


class EarlierRun(NamedTuple):
    run: StoredRun
    snapshot: Snapshot
    is_own: bool
    """Whether it has the job's group and tags. Any other run is copied, and stays as it is."""


def reuse_key(manifest: Manifest, code_id: object, machine_key: str) -> str:
    """A digest of all that is known of a job before it runs, apart from its seeds and names."""
    options = {key: value for key, value in manifest.options.items() if key not in _WITHOUT_EFFECT}
    job = (manifest.trainer, manifest.config, options, manifest.folder, manifest.import_folders)
    return digest_of(job, code_id, manifest.python, manifest.packages, machine_key)[:32]


def find_earlier_runs(store: Store, manifest: Manifest, reuse: Reuse) -> list[EarlierRun]:
    """The runs with the manifest's key and one of its seeds, newest first."""
    own_tags = {**manifest.tags, layout.GROUP: manifest.group}
    wanted = {layout.REUSE_KEY: manifest.reuse_key, **(own_tags if reuse == "group" else {})}
    found = []
    for run in store.find(wanted):
        is_own = own_tags.items() <= run.tags.items()
        unrecovered = run.tags.get(layout.OWNER_ID) in store.unrecovered
        if run.seed not in manifest.seeds or run.status in UNDER_WAY or unrecovered:
            continue
        if is_own or run.status in COMPLETE:
            snapshot = read_snapshot(store.file_reader(run)) or Snapshot(run.seed or 0)
            found.append(EarlierRun(run, snapshot, is_own))
    return found


def choose(earlier: list[EarlierRun], holding: list[bool]) -> dict[int, EarlierRun]:
    """For each seed, the run that saves the most work.

    `holding` says of each whether the files that it used are unchanged. A run that has not ended
    is taken over even if they have changed, and then starts from the beginning.
    """
    chosen: dict[int, EarlierRun] = {}
    for each, holds in zip(earlier, holding, strict=True):
        seed, holds = each.snapshot.seed, holds and not each.snapshot.resumed_inexactly
        if each.run.status not in COMPLETE:
            goes_on = holds and each.run.status == "interrupted" and each.snapshot.checkpoint_name
            start = replace(each.snapshot, status="running") if goes_on else Snapshot(seed)
            each = each._replace(snapshot=start)
        elif not holds:
            continue
        chosen[seed] = max(chosen.get(seed, each), each, key=_work_saved)
    return chosen


def _work_saved(earlier: EarlierRun) -> tuple[bool, bool, int]:
    return earlier.snapshot.status in COMPLETE, earlier.is_own, earlier.snapshot.env_steps


def describe_reuse(label: str, chosen: Mapping[int, EarlierRun]) -> None:
    """Tell the user which seeds are not trained again."""
    if kept := sorted(seed for seed, each in chosen.items() if each.snapshot.status in COMPLETE):
        note(f"{label}: keeping seeds {format_seeds(kept)}, which have finished before")
