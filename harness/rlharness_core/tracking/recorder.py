"""Keep a driver's runs: every checkpoint on disk at once, and in MLflow as soon as it can be."""

import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rlharness_core.records.errors import UsageError
from rlharness_core.records.file_set import FileSet
from rlharness_core.records.manifest import Manifest
from rlharness_core.records.progress import note
from rlharness_core.records.snapshot import Snapshot
from rlharness_core.tracking import layout, publishing
from rlharness_core.tracking.publishing import OpenRun, snapshot_entry
from rlharness_core.tracking.rows import StoredRun
from rlharness_core.tracking.store import Store
from rlharness_core.tracking.tracker import StoreError, StoreRefusalError

RETRY_AFTER_SECONDS = 30.0
"""How long a store that failed is left alone, so that it does not slow every run down."""
LIVE_SECONDS_PER_RUN = 1.0
"""With n runs open, an experiment's sends its points every n seconds at most. A command's worker
sets its own pace."""
WAIT_FOR_SPACE_SECONDS = 30.0
"""How long results that fit nowhere are held. On a terminal they are held until Ctrl-C."""

# Waits for the driver to end. If that left an outbox, it was killed, and MLflow still shows its
# runs as running: opening the store puts that right.
_WATCHER = """\
import os, sys
if not sys.stdin.read() and os.path.exists(sys.argv[1]):
    from rlharness_core.tracking.store import open_store
    if os.path.exists(sys.argv[1]):
        open_store()
"""


class Recorder:
    """Owns an outbox from its making until `close`. Any thread may use it."""

    def __init__(self, store: Store) -> None:
        self._store, self._tracker = store, store.tracker
        self._outbox = store.new_outbox()
        self._writing = threading.RLock()
        self._open: dict[str, OpenRun] = {}
        self._unsaved: dict[str, Snapshot] = {}
        self._saved_files: dict[str, FileSet | None] = {}
        self._retry_at = 0.0
        self._noted: set[str] = set()
        self._closed = threading.Event()
        self._watcher = subprocess.Popen(
            [sys.executable, "-P", "-c", _WATCHER, self._outbox.folder],
            cwd=store.project,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        if store.shared:
            threading.Thread(target=self._beat, daemon=True).start()

    def register(self, manifest: Manifest) -> list[str]:
        """Make a run for each seed, and return their ids."""
        entry = publishing.manifest_entry(manifest)
        self._outbox.put(entry, manifest.files())
        with self._writing:
            run_ids = publishing.register(self._tracker, self._ownership(), manifest, {})
            self._open |= {run_id: OpenRun(run_id, manifest) for run_id in run_ids}
        self._outbox.discard(entry)
        return run_ids

    def take_over(self, runs: Sequence[StoredRun], manifest: Manifest) -> None:
        """Open runs that have ended again, unless another command has been quicker."""
        with self._store.exclusive(), self._writing:
            for run in runs:
                (now,) = self._store.require(run.run_id)
                if now.tags[layout.OWNER_ID] != run.tags[layout.OWNER_ID]:
                    raise UsageError(f"another command has resumed {run.run_id}; let it go on")
            for run in runs:
                self._tracker.log(run.run_id, tags=self._ownership())
                self._open[run.run_id] = OpenRun(run.run_id, manifest, None)
                self._tracker.set_status(run.run_id, layout.MLFLOW_STATUS["queued"])

    def out_folder(self, run_id: str) -> Path:
        return self._store.out_folder(run_id)

    def location(self, run_id: str, name: str) -> str:
        return self._store.file_location(run_id, name)

    def take_files(self, snapshot: Snapshot) -> Snapshot:
        """Move a worker's large files into the outbox, before the worker's folder can vanish."""
        return replace(
            snapshot, file_set=snapshot.file_set and self._outbox.take(snapshot.file_set)
        )

    def new_files(self) -> FileSet:
        """An empty set of large files in the outbox."""
        return FileSet.create(self._outbox.folder)

    def fetch_files(self, run_id: str, snapshot: Snapshot) -> Snapshot:
        """Copy the large files of a stored run's snapshot into the outbox."""
        if not snapshot.large_files:
            return snapshot
        files = self.new_files()
        for name in snapshot.large_files:
            self._tracker.download_to(run_id, name, files.folder)
        return replace(snapshot, file_set=files)

    def save(self, run_id: str, snapshot: Snapshot) -> None:
        """Put a snapshot on disk. A full disk costs only this checkpoint: training goes on."""
        try:
            publishing.put_snapshot(self._outbox, run_id, snapshot)
            self._replace_files(run_id, snapshot.file_set)
            self._unsaved.pop(run_id, None)
        except OSError as error:
            self._unsaved[run_id] = snapshot
            self._note_once(f"cannot write a checkpoint ({error.strerror}); free some disk space")

    def send(self, run_id: str, snapshot: Snapshot) -> bool:
        """Bring MLflow up to a saved snapshot, and return whether the run has ended there."""
        with self._writing:
            now = time.monotonic()
            if run_id not in self._open or now < self._retry_at:
                return False
            try:
                if snapshot.status != "running":
                    self._publish(run_id, snapshot)
                    return True
                run = self._open[run_id]
                if not run.has_started:
                    self._tracker.set_status(run_id, layout.MLFLOW_STATUS["running"])
                    run.has_started = True
                is_due = now >= run.sent_at + LIVE_SECONDS_PER_RUN * len(self._open)
                if is_due or run.manifest.command:
                    publishing.log_points(self._tracker, run, snapshot)
                    run.sent_at = now
            except OSError as error:
                if not isinstance(error, StoreRefusalError):
                    self._retry_at = time.monotonic() + RETRY_AFTER_SECONDS
                self._note_once(f"{error}. Training goes on, and its results are kept")
            return False

    def close(self) -> None:
        """Hand the rest to MLflow, or leave it to the next command. Raises if any is lost."""
        self._closed.set()
        try:
            self._wait_for_space()
            with self._store.exclusive(), self._writing:
                try:
                    if self._open or self._outbox.names("*.manifest"):
                        publishing.recover(self._tracker, self._outbox)
                    self._outbox.remove()
                except StoreRefusalError as error:
                    note(
                        f"{error}. The results are kept in {self._outbox.location()}, and a later "
                        "command will store them once the server accepts them"
                    )
                except OSError as error:
                    note(
                        f"{error}. The results are kept in {self._outbox.location()}, and the next "
                        "rlharness command in this project will store them"
                    )
        finally:
            self._outbox.release()
            self._watcher.communicate(b"done")

    def _ownership(self) -> dict[str, str]:
        return {layout.OWNER_ID: self._outbox.owner_id, **(_pulse() if self._store.shared else {})}

    def _publish(self, run_id: str, snapshot: Snapshot) -> None:
        publishing.publish(self._tracker, self._open[run_id], snapshot)
        del self._open[run_id]
        self._unsaved.pop(run_id, None)
        self._outbox.discard(snapshot_entry(run_id))
        self._replace_files(run_id, None)

    def _replace_files(self, run_id: str, files: FileSet | None) -> None:
        """Remove a run's earlier large files, now that the outbox no longer points to them."""
        earlier, self._saved_files[run_id] = self._saved_files.get(run_id), files
        if earlier and earlier != files:
            earlier.remove()

    def _wait_for_space(self) -> None:
        deadline = time.monotonic() + WAIT_FOR_SPACE_SECONDS
        while True:
            self._retry_at = 0.0
            for run_id, snapshot in list(self._unsaved.items()):
                self.save(run_id, snapshot)
                self.send(run_id, snapshot)
            if not self._unsaved:
                return
            if time.monotonic() > deadline and not sys.stderr.isatty():
                raise StoreError(
                    f"the disk is full, and the results of {len(self._unsaved)} runs fit nowhere; "
                    "free some space, then `rlharness resume` them from their last checkpoints"
                )
            self._note_once("the results fit nowhere; waiting for disk space (Ctrl-C gives up)")
            time.sleep(1)

    def _beat(self) -> None:
        """Show other machines, which cannot see the outbox's lock, that these runs are alive."""
        while not self._closed.wait(layout.HEARTBEAT_EVERY_SECONDS):
            for run_id in list(self._open):
                try:
                    self._tracker.log(run_id, tags=_pulse())
                except StoreError:
                    break

    def _note_once(self, message: str) -> None:
        if message not in self._noted:
            self._noted.add(message)
            note(message)


def _pulse() -> dict[str, str]:
    return {layout.HEARTBEAT: str(int(time.time()))}
