"""A command's run while it trains, and what it holds afterwards."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

import rlharness
from rlharness_core.running import out_files
from rlharness_core.tracking.store import open_store
from rlharness_core.tracking.tracker import import_mlflow
from tests.reports.browser import chromium
from tests.support import cli_json, commit
from tests.toy_project import free_port, kill_tree, started, wait_until

# Episodes of ten steps. The n-th pays n at each step, and is a success if n is even.
GATED = """\
import os, time
import gymnasium as gym, numpy as np
class Gated(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    steps = 0
    def reset(self, *, seed=None, options=None):
        return np.zeros(1, "f4"), {}
    def step(self, action):
        while os.path.exists(f"hold-{self.steps}"):
            time.sleep(0.05)
        episode, self.steps = self.steps // 10 + 1, self.steps + 1
        info = {"is_success": episode % 2 == 0}
        return np.zeros(1, "f4"), float(episode), self.steps % 10 == 0, False, info
gym.register("Gated-v0", Gated)
"""
LIKE_CLEANRL = """\
from dataclasses import dataclass
import gymnasium as gym, torch, tyro
from torch.utils.tensorboard import SummaryWriter
@dataclass
class Args:
    env_id: str = "gated:Gated-v0"
    seed: int = 1
    learning_rate: float = 2.5e-4
args = tyro.cli(Args)
writer, env = SummaryWriter(f"runs/{args.seed}"), gym.make(args.env_id)
optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], args.learning_rate)
env.reset(seed=args.seed)
for global_step in range(1, 121):
    if env.step(0)[2]:
        env.reset()
    if global_step % 20 == 0:
        optimizer.step()
        writer.add_scalar("charts/SPS", global_step / 4, global_step)
writer.close()
"""
WITH_SB3 = """\
import argparse
from stable_baselines3 import PPO
parser = argparse.ArgumentParser()
parser.add_argument("--gamma", type=float)
gamma = parser.parse_args().gamma
PPO("MlpPolicy", "gated:Gated-v0", n_steps=20, batch_size=20, n_epochs=1, gamma=gamma).learn(120)
"""
_DRAWN = """() => [...document.querySelectorAll('.js-plotly-plot')]
    .flatMap(plot => (plot.data || []).map(line => [...line.y]))"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    files = {"gated.py": GATED, "clean.py": LIKE_CLEANRL, "sb3.py": WITH_SB3}
    commit(tmp_path, {**files, ".gitignore": "*\n!*.py\n!.gitignore\n"})
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_browser_sees_the_curves_of_unedited_scripts_grow(project):
    for step in (40, 80):
        (project / f"hold-{step}").touch()
    store, port, quiet = open_store(), free_port(), {"stdout": subprocess.DEVNULL}
    scripts = (["clean.py", "--learning-rate=1e-3"], ["sb3.py", "--gamma=0.9"])
    with contextlib.ExitStack() as stack:
        ui = stack.enter_context(started(project, "ui", "--port", port, **quiet))
        drivers = [
            stack.enter_context(started(project, "run", "--", sys.executable, *words, **quiet))
            for words in scripts
        ]
        # MLflow draws only the charts that are in view.
        page = stack.enter_context(chromium()).new_page(viewport={"width": 1600, "height": 4000})
        page.route(lambda url: f"//127.0.0.1:{port}/" not in url, lambda route: route.abort())
        assert str(port) in ui.stderr.readline()
        wait_until(lambda: len(store.find()) == 2)
        experiments = {name: key for key, name in store.tracker.experiments().items()}
        for episodes in (4, 8):
            returns = [10 * n for n in range(1, episodes + 1)]
            for run in store.find():
                wait_until(lambda run=run, n=episodes: logged(run.run_id)[-1:] == [10 * n])
                page.goto("about:blank")
                place = f"experiments/{experiments[run.group]}/runs/{run.run_id}/model-metrics"
                page.goto(f"http://127.0.0.1:{port}/#/{place}")
                wait_until(lambda returns=returns: returns in page.evaluate(_DRAWN))
            assert [run.status for run in store.find()] == ["running"] * 2
            (project / f"hold-{10 * episodes}").unlink()
        assert [driver.wait() for driver in drivers] == [0, 0]

    _, answer = cli_json(project, "list", "--env=Gated-v0", "--where=learning_rate>5e-4")
    assert [(run["name"], run["score"]) for run in answer["runs"]] == [("clean", 115)]
    (sb3,) = rlharness.list_runs(env="Gated-v0", where={"gamma": 0.9})
    curves = store.load_history(sb3).curves
    assert curves["episode_success"].values.tolist() == [0, 1] * 6
    assert curves["rollout/ep_rew_mean"].values.tolist() == [15, 25, 35, 45, 55, 65]


def points(run_id, metric="episode_return"):
    return import_mlflow().MlflowClient(open_store().tracker.uri).get_metric_history(run_id, metric)


def logged(run_id, metric="episode_return"):
    return [point.value for point in points(run_id, metric)]


def test_a_kill_keeps_what_was_seen_and_a_waiting_seed_is_queued(project):
    (project / "hold-40").touch()
    command, store = (sys.executable, "clean.py", "--seed={seed}"), open_store()
    with started(project, "run", "--seeds=0-1", "--jobs=1", "--", *command) as driver:
        wait_until(lambda: any("charts/sps" in run.metrics for run in store.find()))
        first, second = sorted(store.find(), key=lambda run: run.seed)
        wait_until(lambda: logged(first.run_id, "charts/sps") == [5, 10])
        assert (first.status, second.status) == ("running", "queued")
        with pytest.raises(rlharness.UsageError, match="still queued"):
            rlharness.resume(second.run_id)
        kill_tree(driver)
    killed = rlharness.load_runs(first.run_id).groups[0].runs[0]
    assert (killed.status, killed.config["learning_rate"]) == ("interrupted", 2.5e-4)
    assert killed.curves["episode_return"].values.tolist() == [10, 20, 30, 40]
    assert [run.status for run in rlharness.list_runs()] == ["interrupted"] * 2

    (project / "hold-40").unlink()
    assert rlharness.resume(first.run_id).runs[0].status == "finished"
    assert logged(first.run_id) == [10 * n for n in range(1, 13)]


TRACKS = """\
import argparse, os, pathlib, time
import mlflow, wandb
parser = argparse.ArgumentParser()
for flag in ("--out", "--lr", "--trainer"):
    parser.add_argument(flag, default="sac")
parser.add_argument("--api-key", default="".join(reversed("terces-a-si-siht")))
args = parser.parse_args()
print(args)
run = wandb.init(mode="disabled", config={"net": {"width": 64}})
wandb.config.tau = 0.005
mlflow.set_tracking_uri(os.environ["OWN_TRACKER"])
mlflow.log_params({"gamma": 0.99})
out, before = pathlib.Path(args.out), time.time()
wandb.log({"Loss": 4.0, "global_step": 100})
(out / "times.txt").write_text(f"{before} {time.time()}")
wandb.log({"Loss": 2.0, "global_step": 200})
mlflow.log_metric("kl", 0.25)
mlflow.log_metric("kl", 0.5)
(out / "models").mkdir()
(out / "models/large.bin").write_bytes(bytes(2000))
(out / "models/final.bin").write_bytes(b"weights")
(out / "args.txt").write_text(str(args))
(out / ".gitignore").write_text("x")
(out / "link").symlink_to(os.path.abspath("private.txt"))
"""


def test_it_is_whole_and_keeps_secrets_and_private_files_out(
    project, tmp_path_factory, monkeypatch
):
    commit(project, {"tracks.py": TRACKS, "private.txt": "mine"})
    own = open_store(tmp_path_factory.mktemp("own")).tracker
    monkeypatch.setenv("OWN_TRACKER", own.uri)
    monkeypatch.setattr(out_files, "MAX_BYTES", 1000)
    command = [sys.executable, "tracks.py", "--out={out}", "--lr={lr}"]
    (result,) = rlharness.run(command=command, settings={"lr": "2.5e-3"}).runs
    assert result.status == "finished", result.traceback

    config = rlharness.load_runs().groups[0].runs[0].config
    assert {key: value for key, value in config.items() if key != "command"} == {
        **{"lr": 2.5e-3, "out": "{out}", "script.trainer": "sac", "api_key": "<secret:API_KEY>"},
        **{"net.width": 64, "tau": 0.005, "gamma": 0.99},
    }
    losses = points(result.run_id, "loss")
    assert [(point.step, point.value) for point in losses] == [(100, 4), (200, 2)]
    before, after = map(float, Path(result.out, "times.txt").read_text().split())
    assert before - 0.05 <= losses[0].timestamp / 1000 <= after + 0.05  # Two clocks are joined.
    assert logged(result.run_id, "kl") == [0.25, 0.5]
    (theirs,) = own.search({})
    assert (theirs.params, theirs.last_points["kl"].value) == ({"gamma": "0.99"}, 0.5)

    store = open_store()
    files = store.read_files(store.require(result.run_id)[0])
    assert {name for name in files if "/" in name} == {"out/times.txt", "out/models/final.bin"}
    assert len(list(Path(result.out).iterdir())) == 5
    database = (project / ".rlharness/mlflow.db").read_bytes()
    assert not any(b"this-is-a-secret" in data for data in (database, *files.values()))
    with pytest.raises(rlharness.UsageError, match=f"under {{out}} are in {result.out}"):
        rlharness.evaluate(result.run_id)
