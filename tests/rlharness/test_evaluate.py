"""`rlharness evaluate` and `rlharness.load_policy`."""

import json
import random
import sys

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
import torch

import rlharness
from rlharness._cli.main import main
from tests.support import commit, edit
from tests.toy_project import by_hand, write_project


@pytest.fixture
def project(tmp_path, monkeypatch):
    commit(write_project(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_ppo_comes_back_with_its_normaliser_and_is_filmed(project, capfd):
    sizes = {"total_env_steps": 512, "rollout_steps": 64, "max_episode_steps": 20}
    experiment = {"trainer": "ppo", "env": "Pendulum-v1", "normalize_observations": True, **sizes}
    _, run = rlharness.run(experiment, seeds="0-1", jobs=1).runs
    assert main(["evaluate", run.run_id[:8], "--json", "--video=film.mp4"]) == 0
    answer = json.loads(capfd.readouterr().out)
    assert (answer["eval_return"], len(answer["returns"])) == (run.eval_return, 20)

    _, *frames = imageio_ffmpeg.read_frames(str(project / "film.mp4"))
    image = np.frombuffer(frames[0], np.uint8).reshape(500, 500, 3).astype(int)
    is_rod = np.abs(image - [204, 77, 77]).max(axis=2) < 20  # Its colour in Gymnasium.
    assert (len(frames), is_rod.sum() > 1000, frames[0] != frames[10]) == (3 * 20, True, True)

    state = torch.load(run.checkpoint, weights_only=True)["state"]
    observation, _ = gymnasium.make("Pendulum-v1").reset(seed=0)
    moments = state["normalizers"]["observations"]
    x = ((torch.tensor(observation) - moments["mean"]) / moments["variance"].sqrt()).float().ravel()
    for layer in (f"actor.layers.{index}" for index in (0, 2, 4)):
        mean = state["parameters"][f"{layer}.weight"] @ x + state["parameters"][f"{layer}.bias"]
        x = mean.tanh()
    assert rlharness.load_policy(run)(observation) == pytest.approx(mean.numpy(), abs=1e-6)


def test_pg_gives_its_stored_return(project):
    (run,) = rlharness.run("pg-cartpole", seeds="3", settings={"total_env_steps": 300}).runs
    result = rlharness.evaluate(run)
    assert result.eval_return == result.stored_eval_return == run.eval_return
    assert len(set(result.returns)) > 1


def test_the_best_checkpoint_of_a_plugged_in_trainer_outlives_a_crash_and_an_edit(project):
    # So high a rate overshoots further with each update, and every other one is worse.
    settings = {"learning_rate": 2.2, "total_env_steps": 60}
    harness = {"eval_every_env_steps": 10, "checkpoint_every_seconds": 0}
    stop = 'if self.env_steps == 60 and os.path.exists("stop"): raise OSError\n        '
    edit(project / "toy.py", "for _ in range(config.a", f"{stop}for _ in range(config.a")
    (project / "stop").touch()
    (run,) = rlharness.run("toy.toml", settings=settings | harness).runs
    assert run.status == "failed"
    (project / "stop").unlink()
    (run,) = rlharness.resume(run.run_id).runs
    returns = by_hand(0, **settings)[1]
    assert np.argmax(returns) == 4
    edit(project / "toy.py", "lambda observation: weight", "lambda observation: 0.0")

    best = rlharness.evaluate(run, best=True, episodes=2)
    assert (best.env_steps, best.returns) == (50, pytest.approx([returns[4]] * 2))
    assert rlharness.evaluate("toy").eval_return == run.eval_return == pytest.approx(returns[5])
    before = (random.getstate(), list(sys.path), sys.modules.get("toy"))
    actions = [rlharness.load_policy(run, best=best)(0.0) for best in (True, False)]
    assert [3 * action for action in actions] == returns[4:]
    assert (random.getstate(), sys.path, sys.modules.get("toy")) == before
    for options, message in [
        ({"video": "film.gif"}, "cannot be filmed"),
        ({"video": "film.txt"}, "ends in .mp4 or .gif"),
        ({"episodes": 0}, "at least 1"),
    ]:
        with pytest.raises(rlharness.UsageError, match=message):
            rlharness.evaluate(run, **options)
    assert not list(project.glob("film.*"))
