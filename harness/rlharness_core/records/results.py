"""What a runner gives back for each seed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from rlharness_core.records.histories import RunHistory, RunStatus, unpack_curves
from rlharness_core.records.manifest import Manifest
from rlharness_core.records.snapshot import Snapshot


@dataclass(frozen=True)
class RunResult:
    """How one seed's run ended."""

    run_id: str
    """Its id in MLflow."""
    seed: int
    status: RunStatus
    """`finished`, `diverged` (a parameter is not finite), `failed` or `interrupted`."""
    env_steps: int
    eval_return: float | None
    """The final policy's mean return over greedy episodes."""
    fingerprint: str | None
    """A digest of the final parameters."""
    error: str | None
    cpu_seconds: float
    """Its share of its worker's time."""
    history: RunHistory = field(repr=False)
    optimizer_steps: int | None = None
    """Calls of `Optimizer.step`, for a PyTorch trainer that does not stack seeds."""
    checkpoint: str | None = None
    """The path or URI of its last checkpoint, once that is in the store."""
    resumed_inexactly: bool = False
    """Whether it went on from a checkpoint that could not restore everything."""
    traceback: str = field(default="", repr=False)
    sources: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The file that each of the trainer's and the project's modules came from."""
    source_digests: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)
    """The same files, each with a digest of its content."""
    used_files: Mapping[str, str] = field(default_factory=dict, repr=False)
    """A digest of each of the project's files that it ran or read, by the file's name."""
    out: str | None = None
    """The folder that stood for a command's `{out}`, if it left files there."""
    reused: bool = False
    """Whether it had finished before, and was not trained again."""
    policy: str | None = None
    """The path or URI of the folder that the trainer's `export_policy` wrote, once it is stored."""


def run_result(
    run_id: str,
    manifest: Manifest,
    snapshot: Snapshot,
    locate: Callable[[str, str], str] | None = None,
) -> RunResult:
    """`locate` gives the place of a run's file by its id and name, if the run is in the store."""

    def place(name: str | None) -> str | None:
        return locate(run_id, name) if locate and name else None

    manifest = manifest.completed_by(snapshot)
    history = RunHistory(
        label=f"{manifest.group} seed {snapshot.seed}",
        curves=unpack_curves(snapshot.history),
        status=snapshot.status,
        env=manifest.env or snapshot.env,
        seed=snapshot.seed,
        run_id=run_id or None,
        config=manifest.config_of(snapshot),
        provenance=manifest.provenance(snapshot.platform),
        samples=snapshot.samples,
        return_source=snapshot.return_source,
    )
    return RunResult(
        run_id=run_id,
        seed=snapshot.seed,
        status=snapshot.status,
        env_steps=snapshot.env_steps,
        eval_return=snapshot.eval_return,
        fingerprint=snapshot.fingerprint,
        error=snapshot.error,
        cpu_seconds=snapshot.cpu_seconds,
        history=history,
        optimizer_steps=snapshot.optimizer_steps or None,
        checkpoint=place(snapshot.checkpoint_name),
        policy=place(snapshot.policy_name),
        resumed_inexactly=snapshot.resumed_inexactly,
        traceback=snapshot.traceback,
        sources={module: source[0] for module, source in manifest.sources.items()},
        source_digests=manifest.sources,
        used_files={source[0]: source[1] for source in snapshot.sources.values()},
    )
