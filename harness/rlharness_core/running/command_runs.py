"""A worker's job of running one seed of a user's command, and reading what it learned."""

import hashlib
import itertools
import json
import re
import resource
import shutil
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rlharness_core.execution.command import fill
from rlharness_core.execution.run import Run, Spec, wait_for
from rlharness_core.execution.training_record import (
    TrainingReader,
    TrainingRecord,
    env_steps_so_far,
    read_training,
)
from rlharness_core.experiments.command import Command
from rlharness_core.logs.groups import read_run
from rlharness_core.probe.wire.machine import describe_platform
from rlharness_core.records.errors import UsageError
from rlharness_core.records.file_set import FileSet
from rlharness_core.records.histories import (
    EPISODE_RETURN,
    Curve,
    RunHistory,
    RunStatus,
    pack_curves,
)
from rlharness_core.records.progress import note
from rlharness_core.records.selection import is_equal
from rlharness_core.records.snapshot import Snapshot
from rlharness_core.running.command_curves import logger_curves, times_of, with_episode_curves
from rlharness_core.running.source_digests import used_sources
from rlharness_core.running.training import DIVERGED, JobProgress
from rlharness_core.running.worker import Channel
from rlharness_core.sources.files import belongs_to
from rlharness_core.sources.packages import installed_packages

MAX_OUTPUT_BYTES = 5_000_000
"""Of what a command prints, this much of the end is stored."""
WORKING_FOLDER = "working-folder"
"""Where under `{out}` the files go that a run on a cluster wrote into its copy of the project."""
_OWN_FOLDERS = "own-folders.json"
_FIRST_SECONDS, _LATER_SECONDS, _SHARE_OF_AGE = 2.0, 10.0, 1 / 30
"""A run reports less often as it gets older, since each report adds rows to MLflow."""
_MAX_REPORTING_SHARE = 0.01
"""A history so long that packing it would take more of the time than this is sent less often."""
_MAX_SETTINGS = 1000


@dataclass(frozen=True)
class CommandJob:
    command: Command
    """It has one seed."""
    python: str | None
    """The interpreter that stands in for `python`."""
    out: str | None = None
    """The folder for `{out}`, if it is to stay. Otherwise it is a temporary one."""
    sends_files: bool = False
    """Whether to send what it wrote in its temporary folders to the driver, as a `FileSet`."""
    is_live: bool = False
    """Whether to send snapshots while it runs."""


def run_command(channel: Channel, job: CommandJob) -> None:
    """Run the command to its end, and send the seed's snapshot. A crash is such a result too."""
    command, worker = job.command, channel.spec
    (seed,), code = command.seeds, channel.code
    argv = fill(command.argv, {**command.settings, "seed": seed})
    out = Path(job.out) if job.out else None
    code = code if code.origin else replace(code, source_roots=())
    spec = Spec(code, job.python, worker.hidden, out, argv, {}, command.timeout_seconds)
    with Run(spec) as run:
        cpu_at_start, reporter = _cpu_seconds_of_children(), _Reporter(channel, run, job)
        run.start([_in_copy(word, run) for word in argv], replace(worker.probe, tracks=True))
        wait_for([run], meanwhile=lambda _: reporter.look())
        snapshot = _Ended(run, command).snapshot(_cpu_seconds_of_children() - cpu_at_start)
        if job.sends_files:
            channel.send(_moved_out(run))
    channel.send(JobProgress(snapshot.env_steps, (snapshot,)))


class _Reporter:
    """Tells the driver how far a command has come, every few seconds."""

    def __init__(self, channel: Channel, run: Run, job: CommandJob) -> None:
        self._channel, self._run, self._job = channel, run, job
        self._reader, self._sent = TrainingReader(run.folder), Snapshot(job.command.seeds[0])
        self._started = time.monotonic()
        self._due, self._files_run = self._started + _FIRST_SECONDS, 0

    def look(self) -> None:
        run, now = self._run, time.monotonic()
        if self._files_run < len(run.inputs.ran):
            self._files_run = len(run.inputs.ran)
            used_sources(run.folders.tree, run.inputs)  # Before the user can edit them.
        if now < self._due:
            return
        record = self._reader.read()
        began = time.thread_time()
        snapshot = _Seen(run, self._job.command, record).so_far()
        is_news = self._job.is_live and snapshot != self._sent
        env_steps = snapshot.env_steps if record.optimizer_steps else env_steps_so_far(run.folder)
        self._channel.send(JobProgress(env_steps, (snapshot,) if is_news else ()))
        self._sent = snapshot
        by_age = min(max((now - self._started) * _SHARE_OF_AGE, _FIRST_SECONDS), _LATER_SECONDS)
        self._due = now + max(by_age, (time.thread_time() - began) / _MAX_REPORTING_SHARE)


class _Seen:
    """What the probe has seen of a command."""

    def __init__(self, run: Run, command: Command, record: TrainingRecord) -> None:
        self._run, self._command, self._record, (self._seed,) = run, command, record, command.seeds
        inputs, out = run.inputs, f"{run.folders.out}/"
        self._went_on = any(inputs.has_read(path) for path in inputs.read if path.startswith(out))
        """Whether it read what an earlier attempt had left, and so did not start from nothing."""
        self._has_episodes = not self._went_on and record.episode_returns is not None

    def so_far(self) -> Snapshot:
        record, curves = self._record, self._with_probes_curves({})
        if not self._has_episodes and not self._went_on and env_steps_so_far(self._run.folder):
            curves.pop(EPISODE_RETURN, None)  # MLflow could not take a log's stand-in back.
        snapshot = self._snapshot("running", curves)
        # Nor can it change a setting, so those wait until they are final.
        has_begun = record.optimizer_steps or record.logged
        return snapshot if has_begun else replace(snapshot, settings={})

    def _snapshot(self, status: RunStatus, curves: Mapping[str, Curve]) -> Snapshot:
        record, times = self._record, times_of(self._record, episodes=self._has_episodes)
        return Snapshot(
            self._seed,
            status,
            (0 if self._went_on else record.env_steps) or _last_step(curves),
            pack_curves(curves),
            return_source="environment" if self._has_episodes else "log",
            times=pack_curves({name: times[name] for name in curves if name in times}),
            settings=self._settings(),
            # The sides of a check are on one task, whatever each calls it.
            env=None if self._run.spec.hidden else "+".join(record.envs) or None,
        )

    def _with_probes_curves(self, from_files: Mapping[str, Curve]) -> dict[str, Curve]:
        """The episodes come first, then the files, then the calls to loggers."""
        reads_calls = self._command.reads_calls
        curves = {**(logger_curves(self._record) if reads_calls else {}), **from_files}
        if self._has_episodes:
            return with_episode_curves(curves, self._record, successes=reads_calls)
        return curves

    def _settings(self) -> dict[str, Any]:
        """A name that the run has already is left out, or gets a prefix if its value differs."""
        command, out = self._command, str(self._run.folders.out)
        given = {**command.config(), **command.options(), "trainer": "command", "seed": self._seed}
        settings = {}
        for name, value in itertools.islice(self._record.settings.items(), _MAX_SETTINGS):
            value = value.replace(out, "{out}") if isinstance(value, str) else value
            if name not in given:
                settings[name] = value
            elif not is_equal(given[name], value):
                settings[f"script.{name}"] = value
        return settings


class _Ended(_Seen):
    """What a command that has ended comes to."""

    def __init__(self, run: Run, command: Command) -> None:
        super().__init__(run, command, read_training(run.folder))
        self._files = run.folders.outputs(run.inputs.written, earlier_too=self._went_on)

    def snapshot(self, cpu_seconds: float) -> Snapshot:
        run, record, tree = self._run, self._record, self._run.folders.tree
        written = (path for path in run.inputs.written if belongs_to(tree, path))
        return replace(
            self._outcome(),
            resumed_inexactly=self._went_on,
            cpu_seconds=cpu_seconds,
            optimizer_steps=record.optimizer_steps,
            platform={**describe_platform(), "python": record.python_version, **record.platform},
            packages=installed_packages(record.import_path),
            sources=used_sources(tree, run.inputs),
            written=sorted(p.removeprefix(f"{tree}/") for p in written if Path(p).exists()),
            saved={name: file_digest(path) for name, path in self._files.items()},
            output=run.output(MAX_OUTPUT_BYTES).encode(),
            inputs=run.packed_inputs(),
        )

    def _outcome(self) -> Snapshot:
        run, record = self._run, self._record
        if run.problem and run.problem.is_fault:
            return Snapshot(self._seed, "failed", error=run.problem.sentence("the command"))
        problem, output = run.problem and run.problem.what, run.output()
        try:
            logged = self._logs(under_out=True)
        except UsageError as error:
            logged = RunHistory("", {})
            if not problem:
                problem, output = "left a log that cannot be read", str(error)
        snapshot = self._snapshot(logged.status, self._curves(logged))
        if not problem:
            if record.diverged:
                snapshot = replace(snapshot, status="diverged", error=DIVERGED)
            return replace(snapshot, fingerprint=record.fingerprint)
        error_line = ": ".join([f"the command {problem}", *output.splitlines()[-1:]])
        if record.optimizer_steps and _blames_nan(problem, output):
            return replace(snapshot, status="diverged", error=error_line)
        return replace(
            snapshot, status="failed", error=error_line, traceback=f"{output}\n".lstrip()
        )

    def _curves(self, logged: RunHistory) -> dict[str, Curve]:
        """Of its files, those under `{out}` come first.

        If it went on from an earlier attempt, only its own logs know how far it had come.
        """
        curves, record = dict(logged.curves), self._record
        if self._command.reads_all_logs:
            try:
                curves = {**self._logs(under_out=False).curves, **curves}
            except UsageError as error:
                note(f"note: seed {self._seed}'s own logs are left out: {error}")
        curves = self._with_probes_curves(curves)
        if curves and record.optimizer_steps and not self._went_on:
            count = Curve(np.array([_last_step(curves)]), np.array([record.optimizer_steps], float))
            curves.setdefault("optimizer_steps", count)
        return curves

    def _logs(self, *, under_out: bool) -> RunHistory:
        """The curves in the files that it wrote under `{out}`, or else anywhere but there."""
        links = self._run.folder / ("{out}" if under_out else "its files")
        for name, path in self._files.items():
            place, _, rest = name.partition("/")
            if (place == "out") == under_out:
                (link := links / (rest or place)).parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)
        try:
            return read_run(links) or RunHistory("", {})
        except UsageError as error:
            raise UsageError(str(error).replace(f"{self._run.folder}/", "")) from None


def file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:  # Another seed has just removed it.
        return "absent"


def _in_copy(word: str, run: Run) -> str:
    """An absolute path to one of the project's files becomes the path to its copy."""
    prefix, inside, name = word.partition(f"{run.spec.code.origin}/")
    own = run.folders.tree / name
    is_path = run.spec.code.origin and inside and (not prefix or prefix.endswith("="))
    return f"{prefix}{own}" if is_path and own.exists() and own.resolve() == own else word


def _moved_out(run: Run) -> FileSet:
    files = FileSet.create(Path(tempfile.gettempdir()))
    run.keep_outputs(files.folder, move=True)
    if run.spec.hidden:
        (files.folder / _OWN_FOLDERS).write_text(
            json.dumps([f"{run.folders.out}", f"{run.folders.tree}"])
        )
    return files


def own_folders_in(outputs: Path) -> list[str]:
    """Where a hidden run's `{out}` and code lay. This takes the note of it from its outputs."""
    if not (file := outputs / _OWN_FOLDERS).exists():
        return []
    folders: list[str] = json.loads(file.read_text())
    file.unlink()
    return folders


def take_in(files: FileSet, folder: Path, *, hidden: bool) -> None:
    """Put the files that a job sent into a folder. Of a visible run, that is its `{out}`."""
    for name, path in files.paths().items():
        place, _, rest = name.partition("/")
        target = folder / (
            name if hidden else rest if place == "out" else f"{WORKING_FOLDER}/{rest}"
        )
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)
    files.remove()


def _last_step(curves: Mapping[str, Curve]) -> int:
    return max((int(curve.env_steps[-1]) for curve in curves.values()), default=0)


def _blames_nan(problem: str, output: str) -> bool:
    """Sampling from a policy whose weights are NaN raises, and the message shows them."""
    last_words = "\n".join(output.splitlines()[-3:])
    return "exit code" in problem and bool(re.search(r"(?i)\bnans?\b|non-?finite", last_words))


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
