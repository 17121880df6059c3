"""Run experiments, commands and functions on local workers or a cluster, and store the runs."""

import functools
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

from rlharness_core.execution.command import fill
from rlharness_core.execution.inputs import inputs_hold
from rlharness_core.experiments.command import Command, Job, recorded_job
from rlharness_core.experiments.experiment import Experiment, check_name
from rlharness_core.experiments.validation import Resolved
from rlharness_core.records.errors import UsageError
from rlharness_core.records.manifest import CodeState, Manifest
from rlharness_core.records.progress import note
from rlharness_core.records.results import RunResult
from rlharness_core.records.secrets import Secrets, find_secrets
from rlharness_core.records.snapshot import COMPLETE, Snapshot
from rlharness_core.running.bundle import CodeBundle
from rlharness_core.running.dispatch import Dispatcher, LocalWorkers, Task, Workers
from rlharness_core.running.inspection import Inspection, inspect
from rlharness_core.running.processes import StoppedError, WorkerLostError
from rlharness_core.running.reuse import (
    EarlierRun,
    Reuse,
    choose,
    describe_reuse,
    find_earlier_runs,
    reuse_key,
)
from rlharness_core.running.shipping import (
    ImportPaths,
    bundle_of,
    import_paths,
    named_files,
    recorded_state,
    working_code_id,
    working_tree,
)
from rlharness_core.running.submission import Listeners, PendingSeeds, Submission
from rlharness_core.running.worker import Call, WorkerSpec
from rlharness_core.sources.code import Code
from rlharness_core.sources.privacy import private_texts
from rlharness_core.sources.project import project_root
from rlharness_core.tracking.recorder import Recorder
from rlharness_core.tracking.rows import StoredRun
from rlharness_core.tracking.store import Store

T = TypeVar("T")


class Runner:
    """A context manager whose methods any thread may call, and which returns futures.

    Leaving it waits for all work. Leaving it by an exception, Ctrl-C included, stops the work
    first, and the stopped runs can be resumed. The driver imports none of the user's code.
    """

    def __init__(
        self,
        store: Store | Callable[[], Store] | None,
        *,
        jobs: int | None = None,
        cluster: str | None = None,
        start: Path | None = None,
        hidden: bool = False,
    ) -> None:
        """Without a `store`, runs are not recorded.

        Args:
            store: The store, or a function that opens it when the first valid job needs it.
            start: The folder that the user stands in, if not the current one.
            hidden: Whether its runs are hidden ones. Each job then needs `code`.
        """
        self._store, self._hidden = store, hidden
        self._start, self._project = (start or Path.cwd()).resolve(), project_root(start)
        self._cluster = cluster
        self._workers = _open_workers(jobs, cluster)
        self._dispatcher = Dispatcher(self._workers)
        self._writer = ThreadPoolExecutor(1)
        self._recorder: Recorder | None = None
        self._lock = threading.RLock()
        self._inspections: dict[tuple[WorkerSpec, str], Future[Inspection]] = {}
        self._bundle = functools.cache(bundle_of)
        self._working_tree = functools.cache(recorded_state)
        self._working_code_id = functools.cache(working_code_id)
        self._first_job_ns = functools.cache(time.time_ns)

    @property
    def store(self) -> Store | None:
        with self._lock:
            if callable(self._store):
                self._store = self._store()
            return self._store

    @property
    def workers(self) -> int:
        """How many jobs run at once."""
        return self._workers.capacity().slots

    def resolve(self, job: Job, *, code: Code | None = None, python: str | None = None) -> Resolved:
        """Validate a job on a worker. Raises `UsageError`."""
        return self.inspect(job, code=code, python=python).result().resolved

    def inspect(
        self, job: Job, *, code: Code | None = None, python: str | None = None
    ) -> Future[Inspection]:
        """Start to validate a job. A later `resolve` or `submit` of it uses the answer."""
        return self._inspect(self._spec(self._import_paths(job), job, code, python), job, python)

    def submit(
        self,
        job: Job,
        *,
        group: str | None = None,
        tags: Mapping[str, str] | None = None,
        code: Code | None = None,
        state: CodeState | None = None,
        python: str | None = None,
        spread: bool = True,
        reuse: Reuse = "none",
        on_progress: Callable[[int], None] | None = None,
        on_result: Callable[[RunResult], None] | None = None,
    ) -> Future[list[RunResult]]:
        """Validate, train and store the seeds of an experiment or a command, in their order.

        A seed that crashes is a result with the status `failed`. The future raises only where no
        run was started: `UsageError`, `StoreError`, `WorkerLostError` or `StoppedError`.

        Args:
            group: The name to store the runs under, if not the job's.
            code: What to run in place of the project's working tree.
            state: The commit and diff that `code` is. Otherwise the working tree is recorded.
            python: The trainer's interpreter. By default an experiment runs in this one, and a
                command in the one on the PATH.
            spread: Whether stackable seeds are split over workers that would stand idle. That
                ends sooner, but takes more CPU time.
            reuse: With `group`, a seed that has finished in this group with these tags is kept,
                and one that was interrupted there goes on. With `store`, a seed that has finished
                anywhere else is copied. Everything that went into it has to be the same: the code,
                settings, interpreter, packages, machine, variables and the files that it read.
            on_progress: Gets each gain in environment steps, summed over seeds, on another thread.
            on_result: Gets each seed's result as soon as it is stored, on another thread.
        """
        check_name(group or job.name)
        paths = ImportPaths(code.folder, code.source_roots) if code else self._import_paths(job)
        spec, future = self._spec(paths, job, code, python), _running_future()
        listeners = Listeners(on_progress, on_result)

        def begin(inspection: Inspection) -> None:
            store = self.store
            manifest = replace(
                _manifest(job, inspection),
                group=group or job.name,
                code=state or self._working_tree(self._project),
                folder=paths.folder,
                import_folders=paths.import_folders,
                python=python or inspection.interpreter,
                tags=dict(tags or {}),
            )
            manifest = replace(manifest, reuse_key=self._reuse_key(manifest, spec, inspection))
            secrets, remote = self.secrets_of(manifest), bool(self._cluster)
            work = PendingSeeds(
                manifest, secrets, spec, (), (), inspection, listeners, remote, spread
            )
            earlier = find_earlier_runs(store, manifest, reuse) if store and reuse != "none" else []

            def train(holding: list[bool]) -> None:
                self._train(self._with_runs(work, choose(earlier, holding)), future)

            if earlier:  # Only on a worker's machine can one tell what its files are like now.
                records = [each.snapshot.inputs for each in earlier]
                call = Call(_which_hold, (records,), needs_worker=False)
                self._after(self._call(WorkerSpec(), call), train, future)
            else:
                train([])

        self._after(self._inspect(spec, job, python), begin, future)
        return future

    def _with_runs(self, work: PendingSeeds, chosen: Mapping[int, EarlierRun]) -> PendingSeeds:
        """Give each seed its run in the store, and the snapshot to start from."""
        manifest, recorder = work.stored_manifest, self._open_recorder()
        own = {seed: each for seed, each in chosen.items() if each.is_own}
        stored = {seed for seed, each in own.items() if each.snapshot.status in COMPLETE}
        run_ids = {seed: each.run.run_id for seed, each in own.items()}
        starts = {seed: each.snapshot for seed, each in chosen.items()}
        if recorder:
            recorder.take_over([own[seed].run for seed in own.keys() - stored], manifest)
            if new := [seed for seed in manifest.seeds if seed not in own]:
                registered = recorder.register(replace(manifest, seeds=new))
                run_ids |= zip(new, registered, strict=True)
            for seed in chosen.keys() - stored:
                starts[seed] = recorder.fetch_files(chosen[seed].run.run_id, starts[seed])
        describe_reuse(manifest.label, chosen)
        return replace(
            work,
            run_ids=[run_ids.get(seed, "") for seed in manifest.seeds],
            starts=[starts.get(seed, Snapshot(seed)) for seed in manifest.seeds],
            stored_seeds=stored,
        )

    def _reuse_key(self, manifest: Manifest, spec: WorkerSpec, inspection: Inspection) -> str:
        if self.store is None:
            return ""
        code = spec.code.code if isinstance(spec.code, CodeBundle) else spec.code
        code_id = (code and code.origin and (code.content_id, code.lent)) or None
        return reuse_key(
            manifest, code_id or self._working_code_id(self._project), inspection.machine_key
        )

    def secrets_of(self, manifest: Manifest) -> Secrets:
        """Those that a job was given, or that its code may come upon."""
        command = fill(manifest.command, manifest.settings)
        texts = private_texts(self._project, manifest.code.left_out)
        return find_secrets(command, manifest.settings, manifest.config, texts=texts)

    def resume(
        self,
        manifest: Manifest,
        runs: Sequence[tuple[StoredRun, Snapshot]],
        *,
        code: Code | None = None,
        on_progress: Callable[[int], None] | None = None,
        on_result: Callable[[RunResult], None] | None = None,
        outputs: Path | None = None,
        stopped_clock: float | None = None,
    ) -> tuple[Future[Inspection], Future[list[RunResult]]]:
        """As `submit`, for stored runs of one manifest, each from its snapshot.

        The inspection says what they run on this time. A hidden run's files go to `outputs`.
        """
        stored, starts = zip(*runs, strict=True)
        job = recorded_job(manifest, [start.seed for start in starts])
        paths = ImportPaths(manifest.folder, tuple(manifest.import_folders))
        spec = replace(self._spec(paths, job, code, manifest.python), stopped_clock=stopped_clock)
        future, listeners = _running_future(), Listeners(on_progress, on_result)

        def begin(inspection: Inspection) -> None:
            run_ids, snapshots = [run.run_id for run in stored], list(starts)
            secrets = self.secrets_of(manifest)
            if recorder := self._open_recorder():
                snapshots = list(map(recorder.fetch_files, run_ids, starts))
                recorder.take_over(stored, manifest.without(secrets))
            from_the_start = not any(start.checkpoint_name for start in starts)
            same_key = manifest.reuse_key == self._reuse_key(manifest, spec, inspection)
            work = PendingSeeds(
                manifest,
                secrets,
                spec,
                run_ids,
                snapshots,
                inspection,
                listeners,
                remote=bool(self._cluster),
                exact=from_the_start,
                reusable=from_the_start and same_key,
                outputs=outputs,
            )
            self._train(work, future)

        inspected = self._inspect(spec, job, manifest.python)
        self._after(inspected, begin, future)
        return inspected, future

    def submit_call(
        self,
        function: Callable[..., T],
        *arguments: Any,
        beside: Experiment | None = None,
        python: str | None = None,
    ) -> Future[T]:
        """Call a picklable function on a worker. If that worker is lost, another tries once.

        With `beside`, the worker can import what that experiment names, also on a cluster.
        """
        spec = WorkerSpec()
        if beside or not self._cluster:
            spec = self._spec(self._import_paths(beside), beside, None, python)
        return self._call(spec, Call(function, arguments))

    def call_recorded(
        self, manifest: Manifest, code: Code | None, call: Call, on_event: Callable[[Any], None]
    ) -> Future[Any]:
        """Make one call on a worker that imports what a stored run did."""
        paths = ImportPaths(manifest.folder, tuple(manifest.import_folders))
        spec = self._spec(paths, recorded_job(manifest, manifest.seeds), code, manifest.python)
        return self._call(spec, call, on_event)

    def stop(self) -> None:
        """Have the running seeds save a checkpoint and end as `interrupted`, and kill calls."""
        self._dispatcher.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *details: object) -> None:
        try:
            if exception_type is None:
                self._dispatcher.wait()
        finally:
            self._close(interrupted=exception_type is KeyboardInterrupt)

    def _close(self, *, interrupted: bool) -> None:
        try:
            self.stop()
            if interrupted and self._recorder:
                note("saving checkpoints; press Ctrl-C again to skip that")
            self._dispatcher.wait()
        finally:
            self._workers.close()
            self._dispatcher.wait()
            self._writer.shutdown()
            if self._recorder:
                self._recorder.close()

    def _import_paths(self, job: Job | None) -> ImportPaths:
        return import_paths(self._project, self._start, job)

    def _spec(
        self, paths: ImportPaths, job: Job | None, code: Code | None, python: str | None
    ) -> WorkerSpec:
        if code:
            code = replace(code, origin=code.origin or self._project)
        else:
            code = working_tree(self._project, paths, self._first_job_ns())
        sent: Code | CodeBundle = code
        words = fill(job.argv, job.settings) if isinstance(job, Command) else ()
        if self._cluster:
            named = named_files([words, job.settings if job else {}], self._project, paths)
            sent = self._bundle(code, named)
        # Our own interpreter starts a command and reads its logs, with nothing of the project's.
        return WorkerSpec(None if words else python, sent, not words, self._hidden)

    def _inspect(self, spec: WorkerSpec, job: Job, python: str | None) -> Future[Inspection]:
        what = job.argv if isinstance(job, Command) else job.trainer
        key = (spec, repr((what, job.settings, job.seeds[:2], python)))
        if isinstance(job, Experiment):  # Another version of Python may not unpickle a path.
            job = replace(job, folder=None)
        with self._lock:
            if key not in self._inspections:
                call = Call(inspect, (job, python), streams=True)
                self._inspections[key] = self._call(spec, call)
            return self._inspections[key]

    def _call(
        self, spec: WorkerSpec, call: Call, on_event: Callable[[Any], None] | None = None
    ) -> Future[Any]:
        """A call whose events are listened to gets no second try, which would repeat them."""
        future = _running_future()

        def on_done(result: Any, error: Exception | None, last_try: bool = False) -> None:
            if isinstance(error, WorkerLostError) and not last_try:
                again = functools.partial(on_done, last_try=True)
                self._dispatcher.add(Task(spec, call, again), first=True)
            elif error:
                future.set_exception(error)
            else:
                future.set_result(result)

        if on_event:
            self._dispatcher.add(
                Task(spec, call, functools.partial(on_done, last_try=True), on_event)
            )
        else:
            self._dispatcher.add(Task(spec, call, on_done))
        return future

    def _after(self, answer: Future[T], step: Callable[[T], None], future: Future[Any]) -> None:
        """Take a job's next step on the writer's thread, once a worker has given this answer."""

        def go_on() -> None:
            try:
                if self._dispatcher.stopping:
                    raise StoppedError("stopped")
                step(answer.result())
            except Exception as error:
                future.set_exception(error)
            finally:
                self._dispatcher.expect(-1)

        self._dispatcher.expect(+1)
        answer.add_done_callback(lambda _: self._writer.submit(go_on))

    def _open_recorder(self) -> Recorder | None:
        if self.store and not self._recorder:
            self._recorder = Recorder(self.store)
        return self._recorder

    def _train(self, work: PendingSeeds, future: Future[list[RunResult]]) -> None:
        submission = Submission(work, future, self._dispatcher, self._writer, self._recorder)
        submission.start(self._workers.capacity())


def _manifest(job: Job, inspection: Inspection) -> Manifest:
    """The part of a manifest that says what is trained, and on what."""
    resolved = inspection.resolved
    return Manifest(
        group=job.name,
        config=resolved.settings,
        packages=inspection.packages,
        platform=inspection.platform,
        trainer="command" if isinstance(job, Command) else job.trainer,
        command=job.argv if isinstance(job, Command) else (),
        seeds=job.seeds,
        settings=resolved.pinned,
        options=job.options(),
        plan=resolved.plan,
        stackable=resolved.stackable,
        reproducible=resolved.reproducible,
        sources=inspection.sources,
        submission=uuid.uuid4().hex,
    )


def _which_hold(records: Sequence[bytes]) -> list[bool]:
    answers = {packed: inputs_hold(packed) for packed in set(records)}
    return [answers[packed] for packed in records]


def _running_future() -> Future[Any]:
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def _open_workers(jobs: int | None, cluster: str | None) -> Workers:
    if jobs is not None and jobs < 1:
        raise UsageError(f"--jobs must be at least 1, not {jobs}")
    if cluster is None:
        return LocalWorkers(jobs)
    from rlharness_core.running.cluster import ClusterWorkers

    return ClusterWorkers(cluster, jobs)
