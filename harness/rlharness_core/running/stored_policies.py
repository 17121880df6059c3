"""A worker's job of rebuilding a stored run's trainer, to evaluate and film its policy."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlharness_core.experiments.configs import build_config, import_object, one_line
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.experiments.protocol import Policy
from rlharness_core.experiments.validation import close, has_environment, make_env
from rlharness_core.records.errors import UsageError
from rlharness_core.running.checkpoints import load_checkpoint
from rlharness_core.running.evaluation import episode_returns, greedy_returns
from rlharness_core.running.single_seed import build_group
from rlharness_core.running.worker import Channel

_USUAL_FRAMES_PER_SECOND = 30
"""Gymnasium's own default, for an environment that states no `render_fps`."""


class Restored(NamedTuple):
    """A group of one seed, in the state of a checkpoint."""

    group: Any
    trainer_class: Any
    config: Any

    def policy(self) -> Policy:
        if not has_environment(self.trainer_class, self.config):
            raise UsageError(
                "this trainer has no environment to act in; use `rlharness evaluate` without "
                "--video, or the files that it exported to the run's folder `policy`"
            )
        policy: Policy = self.group.policy(0)
        return policy


class Evaluated(NamedTuple):
    env_steps: int
    returns: list[float]
    filmed_returns: list[float]


class Frame(NamedTuple):
    """Rows of pixels from the top, with three bytes for each."""

    pixels: bytes
    width: int
    height: int
    per_second: float


@contextlib.contextmanager
def restored(experiment: Experiment, checkpoint: Path) -> Iterator[Restored]:
    """The experiment has one seed."""
    trainer_class = import_object(experiment.trainer)
    config, _ = build_config(trainer_class, experiment.settings)
    group = build_group(trainer_class, config, experiment.seeds)
    try:
        group.load_state_dict(0, load_checkpoint(checkpoint))
        yield Restored(group, trainer_class, config)
    finally:
        close(group)


def evaluate_checkpoint(
    channel: Channel, experiment: Experiment, checkpoint: str, episodes: int, filmed: int
) -> Evaluated:
    """Evaluate as training did. Then play `filmed` more episodes, and send each `Frame`."""
    (seed,) = experiment.seeds
    try:
        with restored(experiment, Path(checkpoint)) as trainer:
            returns = greedy_returns(*trainer, {0: seed}, episodes)[0]
            in_film = _film(channel, trainer, seed, filmed) if filmed else []
            return Evaluated(int(trainer.group.env_steps), returns, in_film)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"cannot evaluate {experiment.trainer}: {one_line(error)}") from error


def _film(channel: Channel, trainer: Restored, seed: int, episodes: int) -> list[float]:
    policy, env = trainer.policy(), make_env(trainer.trainer_class, trainer.config)
    try:
        metadata = getattr(env, "metadata", {})
        if "rgb_array" not in metadata.get("render_modes", ()):
            raise UsageError(
                "the environment cannot be filmed; give it the render mode `rgb_array`, or leave "
                "out --video"
            )
        env.unwrapped.render_mode = "rgb_array"  # A trainer's `make_env` takes no such argument.
        rate = metadata.get("render_fps") or _USUAL_FRAMES_PER_SECOND

        def send_frame() -> None:
            image = np.asarray(env.render(), np.uint8)
            height, width, _ = image.shape
            channel.send(Frame(image[:, :, :3].tobytes(), width, height, rate))

        return episode_returns(policy, env, seed, episodes, after_step=send_frame)
    finally:
        close(env)
