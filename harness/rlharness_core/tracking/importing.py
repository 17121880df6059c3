"""Put logs into the store, each run once however often it is imported."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from rlharness_core.logs.groups import FoundRun
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import EPISODE_RETURN, RunHistory
from rlharness_core.tracking import layout
from rlharness_core.tracking.rows import VARIANT

if TYPE_CHECKING:
    from rlharness_core.tracking.rows import StoredRun
    from rlharness_core.tracking.store import Store

SOURCE = "rlharness.import.source"
"""The run's file or folder: from the project's root if inside it, so that the project can move."""
PART = "rlharness.import.part"
DIGEST = "rlharness.import.digest"

Action = Literal["added", "updated", "unchanged"]
_COMMON_STEMS = ("progress", "monitor", "events", "log", "metrics", "result", "trainer_state")


@dataclass(frozen=True)
class GroupPaths:
    """The paths that become one group."""

    name: str
    paths: tuple[Path, ...]
    home: Path | None = None
    """The file or folder that gave the name, where the user gave none."""


def batches(paths: Sequence[Path], name: str | None) -> list[GroupPaths]:
    """With a name, one group. Without, one for each folder, and one for files side by side."""
    if name is not None:
        return [GroupPaths(name, tuple(paths))]
    by_folder: dict[Path, list[Path]] = {}
    for path in paths:
        by_folder.setdefault((path if path.is_dir() else path.parent).resolve(), []).append(path)
    named: dict[str, GroupPaths] = {}
    for folder, own in by_folder.items():
        is_lone_file = len(own) == 1 and own[0].is_file()
        if is_lone_file and not {*own[0].name.lower().split(".")} & {*_COMMON_STEMS}:
            batch = GroupPaths(own[0].stem, tuple(own), own[0].resolve())
        else:
            batch = GroupPaths(folder.name, tuple(own), folder)
        if named.setdefault(batch.name, batch) is not batch:
            raise UsageError(
                f"{named[batch.name].paths[0]} and {own[0]} would both be named {batch.name!r};"
                " give --name to make them one group, or import each with a --name of its own"
            )
    return list(named.values())


def refuse_taken_name(store: "Store", batch: GroupPaths, runs: Sequence[FoundRun]) -> None:
    """Refuse to add runs to a trained group, or to an imported one whose name was not given."""
    earlier = [run for run in store.find({layout.GROUP: batch.name}) if not run.is_record]
    if any(SOURCE not in stored.tags for stored in earlier):
        raise UsageError(f"{batch.name!r} names runs that were trained here; give another --name")
    if batch.home is None or not earlier:
        return
    places = [batch.home, *(run.source.resolve() for run in runs)]
    sources = [_stored_source(store, stored) for stored in earlier]
    if not any(_overlap(source, place) for source in sources for place in places):
        raise UsageError(
            f"{batch.name!r} already names other logs, such as {earlier[0].tags[SOURCE]}; give"
            " another --name, or give this one with --name to add to that group"
        )


def store_run(
    store: "Store", group: str, run: FoundRun, earlier: list["StoredRun"]
) -> tuple[str, Action]:
    """Save a run unless it is among the group's `earlier` ones, from which it takes its own.

    A log that has grown, been mended or is now read as another task replaces its earlier import.
    One that another run has overwritten is added, so that nothing stored is lost.
    """
    source, digest = run.source.resolve(), _digest(run.history)
    own = [
        stored
        for stored in earlier
        if SOURCE in stored.tags
        and stored.tags.get(PART, "") == run.part
        and _overlap(_stored_source(store, stored), source)
    ]
    same = next((s for s in own if s.tags[DIGEST] == digest and _is_named_as(s, run.history)), None)
    outdated = [
        stored
        for stored in own
        if stored is not same and _continues(run.history, store.load_history(stored))
    ]
    if same is not None:
        run_id = same.run_id
    else:
        inside = source.is_relative_to(store.project)
        written = (source.relative_to(store.project) if inside else source).as_posix()
        tags = {SOURCE: written, PART: run.part, DIGEST: digest}
        tags |= {VARIANT: run.history.variant} if run.history.variant else {}
        run_id = store.save_history(run.history, group=group, tags=tags)
    # Deleted last: after a kill in between, the next import finishes this.
    for stored in outdated:
        store.delete(stored.run_id)
    earlier[:] = [stored for stored in earlier if stored is not same and stored not in outdated]
    return run_id, "unchanged" if same else "updated" if outdated else "added"


def _is_named_as(stored: "StoredRun", history: RunHistory) -> bool:
    """A file that is imported alone may not show the task that its folder did."""
    return history.env in (None, stored.env) and history.variant in (None, stored.variant)


def _stored_source(store: "Store", stored: "StoredRun") -> Path:
    return store.project / stored.tags[SOURCE]


def _overlap(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)


def _digest(history: RunHistory) -> str:
    digest = hashlib.sha256()
    for name, curve in sorted(history.curves.items()):
        digest.update(f"{name!a} {len(curve.values)}".encode())
        digest.update(
            curve.env_steps.astype("<i8").tobytes() + curve.values.astype("<f8").tobytes()
        )
    return digest.hexdigest()


def _continues(new: RunHistory, old: RunHistory) -> bool:
    """Whether the new curves begin as the old did, and keep at least half of their points."""
    names = [EPISODE_RETURN] if EPISODE_RETURN in old.curves else list(old.curves)
    for name in names:
        if name not in new.curves:
            return False
        before, after = old.curves[name], new.curves[name]
        _, at_old, at_new = np.intersect1d(before.env_steps, after.env_steps, return_indices=True)
        kept = at_old[np.isclose(before.values[at_old], after.values[at_new], equal_nan=True)]
        if 0 not in kept or 2 * len(kept) < len(before.values):
            return False
    return True
