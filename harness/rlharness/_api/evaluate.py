"""`rlharness.evaluate`."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from rlharness_core.execution.watchdog import scratch_folder
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.records.errors import UsageError
from rlharness_core.records.results import RunResult
from rlharness_core.records.secrets import masked
from rlharness_core.running.evaluation import mean_return
from rlharness_core.running.processes import WorkerLostError
from rlharness_core.running.recorded import choose_interpreter, recorded_code
from rlharness_core.running.runner import Runner
from rlharness_core.running.stored_checkpoints import fetch_checkpoint
from rlharness_core.running.stored_policies import Evaluated, evaluate_checkpoint
from rlharness_core.running.videos import Video, check_video_path
from rlharness_core.running.worker import Call
from rlharness_core.tracking.rows import StoredRun
from rlharness_core.tracking.store import open_existing_store

FILMED_EPISODES = 3
"""Unless a number of episodes is asked for."""


@dataclass(frozen=True)
class Evaluation:
    """What a stored policy scores."""

    run_id: str
    env_steps: int
    """How far it had been trained."""
    returns: tuple[float, ...]
    """Of each greedy episode."""
    eval_return: float
    """Their mean."""
    stored_eval_return: float | None
    """What the run itself logged at that step, if it evaluated as many episodes there."""
    video: Path | None = None
    filmed_returns: tuple[float, ...] = ()
    """Of the episodes in the video, which are played apart from the others."""


def evaluate(
    run: str | RunResult | StoredRun,
    *,
    episodes: int | None = None,
    video: str | Path | None = None,
    best: bool = False,
    python: str | Path | None = None,
) -> Evaluation:
    """Play a stored run's greedy policy on its recorded code, from the starts that the run used.

    This is a hidden run: nothing is stored, and no file but the video is written.

    Args:
        run: A run, its id, or the name of a group of one run.
        episodes: By default, the run's `eval_episodes`.
        video: An `.mp4` or `.gif` file to film episodes into.
        best: Take the checkpoint that scored best in the run's evaluations, and not the last.
        python: The trainer's interpreter, if not the recorded one.

    Raises:
        UsageError: The run is unknown or has no checkpoint. Of a command's run, the message says
            where its files are.
    """
    if episodes is not None and episodes < 1:
        raise UsageError(f"--episodes must be at least 1, not {episodes}")
    target = None if video is None else Path(video).expanduser().absolute()
    if target:
        check_video_path(target)
    store = open_existing_store()
    with scratch_folder() as scratch:
        stored = fetch_checkpoint(store, run, scratch, best=best)
        manifest = choose_interpreter(stored.manifest, python, local=True)
        code = recorded_code(store.project, manifest, scratch / "tree", outputs=())
        experiment, draft = stored.experiment, scratch / f"video{target.suffix if target else ''}"
        played = episodes or experiment.eval_episodes or Experiment.eval_episodes
        filmed = (episodes or FILMED_EPISODES) if target else 0
        call = Call(evaluate_checkpoint, (experiment, str(stored.file), played, filmed), True)
        with Video(draft) as film, Runner(None, jobs=1, hidden=True) as runner:
            try:
                done: Evaluated = runner.call_recorded(manifest, code, call, film.add).result()
            except (UsageError, WorkerLostError) as error:
                raise UsageError(masked(str(error), runner.secrets_of(manifest))) from None
        if target:
            shutil.move(draft, target)
    is_as_stored = played == experiment.eval_episodes
    return Evaluation(
        run_id=stored.run.run_id,
        env_steps=done.env_steps,
        returns=tuple(done.returns),
        eval_return=mean_return(done.returns),
        stored_eval_return=stored.eval_returns.get(done.env_steps) if is_as_stored else None,
        video=target,
        filmed_returns=tuple(done.filmed_returns),
    )
