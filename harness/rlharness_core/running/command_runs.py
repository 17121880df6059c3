"""A worker's job of running one seed of a user's command, and reading what it learned."""

import os
import re
import resource
import shutil
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rlharness_core.experiments.command import Command
from rlharness_core.launching.command import fill
from rlharness_core.launching.probed_run import OUTPUT_FILE, POLL_SECONDS, Launch, ProbedRun
from rlharness_core.launching.training_record import TrainingRecord, env_steps_so_far, read_training
from rlharness_core.launching.watchdog import remove_folder, scratch_folder
from rlharness_core.logs.groups import read_run
from rlharness_core.probe.machine import describe_platform
from rlharness_core.probe.options import ProbeOptions
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import EPISODE_RETURN, Curve, RunHistory, pack_curves
from rlharness_core.records.progress import note
from rlharness_core.records.snapshot import Snapshot
from rlharness_core.running.loaded_modules import belongs_to, source_of
from rlharness_core.running.training import DIVERGED, JobProgress
from rlharness_core.running.used_files import pack_inputs
from rlharness_core.running.worker import Channel
from rlharness_core.sources.files import code_files, walk
from rlharness_core.sources.packages import installed_packages

MAX_OUTPUT_BYTES = 5_000_000
"""Of what a command prints, this much of the end is stored."""
MAX_RETURNED_BYTES = 200_000_000
"""Of the files that a run on a cluster leaves under `{out}`, this much is brought back."""
_PROGRESS_EVERY_SECONDS = 1.0


@dataclass(frozen=True)
class CommandJob:
    command: Command
    """It has one seed."""
    python: str | None
    """The interpreter that stands in for `python`."""
    recorded_ns: int
    """When the working tree was recorded. A later edit must not get into the run."""
    out: str | None = None
    """The folder for `{out}`, if it is to stay. Otherwise it is a temporary one."""
    return_out: bool = False
    """Whether to send the files under `{out}` to the driver, which is on another machine."""


@dataclass(frozen=True)
class OutFiles:
    """The event that brings the files under `{out}` back, by their names there."""

    contents: Mapping[str, bytes]


def run_command(channel: Channel, job: CommandJob) -> None:
    """Run the command to its end, and send the seed's snapshot. A crash is such a result too."""
    with scratch_folder("command-") as scratch:
        snapshot = _CommandRun(channel, job, scratch).run()
    channel.send(JobProgress(snapshot.env_steps, (snapshot,)))


class _CommandRun:
    def __init__(self, channel: Channel, job: CommandJob, scratch: Path) -> None:
        """Code that was sent to the worker is copied for each run. The user's project is not."""
        self._channel, self._job, self._scratch = channel, job, scratch
        command, code = job.command, channel.code
        (self._seed,) = command.seeds
        argv = fill(command.argv, {**command.settings, "seed": self._seed})
        out = Path(job.out or scratch / "out")
        remove_folder(out)  # An attempt that was killed may have left half a log there.
        self._origin = code.origin if code else None
        self._edited: set[str] = set()
        if code is None:
            self._launch = Launch(argv, channel.tree, out, str(Path.cwd()), (), job.python)
            self._edited = _edited_since(channel.tree, job.recorded_ns)
        else:
            tree = shutil.copytree(channel.tree, scratch / "tree", symlinks=True)
            argv = [_in_copy(word, self._origin, tree) for word in argv]
            self._launch = Launch(argv, tree, out, code.folder, code.source_roots, job.python)
        start = self._launch.tree / self._launch.folder
        named = (start / word.rpartition("=")[2] for word in argv if "\0" not in word)
        self._named = {os.path.realpath(path) for path in named if os.path.isfile(path)}  # noqa: PTH113

    def run(self) -> Snapshot:
        if problem := self._wrong_code(self._named):
            return Snapshot(self._seed, "failed", error=problem)
        started_ns, cpu_at_start = time.time_ns(), _cpu_seconds_of_children()
        options = ProbeOptions(str(self._scratch / "trace"), repository=self._origin)
        with ProbedRun(self._launch, options) as run:
            self._follow(run)
        cpu_seconds = _cpu_seconds_of_children() - cpu_at_start
        record, tree = read_training(run.folder), self._launch.tree
        used = {*record.ran, *record.read, *self._named} - set(record.written)
        covered = (self._scratch, self._launch.out)
        own_files = [path for path in sorted(map(Path, used)) if belongs_to(tree, path)]
        sources = [source_of(tree, path) for path in own_files if _is_small_file(path)]
        if self._job.return_out:
            self._channel.send(OutFiles(_files_to_return(self._launch.out)))
        return replace(
            self._outcome(run, record, self._wrong_code(used)),
            cpu_seconds=cpu_seconds,
            optimizer_steps=record.optimizer_steps,
            platform={**describe_platform(), "python": record.python_version, **record.platform},
            packages=installed_packages(record.import_path),
            sources={source.file: source for source in sources},
            written=[os.path.relpath(path, tree) for path in self._written_in_tree(record)],
            output=_end_of(run.folder / OUTPUT_FILE),
            inputs=pack_inputs(used, record.import_path, started_ns, covered),
        )

    def _follow(self, run: ProbedRun) -> None:
        due = time.monotonic() + _PROGRESS_EVERY_SECONDS
        while not run.finished(self._job.command.timeout_seconds):
            time.sleep(POLL_SECONDS)
            if time.monotonic() >= due:
                self._channel.send(JobProgress(env_steps_so_far(run.folder)))
                due = time.monotonic() + _PROGRESS_EVERY_SECONDS

    def _wrong_code(self, used: Iterable[str]) -> str | None:
        """Why these files are not the code that the run is recorded with, if they are not."""
        tree, origin = self._launch.tree, self._origin
        for path in sorted(map(Path, used)):
            if str(path) in self._edited:
                name = path.relative_to(tree)
                return f"{name} was edited while the command ran; go on with `rlharness resume`"
            if origin and belongs_to(Path(origin), path):
                own = tree / path.relative_to(origin)
                if own.is_file() and own.resolve() != path:
                    return (
                        f"{path} was used in place of the code that was to run; make the path to "
                        "it relative, or add its folder to source-roots under [tool.rlharness]"
                    )
        return None

    def _outcome(self, run: ProbedRun, record: TrainingRecord, wrong_code: str | None) -> Snapshot:
        if wrong_code:
            return Snapshot(self._seed, "failed", error=wrong_code)
        problem, output = run.problem, run.output()
        try:
            logged = read_run(self._launch.out) or RunHistory("", {})
        except UsageError as error:
            logged = RunHistory("", {})
            if not problem:
                problem = "left a log that cannot be read"
                output = str(error).replace(str(self._launch.out), "{out}")
        curves = self._curves(logged, record)
        env_steps = record.env_steps or _last_step(curves)
        snapshot = Snapshot(self._seed, logged.status, env_steps, pack_curves(curves))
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

    def _curves(self, logged: RunHistory, record: TrainingRecord) -> dict[str, Curve]:
        """Logs under `{out}` come first, then the episodes that the probe saw, then the rest."""
        curves = dict(logged.curves)
        if record.episode_returns:
            curves.setdefault(EPISODE_RETURN, record.episode_returns)
        if self._job.command.keep_outputs:
            curves = {**self._logged_elsewhere(record), **curves}
        if curves and record.optimizer_steps:
            count = Curve(np.array([_last_step(curves)]), np.array([record.optimizer_steps], float))
            curves.setdefault("optimizer_steps", count)
        return curves

    def _logged_elsewhere(self, record: TrainingRecord) -> Mapping[str, Curve]:
        """The curves in the files that this run wrote outside of `{out}`, such as under `runs/`."""
        links = self._scratch / "logs"
        written = [Path(path) for path in record.written]
        written = [p for p in written if p.is_file() and not p.is_relative_to(self._launch.out)]
        for path in written:
            inside = path.is_relative_to(self._launch.tree)
            link = links / path.relative_to(self._launch.tree if inside else path.anchor)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
        try:
            logged = read_run(links)
        except UsageError as error:
            reason = str(error).replace(f"{links}/", "").replace(str(links), "its files")
            note(f"note: seed {self._seed}'s own logs are left out: {reason}")
            return {}
        return logged.curves if logged else {}

    def _written_in_tree(self, record: TrainingRecord) -> list[Path]:
        paths = (Path(path) for path in sorted(record.written))
        own = (path for path in paths if belongs_to(self._launch.tree, path) and path.is_file())
        return [path for path in own if not path.is_relative_to(self._launch.out)]


def _in_copy(word: str, origin: str | None, tree: Path) -> str:
    """An absolute path to one of the project's files becomes the path to its copy."""
    prefix, inside, name = word.partition(f"{origin}/")
    is_path = origin and inside and (not prefix or prefix.endswith("="))
    copied = is_path and os.path.realpath(tree / name) == str(tree / name)
    return f"{prefix}{tree / name}" if copied and os.path.exists(tree / name) else word  # noqa: PTH110


def _edited_since(project: Path, recorded_ns: int) -> set[str]:
    paths = (project / name for name in code_files(project))
    now_ns = time.time_ns()
    return {str(p) for p in paths if p.is_file() and recorded_ns < p.stat().st_mtime_ns <= now_ns}


def _is_small_file(path: Path) -> bool:
    return path.is_file() and path.stat().st_size <= MAX_OUTPUT_BYTES


def _last_step(curves: Mapping[str, Curve]) -> int:
    return max((int(curve.env_steps[-1]) for curve in curves.values()), default=0)


def _end_of(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - MAX_OUTPUT_BYTES, 0))
        return file.read()


def _files_to_return(out: Path) -> dict[str, bytes]:
    """The smallest files come first. Those that do not fit are named in a file of their own."""
    sizes = {path: path.stat().st_size for path in walk(out) if path.is_file()}
    contents, left_out, total_bytes = {}, [], 0
    for path in sorted(sizes, key=sizes.__getitem__):
        total_bytes += sizes[path]
        if total_bytes <= MAX_RETURNED_BYTES:
            contents[path.relative_to(out).as_posix()] = path.read_bytes()
        else:
            left_out.append(os.fsencode(path.relative_to(out)) + b"\n")
    return {**contents, **({"too-large-to-return.txt": b"".join(left_out)} if left_out else {})}


def _blames_nan(problem: str, output: str) -> bool:
    """Sampling from a policy whose weights are NaN raises, and the message shows them."""
    last_words = "\n".join(output.splitlines()[-3:])
    return "exit code" in problem and bool(re.search(r"(?i)\bnans?\b|non-?finite", last_words))


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
