"""What a run logged, wherever it came from: our store, another tool's files or a check."""

import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rlharness_core.records.errors import UsageError
from rlharness_core.records.format_version import check_stamp, stamp
from rlharness_core.records.text_samples import TextSamples

HISTORY_VERSION = 1

RunStatus = Literal["finished", "diverged", "failed", "interrupted", "running", "queued"]
UNDER_WAY: tuple[RunStatus, ...] = ("queued", "running")
ReturnSource = Literal["environment", "log", "trainer"]
"""Who gave the learning curve: the episodes as the probe saw them, a log, or `update()`."""

EPISODE_RETURN = "episode_return"
"""The learning curve: mean undiscounted return of the training episodes that just ended."""
EPISODE_SUCCESS = "episode_success"
"""The `is_success` in the last `info` of a training episode."""
EVAL_RETURN = "eval_return"
"""Mean return of the greedy policy on separate environments."""
ENV_STEPS_PER_SECOND = "env_steps_per_second"
"""One seed's speed, by the wall clock."""


@dataclass(frozen=True)
class Curve:
    """One metric of one run. `env_steps` rises strictly; `values` may hold NaN or infinity."""

    env_steps: NDArray[np.int64]
    values: NDArray[np.float64]

    @property
    def ends_in_nan(self) -> bool:
        """Whether the curve turns NaN for good.

        Many scripts log NaN when no episode has ended. So NaN at the end counts only if it lasts
        longer than any gap that the curve came back from.
        """
        known = np.flatnonzero(~np.isnan(self.values))
        if not known.size:
            return bool(self.values.size)
        return bool(self.values.size - known[-1] > np.diff(known).max(initial=1))


@dataclass(frozen=True)
class Provenance:
    """The code and machine behind a run. Empty where that is not known."""

    commit: str | None = None
    diff: str = ""
    packages: Mapping[str, str] = field(default_factory=dict)
    platform: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RunHistory:
    """One seed's curves, by metric name, with what is known of how they were made."""

    label: str
    curves: Mapping[str, Curve]
    status: RunStatus = "finished"
    env: str | None = None
    """The task."""
    seed: int | None = None
    run_id: str | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    provenance: Provenance = field(default_factory=Provenance)
    samples: Sequence[TextSamples] = ()
    variant: str | None = None
    """The agent or setting, where a file or folder of logs holds several."""
    source: str | None = None
    """The file or folder that the run was read from."""
    return_source: ReturnSource | None = None
    """Recorded for the runs that rlharness made."""


@dataclass(frozen=True)
class RunGroup:
    """The runs under one name or path: seeds, on one task or on several."""

    name: str
    runs: tuple[RunHistory, ...]


def pack_curves(curves: Mapping[str, Curve]) -> bytes:
    """Curves as a NumPy `.npz` file.

    `env_steps` and `values` hold the curves end to end. `header` is JSON, whose `points` gives
    each metric's name and number of points, in that order.
    """
    points = {name: len(curve.values) for name, curve in curves.items()}
    buffer = io.BytesIO()
    np.savez(
        buffer,
        header=np.array(json.dumps({**stamp("history", HISTORY_VERSION), "points": points})),
        env_steps=np.concatenate([np.empty(0, np.int64), *(c.env_steps for c in curves.values())]),
        values=np.concatenate([np.empty(0, np.float64), *(c.values for c in curves.values())]),
    )
    return buffer.getvalue()


def unpack_curves(data: bytes) -> dict[str, Curve]:
    """The inverse of `pack_curves`. No bytes are no curves."""
    if not data:
        return {}
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].item())
            check_stamp(header, "history", HISTORY_VERSION)
            ends = np.cumsum(list(header["points"].values()), dtype=np.int64)
            pieces = (np.split(arrays[column], ends) for column in ("env_steps", "values"))
            return dict(zip(header["points"], map(Curve, *pieces), strict=False))
    except UsageError:
        raise
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise UsageError(f"a stored history is damaged ({error}); run the seed again") from None
