"""Train experiments and call functions on local workers or a cluster, and store the runs."""

import functools
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

from rlharness_core.experiments.experiment import Experiment, check_name, recorded_experiment
from rlharness_core.experiments.validation import Resolved
from rlharness_core.records.errors import UsageError
from rlharness_core.records.manifest import CodeState, Manifest
from rlharness_core.records.progress import note
from rlharness_core.records.results import RunResult as RunResult
from rlharness_core.records.snapshot import Snapshot
from rlharness_core.running.dispatch import Dispatcher, LocalWorkers, Task, Workers
from rlharness_core.running.inspection import Inspection, inspect
from rlharness_core.running.processes import StoppedError, WorkerLostError
from rlharness_core.running.shipping import (
    Place,
    named_files,
    place_of,
    project_bundle,
    recorded_state,
    spec_in_place,
)
from rlharness_core.running.submission import Services, Submission, Work
from rlharness_core.running.worker import Call, WorkerSpec
from rlharness_core.sources.bundle import CodeBundle
from rlharness_core.sources.project import project_root
from rlharness_core.tracking.recorder import Recorder
from rlharness_core.tracking.store import Store, StoredRun

T = TypeVar("T")


class Runner:
    """A context manager whose methods any thread may call, and which returns futures.

    Leaving it waits for all work. Leaving it by an exception, Ctrl-C included, stops the work
    first, and the stopped runs can be resumed. The driver imports none of the user's code.
    """

    def __init__(
        self,
        store: Store | None,
        *,
        jobs: int | None = None,
        cluster: str | None = None,
        start: Path | None = None,
    ) -> None:
        """Without a `store`, which may also be set later, runs are not recorded.

        `start` is the folder that the user stands in, if not the current one.
        """
        self.store = store
        self._start, self._project = (start or Path.cwd()).resolve(), project_root(start)
        self._cluster = cluster
        self._workers = _open_workers(jobs, cluster)
        self._dispatcher = Dispatcher(self._workers)
        self._writer = ThreadPoolExecutor(1)
        self._recorder: Recorder | None = None
        self._lock = threading.RLock()
        self._inspections: dict[tuple[WorkerSpec, str], Future[Inspection]] = {}
        self._bundle = functools.cache(project_bundle)
        self._working_tree = functools.cache(recorded_state)

    @property
    def workers(self) -> int:
        """How many jobs run at once."""
        return self._workers.capacity().slots

    def resolve(
        self, experiment: Experiment, *, code: CodeBundle | None = None, python: str | None = None
    ) -> Resolved:
        """Validate an experiment on a worker. Raises `UsageError`."""
        return self.inspect(experiment, code=code, python=python).result().resolved

    def inspect(
        self, experiment: Experiment, *, code: CodeBundle | None = None, python: str | None = None
    ) -> Future[Inspection]:
        """Start to validate an experiment. A later `resolve` or `submit` of it uses the answer."""
        spec = self._spec(self._place(experiment), experiment.settings, code, python)
        return self._inspect(spec, experiment)

    def submit(
        self,
        experiment: Experiment,
        *,
        group: str | None = None,
        tags: Mapping[str, str] | None = None,
        code: CodeBundle | None = None,
        commit: str | None = None,
        python: str | None = None,
        spread: bool = True,
        on_progress: Callable[[int], None] | None = None,
    ) -> Future[list[RunResult]]:
        """Validate, train and store the experiment's seeds. The results are in the seeds' order.

        A seed that crashes is a result with the status `failed`. The future raises only where no
        run was started: `UsageError`, `StoreError`, `WorkerLostError` or `StoppedError`.

        Args:
            group: The name to store the runs under, if not the experiment's.
            code: What to run in place of the project's working tree.
            commit: The commit that `code` is an export of. Otherwise the working tree is recorded.
            python: The interpreter, if not this one.
            spread: Whether stackable seeds are split over workers that would stand idle. That
                ends sooner, but takes more CPU time.
            on_progress: Gets each gain in environment steps, summed over seeds, on another thread.
        """
        check_name(group or experiment.name)
        place = Place(code.folder, code.source_roots) if code else self._place(experiment)
        spec, future = self._spec(place, experiment.settings, code, python), _running_future()

        def begin(inspection: Inspection) -> None:
            resolved = inspection.resolved
            manifest = Manifest(
                group=group or experiment.name,
                config=resolved.settings,
                code=CodeState(commit) if commit else self._working_tree(self._project),
                packages=inspection.packages,
                platform=inspection.platform,
                trainer=experiment.trainer,
                seeds=experiment.seeds,
                settings=resolved.pinned,
                options=experiment.options(),
                plan=resolved.plan,
                stackable=resolved.stackable,
                reproducible=resolved.reproducible,
                sources=inspection.sources,
                folder=place.folder,
                import_folders=place.import_folders,
                python=python,
                tags=dict(tags or {}),
                submission=uuid.uuid4().hex,
            )
            recorder = self._open_recorder()
            run_ids = recorder.register(manifest) if recorder else [""] * len(experiment.seeds)
            starts = [Snapshot(seed) for seed in experiment.seeds]
            self._train(
                Work(manifest, spec, run_ids, starts, inspection, spread, on_progress), future
            )

        self._after(self._inspect(spec, experiment), begin, future)
        return future

    def resume(
        self,
        manifest: Manifest,
        runs: Sequence[tuple[StoredRun, Snapshot]],
        *,
        code: CodeBundle | None = None,
        on_progress: Callable[[int], None] | None = None,
    ) -> tuple[Future[Inspection], Future[list[RunResult]]]:
        """As `submit`, for stored runs of one manifest, each from its snapshot.

        The inspection says what they run on this time.
        """
        place = Place(manifest.folder, tuple(manifest.import_folders))
        spec, future = (
            self._spec(place, manifest.settings, code, manifest.python),
            _running_future(),
        )
        stored, starts = zip(*runs, strict=True)

        def begin(inspection: Inspection) -> None:
            if recorder := self._open_recorder():
                recorder.take_over(stored, manifest)
            run_ids = [run.run_id for run in stored]
            self._train(
                Work(manifest, spec, run_ids, starts, inspection, True, on_progress), future
            )

        inspected = self._inspect(
            spec, recorded_experiment(manifest, [start.seed for start in starts])
        )
        self._after(inspected, begin, future)
        return inspected, future

    def submit_call(
        self, function: Callable[..., T], *arguments: Any, beside: Experiment | None = None
    ) -> Future[T]:
        """Call a picklable function on a worker. If that worker is lost, another tries once.

        With `beside`, the worker can import what that experiment names, also on a cluster.
        """
        spec = WorkerSpec()
        if beside or not self._cluster:
            spec = self._spec(self._place(beside), beside.settings if beside else {}, None, None)
        return self._call(spec, Call(function, arguments))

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

    def _place(self, experiment: Experiment | None) -> Place:
        return place_of(self._project, self._start, experiment)

    def _spec(
        self, place: Place, settings: Mapping[str, Any], code: CodeBundle | None, python: str | None
    ) -> WorkerSpec:
        if code:
            code = replace(code, origin=code.origin or str(self._project))
        elif self._cluster:
            code = self._bundle(self._project, place, named_files(settings, self._project, place))
        return WorkerSpec(python, code) if code else spec_in_place(self._project, place, python)

    def _inspect(self, spec: WorkerSpec, experiment: Experiment) -> Future[Inspection]:
        key = (spec, repr((experiment.trainer, experiment.settings, experiment.seeds[:2])))
        with self._lock:
            if key not in self._inspections:
                self._inspections[key] = self._call(
                    spec, Call(inspect, (experiment,), streams=True)
                )
            return self._inspections[key]

    def _call(self, spec: WorkerSpec, call: Call) -> Future[Any]:
        future = _running_future()

        def on_done(result: Any, error: Exception | None, last_try: bool = False) -> None:
            if isinstance(error, WorkerLostError) and not last_try:
                again = functools.partial(on_done, last_try=True)
                self._dispatcher.add(Task(spec, call, again), first=True)
            elif error:
                future.set_exception(error)
            else:
                future.set_result(result)

        self._dispatcher.add(Task(spec, call, on_done))
        return future

    def _after(
        self,
        inspected: Future[Inspection],
        begin: Callable[[Inspection], None],
        future: Future[Any],
    ) -> None:
        """Call `begin` on the writer's thread once the experiment has been found valid."""

        def go_on() -> None:
            try:
                if self._dispatcher.stopping:
                    raise StoppedError("stopped")
                begin(inspected.result())
            except Exception as error:
                future.set_exception(error)
                self._dispatcher.expect(-1)

        self._dispatcher.expect(+1)
        inspected.add_done_callback(lambda _: self._writer.submit(go_on))

    def _open_recorder(self) -> Recorder | None:
        if self.store and not self._recorder:
            self._recorder = Recorder(self.store)
        return self._recorder

    def _train(self, work: Work, future: Future[list[RunResult]]) -> None:
        services = Services(self._dispatcher, self._writer, self._recorder)
        Submission(services, work, future).start(self._workers.capacity())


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
