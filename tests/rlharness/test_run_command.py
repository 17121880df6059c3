"""`rlharness run -- COMMAND`. Most scripts here leave out torch, which takes seconds to import."""

import json
import signal
import sys
from pathlib import Path

import psutil
import pytest

import rlharness
from rlharness._cli.main import main
from rlharness_core.tracking.store import open_store
from tests.support import commit, edit, git
from tests.toy_project import has_ended, started, wait_until

SCRIPT = """\
import os, pathlib, subprocess, sys, time
seed, out, env = sys.argv[1:]
gain = float(pathlib.Path("data/gain").read_text())
print("at", subprocess.check_output(["git", "rev-parse", "HEAD"], text=True))
if os.path.exists(f"hold-{seed}"):
    pathlib.Path(f"pid-{seed}").write_text(str(os.getpid()))
    time.sleep(600)
pathlib.Path(out, "log.csv").write_text(f"step,reward\\n10,{seed}\\n20,{gain * len(env)}\\n")
"""
COMMAND = [sys.executable, "train.py", "{seed}", "{out}", "{env}"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    commit(
        folder,
        {"train.py": SCRIPT, ".gitignore": "data/\nruns/\nhold-*\npid-*\n", "data/gain": "2"},
    )
    monkeypatch.chdir(folder)
    return folder


def run(**options):
    options = {"command": COMMAND, "envs": ["abc"], "seeds": "0-1", "jobs": 1, **options}
    return rlharness.run(**options).runs


def returns(result):
    return result.history.curves["episode_return"].values.tolist()


def test_each_environment_and_seed_is_a_run_with_its_curve_output_code_and_packages(project, capfd):
    edit(project / "train.py", "import os", "# Not committed.\nimport os")
    words = ["run", "--json", "--seeds=3-4", "--env=a", "--env=bb", "--jobs=1", "--", *COMMAND]
    assert main(words) == 0
    answer = json.loads(capfd.readouterr().out)
    assert (answer["name"], answer["config"]["env"]) == ("train", ["a", "bb"])
    assert [(r["env"], r["seed"], r["env_steps"]) for r in answer["runs"]] == [
        (env, seed, 20) for env in ("a", "bb") for seed in (3, 4)
    ]
    store, head = open_store(), git(project, "rev-parse", "HEAD").strip()
    stored = store.load_group("train").runs
    assert [h.curves["episode_return"].values.tolist() for h in stored] == [
        [3, 2], [4, 2], [3, 4], [4, 4]
    ]  # fmt: skip
    assert stored[0].provenance.commit == head
    assert "+# Not committed." in stored[0].provenance.diff
    assert stored[0].provenance.packages["psutil"] == psutil.__version__
    assert head in Path(store.file_location(stored[0].run_id, "output.txt")).read_text()
    assert Path(answer["runs"][0]["out"], "log.csv").exists()


def test_a_run_reproduces_after_the_working_tree_has_moved_on(project):
    edit(project / "train.py", "gain * len", "-gain * len")
    (first,) = run(seeds="5", command=[COMMAND[0], str(project / "train.py"), *COMMAND[2:]])
    commit(project, {"train.py": "raise SystemExit('moved on')"})
    assert rlharness.reproduce(first.run_id).identical
    (project / "data/gain").write_text("3")
    difference = rlharness.reproduce(first.run_id).first_difference
    assert (difference.env_steps, difference.recorded, difference.reproduced) == (20, -6, -9)


SB3_SCRIPT = """\
import sys
import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.logger import configure
seed, evaluate_every = map(int, sys.argv[1:])
model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1, seed=seed)
model.set_logger(configure(f"runs/{seed}-{evaluate_every}", ["tensorboard"]))
env = gymnasium.make("CartPole-v1")
env.reset(seed=0)
model.learn(256, callback=EvalCallback(env, eval_freq=evaluate_every, n_eval_episodes=2))
model.save(f"runs/model-{seed}-{evaluate_every}")
"""


def test_stable_baselines3_is_tracked_without_its_evaluation_and_reproduced(project):
    commit(project, {"sb3.py": SB3_SCRIPT})
    command = [sys.executable, "sb3.py", "{seed}", "{every}"]
    often, never = (
        rlharness.run(command=command, settings={"every": n}).runs[0] for n in (50, 999)
    )
    assert [(run.env_steps, run.optimizer_steps) for run in (often, never)] == [(256, 4)] * 2
    assert returns(often) == returns(never)
    assert often.fingerprint == never.fingerprint is not None
    assert often.history.curves["eval/mean_reward"].env_steps.tolist() == [50, 100, 150, 200, 250]

    def outputs():
        return {path: path.stat().st_mtime_ns for path in (project / "runs").rglob("*")}

    before = outputs()
    again = rlharness.reproduce(often.run_id)
    assert (again.identical, again.fingerprint, again.differences) == (True, often.fingerprint, ())
    assert outputs() == before


def test_a_run_with_nothing_to_compare_does_not_reproduce(project):
    (result,) = rlharness.run(command=[sys.executable, "-c", "pass"]).runs
    with pytest.raises(rlharness.UsageError, match="neither a fingerprint nor a metric"):
        rlharness.reproduce(result.run_id)


def test_a_seed_is_reused_only_while_all_that_went_into_it_is_the_same(project, monkeypatch):
    def reused(**options):
        return run(seeds="0", **options)[0].reused

    first, _ = run()
    (project / "an-output.txt").touch()
    again = run(seeds="2,0")
    assert [(r.seed, r.reused) for r in again] == [(2, False), (0, True)]
    assert (again[1].run_id, returns(again[1])) == (first.run_id, [0, 6])
    assert not reused(reuse=False)
    assert not reused(envs=["other"])
    (project / "data/gain").write_text("7")
    assert [reused(), reused()] == [False, True]
    monkeypatch.setenv("TRAINER_MODE", "fast")
    assert not reused()
    edit(project / "train.py", "import os", "import os ")
    assert not reused()


@pytest.mark.parametrize("how", [signal.SIGHUP, signal.SIGKILL])
def test_the_same_command_goes_on_after_a_kill_which_leaves_nothing(
    project, tmp_path, monkeypatch, how
):
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    (project / "hold-1").touch()
    words = ("run", "--seeds=0-2", "--env=abc", "--jobs=1", "--", *COMMAND)
    store = open_store()
    with started(project, *words) as driver:
        wait_until(lambda: (project / "pid-1").exists())
        wait_until(lambda: "finished" in {stored.status for stored in store.find()})
        family = psutil.Process(driver.pid).children(recursive=True)
        assert list(scratch.iterdir())
        driver.send_signal(how)
        wait_until(lambda: all(has_ended(process.pid) for process in family))
    assert list(scratch.iterdir()) == []
    before = {stored.seed: stored.run_id for stored in rlharness.list_runs("train")}
    (project / "hold-1").unlink()

    results = run(seeds="0-2") if how == signal.SIGKILL else rlharness.resume("train").runs

    assert [result.error for result in results] == [None] * 3
    assert {result.seed: result.run_id for result in results} == before
    assert [returns(result) for result in results] == [[0, 6], [1, 6], [2, 6]]
    assert [result.reused for result in results] == [how == signal.SIGKILL, False, False]


@pytest.mark.parametrize("how", [signal.SIGHUP, signal.SIGKILL])
def test_no_side_of_a_check_outlives_it(project, tmp_path, monkeypatch, how):
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    script = "import os, time; open(f'pid-{os.getpid()}', 'w')"
    commit(project, {"wait.py": f"{script}; time.sleep(600)"})
    with started(project, "check", "--base=HEAD", "--", sys.executable, "wait.py") as driver:
        pids = wait_until(lambda: list(scratch.glob("*/tree/pid-*")))
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(how)
        wait_until(lambda: all(has_ended(process.pid) for process in family))
    assert all(has_ended(int(path.name.removeprefix("pid-"))) for path in pids)
    assert list(scratch.iterdir()) == []


def test_a_script_that_is_edited_meanwhile_does_not_run_as_the_recorded_one(project):
    edit(project / "train.py", "gain =", "open(__file__, 'a').write('# Edited.')\ngain =")
    first, second = run()
    assert (first.status, second.status) == ("finished", "failed")
    assert "train.py, which was edited after the code was recorded" in second.error


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--seeds=0-1", "--", "python", "train.py"], "has no {seed}"),
        (["--set=lr=1", "--", "python", "train.py", "{rl}", "{lr2}"], "has no {lr}"),
        (["--", "python", "train.py", "--lr={lr}"], "add --set lr=VALUE"),
        (["--env=a", "--", "python", "train.py"], "has no {env}"),
        (["--env=a", "--env=a", "--", *COMMAND], "more than once"),
        (["--", "python", "missing.py"], "there is no file missing.py"),
        (["--", "no-such-program"], "cannot find the program"),
        (["--python=nowhere", "--", "python", "train.py"], "not a Python interpreter"),
        (["ppo-cartpole", "--", "python", "train.py"], "either an experiment"),
        ([], "either an experiment"),
    ],
)
def test_bad_input_is_one_line_and_stores_nothing(project, capfd, words, message):
    assert main(["run", *words]) == 2
    error = capfd.readouterr().err
    assert (message in error, error.count("\n")) == (True, 1), error
    assert not (project / ".rlharness").exists()


PLAYS = """\
import pathlib, sys
import gymnasium, torch
env, weight = gymnasium.make("MountainCar-v0"), torch.nn.Parameter(torch.ones(1))
optimizer = torch.optim.SGD([weight], 0.1)
for _ in range(2):
    env.reset(seed=0)
    for _ in range(200):
        env.step(1)
    weight.sum().backward()
    optimizer.step()
pathlib.Path(sys.argv[2], "log.csv").write_text(f"step,{sys.argv[3]}\\n200,1\\n400,2\\n")
"""


@pytest.mark.parametrize(
    ("column", "kept_as"), [("reward", "reward"), ("episode_return", "logged/episode_return")]
)
def test_the_episodes_are_the_learning_curve_and_a_log_stays_beside_them(project, column, kept_as):
    run(name="logs", envs=[column], seeds=0)
    commit(project, {"train.py": PLAYS})
    (played,) = run(name="plays", envs=[column], seeds=0)
    assert returns(played) == [-200, -200]  # A car that never pushes loses 1 at each of 200 steps.
    assert played.history.curves[kept_as].values.tolist() == [1, 2]
    with pytest.raises(rlharness.UsageError, match="'plays' from the environment's episodes"):
        rlharness.compare("logs", "plays")


SPAWNS = """\
import sys, torch
def train(rank, port):
    torch.distributed.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], 0.1)
    for _ in range(20):
        optimizer.step()
    torch.distributed.barrier()
if __name__ == "__main__":
    torch.multiprocessing.start_processes(train, sys.argv[1:], nprocs=2, start_method="fork")
"""


def test_ranks_that_set_no_variable_count_each_step_once(project, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    commit(project, {"train.py": SPAWNS})
    (result,) = rlharness.run(command=[sys.executable, "train.py", "{port}"]).runs
    assert (result.status, result.optimizer_steps) == ("finished", 20)
