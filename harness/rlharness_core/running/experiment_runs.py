"""A worker's job of training an experiment's seeds, with a record of the files that they use."""

from dataclasses import replace
from typing import Any, cast

from rlharness_core.running.training import JobProgress, TrainJob, train
from rlharness_core.running.worker import Channel


def run_experiment(channel: Channel, job: TrainJob) -> None:
    """Train, and add to each snapshot the files that this worker has used so far."""
    train(cast(Channel, _ChannelWithInputs(channel)), job)


class _ChannelWithInputs:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def __getattr__(self, name: str) -> Any:
        return getattr(self._channel, name)

    def send(self, progress: JobProgress) -> None:
        inputs = self._channel.opened_files.packed() if progress.snapshots else b""
        snapshots = tuple(replace(snapshot, inputs=inputs) for snapshot in progress.snapshots)
        self._channel.send(replace(progress, snapshots=snapshots))
