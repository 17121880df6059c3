"""All that there is of one seed's run at one moment: what workers send and the store keeps."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rlharness_core.records.file_set import FileSet
from rlharness_core.records.format_version import check_stamp, stamp
from rlharness_core.records.histories import ReturnSource, RunStatus
from rlharness_core.records.text_samples import (
    SAMPLES_FILE,
    TextSamples,
    pack_samples,
    unpack_samples,
)

OUTCOME_VERSION = 4
OUTCOME_FILE, HISTORY_FILE, TIMES_FILE = "outcome.json", "history.npz", "times.npz"
TORCH_FILE, JSON_FILE = "checkpoint.pt", "checkpoint.json"
OUTPUT_FILE, INPUTS_FILE = "output.txt", "inputs.json.gz"
POLICY_FOLDER, BEST_FOLDER, OUT_FOLDER = "policy", "best", "out"
COMPLETE: tuple[RunStatus, ...] = ("finished", "diverged")
"""The statuses of a run that has come to its own end."""


def checkpoint_file_name(checkpoint: bytes) -> str:
    """The name that fits the encoding."""
    return JSON_FILE if checkpoint.startswith(b"{") else TORCH_FILE


@dataclass(frozen=True)
class Snapshot:
    seed: int
    status: RunStatus = "running"
    env_steps: int = 0
    history: bytes = field(default=b"", repr=False)
    """Every point so far, from `pack_curves`."""
    checkpoint: bytes = field(default=b"", repr=False)
    """Empty where there is none, and where it is among the `large_files`."""
    large_files: Sequence[str] = ()
    """The names of the artifacts that never enter memory: a large checkpoint, and all folders."""
    file_set: FileSet | None = None
    """Where the `large_files` are on this machine, unless they are only in the store."""
    checkpoint_env_steps: int = 0
    """Behind `env_steps` only after a failure."""
    resumed_inexactly: bool = False
    eval_return: float | None = None
    fingerprint: str | None = None
    error: str | None = None
    traceback: str = ""
    cpu_seconds: float = 0.0
    optimizer_steps: int = 0
    """Calls of `Optimizer.step`. Not counted for a trainer that stacks seeds, which share them."""
    platform: Mapping[str, str] = field(default_factory=dict)
    """The machine that trained it, which on a cluster may not be the one that validated it."""
    inputs: bytes = field(default=b"", repr=False)
    """The files that it used, from `Inputs.pack`. Without them a run is never reused."""
    samples: Sequence[TextSamples] = field(default=(), repr=False)
    sources: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)
    """As in a manifest, for each of the project's files that it used."""
    return_source: ReturnSource = "trainer"
    """Before version 3 it was not recorded, and only a curve's other name tells of a log."""
    # What follows is of a command only.
    packages: Mapping[str, str] = field(default_factory=dict, repr=False)
    written: Sequence[str] = field(default=(), repr=False)
    """The files and folders that it wrote into the project."""
    saved: Mapping[str, str] | None = field(default=None, repr=False)
    """A digest of each file that it wrote anywhere. Before version 3, none were taken."""
    output: bytes = field(default=b"", repr=False)
    """The end of what it printed."""
    times: bytes = field(default=b"", repr=False)
    """When the probe saw each point, in seconds since 1970, packed as the history is."""
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """What it parsed, or gave to a tracker as its config."""
    env: str | None = None
    """The id of the environment that it was seen to train in."""

    @property
    def checkpoint_name(self) -> str | None:
        """The checkpoint's name among the run's artifacts, if there is a checkpoint."""
        if self.checkpoint:
            return checkpoint_file_name(self.checkpoint)
        return next((name for name in (TORCH_FILE, JSON_FILE) if name in self.large_files), None)

    @property
    def policy_name(self) -> str | None:
        """The same for the folder of the exported policy."""
        exported = any(name.startswith(f"{POLICY_FOLDER}/") for name in self.large_files)
        return POLICY_FOLDER if exported else None

    def files(self) -> dict[str, bytes]:
        """This snapshot as a run's artifacts, apart from the `large_files`."""
        outcome = {**stamp("outcome", OUTCOME_VERSION), **dataclasses.asdict(self)}
        del outcome["file_set"], outcome["samples"]
        files = {
            SAMPLES_FILE: pack_samples(self.samples),
            HISTORY_FILE: outcome.pop("history"),
            TIMES_FILE: outcome.pop("times"),
            checkpoint_file_name(self.checkpoint): outcome.pop("checkpoint"),
            OUTPUT_FILE: outcome.pop("output"),
            INPUTS_FILE: outcome.pop("inputs"),
            OUTCOME_FILE: json.dumps(outcome, indent=2).encode(),
        }
        return {name: data for name, data in files.items() if data}


def read_snapshot(
    read: Callable[[str], bytes | None], *, with_checkpoint: bool = True
) -> Snapshot | None:
    """The inverse of `Snapshot.files`, given a function that reads a file or gives None.

    Without the checkpoint, the output, the times and the record of inputs are not read either.
    """
    data = read(OUTCOME_FILE)
    if data is None:
        return None
    outcome = json.loads(data)
    check_stamp(outcome, "outcome", OUTCOME_VERSION)
    del outcome["format"], outcome["version"]
    outcome["large_files"] = tuple(outcome.get("large_files", ()))
    is_small = not {TORCH_FILE, JSON_FILE}.intersection(outcome["large_files"])
    checkpoint = (
        (read(TORCH_FILE) or read(JSON_FILE) or b"") if with_checkpoint and is_small else b""
    )
    inputs = (read(INPUTS_FILE) or b"") if with_checkpoint else b""
    output = (read(OUTPUT_FILE) or b"") if with_checkpoint else b""
    times = (read(TIMES_FILE) or b"") if with_checkpoint else b""
    history = read(HISTORY_FILE) or b""
    return Snapshot(
        **outcome,
        history=history,
        checkpoint=checkpoint,
        inputs=inputs,
        output=output,
        times=times,
        samples=unpack_samples(read(SAMPLES_FILE)),
    )
