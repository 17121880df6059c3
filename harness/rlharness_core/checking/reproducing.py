"""Compare what a recorded run logged and saved with what it gives when it is run again."""

import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rlharness_core.checking.outputs.comparing import (
    FILE_NAME,
    OutputDifference,
    OutputsOrder,
    compare_outputs,
    display_name,
)
from rlharness_core.checking.trace import OUTPUTS, Trace
from rlharness_core.execution.run_folders import ELSEWHERE
from rlharness_core.probe.wire.records import Logged
from rlharness_core.records.histories import Curve
from rlharness_core.records.snapshot import Snapshot
from rlharness_core.running.command_runs import file_digest

CURVES = "the run's curves"
_OF_TRACKERS = {"wandb", "mlruns", "mlartifacts", "mlflow.db", ".neptune", ".cometml-runs"}
"""A tracker's own files, which it does not write while it is switched off."""


class Compared(NamedTuple):
    differences: list[OutputDifference]
    saved_files: Sequence[str] = ()
    left_out: Sequence[str] = ()
    """What could not be compared, and why."""


def as_trace(folder: Path, curves: Mapping[str, Curve], own_folders: Sequence[str]) -> Trace:
    """A run as a check sees it. Its files are in `OUTPUTS` of the folder."""
    logged = [
        (0, Logged(CURVES, step, {name: value}))
        for name, curve in curves.items()
        for step, value in zip(curve.env_steps.tolist(), curve.values.tolist(), strict=True)
    ]
    return Trace(folder, logged=logged, own_folders=list(own_folders))


def link_saved_files(recorded: Snapshot, project: Path, out: Path, into: Path) -> dict[str, str]:
    """Link the files that a command wrote. Returns the digests of those that have changed since."""
    if (saved := recorded.saved) is None:
        files = (path for path in out.rglob("*") if path.is_file())
        saved = {f"out/{path.relative_to(out)}": file_digest(path) for path in files}
    places, changed = {"out": out, "tree": project, ELSEWHERE: Path("/")}, {}
    for name, digest in saved.items():
        place, _, rest = name.partition("/")
        if not _OF_TRACKERS.isdisjoint(rest.split("/")):
            continue
        if file_digest(path := places[place] / rest) == digest:
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            (into / name).symlink_to(path)
        else:
            changed[name] = digest
    return changed


def compare_runs(
    recorded: Trace,
    again: Trace,
    on_a_stopped_clock: Callable[[], Trace | None],
    changed: Mapping[str, str],
    project: Path,
) -> Compared:
    """A value that differs is excused only if it is shown to follow from the clock.

    It then changes when the clock does, and is the same in two runs whose clocks read the same.
    `on_a_stopped_clock` makes such a run, or gives None if that would not train alike.
    """
    comparison = compare_outputs(OutputsOrder(recorded, again, 0.0, False), project, [])
    found = [d for d in comparison.differences if _counts(d)] + _further_points(recorded, again)
    timings: list[OutputDifference] = []
    if found and (first := on_a_stopped_clock()):
        moved = _keys_that_differ(again, first, project)
        if unmoved := [difference for difference in found if difference.key not in moved]:
            found = unmoved
        elif second := on_a_stopped_clock():
            random = _keys_that_differ(first, second, project)
            timings = [difference for difference in found if difference.key not in random]
            found = [difference for difference in found if difference.key in random]
    same = [n for n in changed if file_digest(again.folder / OUTPUTS / n) == changed[n]]
    reasons = {
        "follows the clock": sorted({d.name or d.source for d in timings}),
        "has been changed or removed since": [
            display_name(Path(name), project) for name in changed if name not in same
        ],
        "is prose, and differs": comparison.unjudged,
    }
    return Compared(
        found,
        [*comparison.saved_files, *(display_name(Path(name), project) for name in same)],
        [f"{name} {reason}" for reason, names in reasons.items() for name in names],
    )


def _counts(difference: OutputDifference) -> bool:
    """A file's name may be random, and a hidden run has a temporary folder of its own."""
    is_temporary = difference.source.startswith(f"file:{Path(tempfile.gettempdir()).resolve()}/")
    is_missing = "only by the base" in difference.gap.text
    return difference.name != FILE_NAME or (is_missing and not is_temporary)


def _further_points(recorded: Trace, again: Trace) -> list[OutputDifference]:
    """To a check, an addition is no difference. Here it is, so the sides change places."""
    one, other = (Trace(t.folder / "nothing", logged=t.logged) for t in (again, recorded))
    differences = compare_outputs(OutputsOrder(one, other, 0.0, False), Path(), []).differences
    return [d for d in differences if d.gap.error == math.inf and "only in" in d.gap.text]


def _keys_that_differ(one: Trace, other: Trace, project: Path) -> set[tuple[str, str]]:
    differences = compare_outputs(OutputsOrder(one, other, 0.0, False), project, []).differences
    return {difference.key for difference in (*differences, *_further_points(one, other))}
