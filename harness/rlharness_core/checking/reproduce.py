"""Compare what a recorded run logged and saved with what it gives when it is run again."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rlharness_core.checking.compare.outputs.comparing import WORDING, Measure, compare_outputs
from rlharness_core.checking.compare.outputs.files import Written, display_name
from rlharness_core.checking.decide.outputs import without_noise
from rlharness_core.checking.model.ledger import Row, Status
from rlharness_core.checking.model.trace import OUTPUTS, Trace
from rlharness_core.execution.run_folders import ELSEWHERE
from rlharness_core.probe.wire.records import Logged
from rlharness_core.records.histories import ENV_STEPS_PER_SECOND, Curve
from rlharness_core.records.snapshot import Snapshot
from rlharness_core.running.command_runs import file_digest

CURVES = "the run's curves"
_OF_TRACKERS = {"wandb", "mlruns", "mlartifacts", "mlflow.db", ".neptune", ".cometml-runs"}
"""A tracker's own files, which it does not write while it is switched off."""


class Compared(NamedTuple):
    differences: list[Row]
    saved_files: Sequence[str] = ()
    left_out: Sequence[str] = ()
    """What could not be compared, and why."""


def as_trace(folder: Path, curves: Mapping[str, Curve], own_folders: Sequence[str]) -> Trace:
    """A run as a check sees it. Its files are in `OUTPUTS` of the folder."""
    logged = [
        (0, Logged(CURVES, step, {name: value}))
        for name, curve in curves.items()
        if name != ENV_STEPS_PER_SECOND  # rlharness itself measures that.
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
    """A number that differs is excused only if it is shown to follow from the clock.

    It then changes when the clock does, and is the same in two runs whose clocks read the same.
    `on_a_stopped_clock` makes such a run, or gives None if that would not train alike. An id or a
    line of a text log is excused if it changes between any two runs.
    """

    def compare(one: Trace, other: Trace) -> Sequence[Row]:
        old, new = (Written(trace, project, links_are_files=True) for trace in (one, other))
        return compare_outputs(old, new, Measure(is_symmetric=True)).rows

    rows = [row for row in compare(recorded, again) if _counts(row)]
    rows += _added_curves(recorded, again)
    found = [row for row in rows if row.is_open]
    timings, varying = list[Row](), list[Row]()
    if found and (first := on_a_stopped_clock()):
        moved = [row for row in compare(again, first) if row.is_open]
        judged = without_noise(found, moved)
        varying = [row for row in judged if row.status is Status.NOISE and not _is_a_result(row)]
        timings = [row for row in judged if row.status is Status.NOISE and _is_a_result(row)]
        found = [row for row in judged if row.is_open]
        if timings and not found:
            second = on_a_stopped_clock()
            random = [row for row in compare(first, second) if row.is_open] if second else timings
            unrepeated = {row.name for row in random} & {row.name for row in timings}
            found = [row for row in rows if row.is_open and row.name in unrepeated]
            timings = [row for row in timings if row.name not in unrepeated]
    same = [n for n in changed if file_digest(again.folder / OUTPUTS / n) == changed[n]]
    reasons = {
        "follows the clock": sorted({row.name or row.source for row in timings}),
        "has been changed or removed since": [
            display_name(Path(name), project) for name in changed if name not in same
        ],
        "has text that differs in every run": sorted({row.source for row in varying}),
    }
    saved = (row.source for row in rows if row.kind == "saved" and row.form != "name")
    return Compared(
        found,
        [*dict.fromkeys(saved), *(display_name(Path(name), project) for name in same)],
        [f"{name} {reason}" for reason, names in reasons.items() for name in names],
    )


def _counts(row: Row) -> bool:
    """A file's name may be random, and a hidden run has a temporary folder of its own."""
    is_temporary = row.source.startswith(f"file:{Path(tempfile.gettempdir()).resolve()}/")
    return row.form != "name" or (not row.size and not is_temporary)


def _is_a_result(row: Row) -> bool:
    is_text = row.form == "prose" or row.name == WORDING
    return not is_text and not (row.gap and (row.gap.texts or row.gap.is_unread))


def _added_curves(recorded: Trace, again: Trace) -> list[Row]:
    old, new = (
        {name for _, record in t.logged for name in record.values} for t in (recorded, again)
    )
    return [Row("metrics", CURVES, name, Status.DIFFERENT, "series") for name in sorted(new - old)]
