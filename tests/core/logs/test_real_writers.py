"""Files that the real tools write, checked against those tools' own readers."""

import json
import math
import shutil

import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import ResultsWriter, load_results
from tensorboard.summary import Writer
from torch.utils.tensorboard import SummaryWriter

from rlharness_core.logs.groups import read_group, read_run
from rlharness_core.records.errors import UsageError


@pytest.fixture(scope="module")
def sb3(tmp_path_factory):
    """Two seeds of PPO, each with every kind of log that Stable-Baselines3 writes."""
    group = tmp_path_factory.mktemp("sb3")
    for seed in (0, 1):
        folder = group / f"seed{seed}"
        envs = make_vec_env("CartPole-v1", 2, seed=seed, monitor_dir=str(folder))
        model = PPO("MlpPolicy", envs, n_steps=64, n_epochs=1, seed=seed)
        model.set_logger(configure(str(folder), ["csv", "json", "tensorboard"]))
        evaluation = make_vec_env("CartPole-v1", 1, seed=9, monitor_dir=str(folder / "eval"))
        model.learn(
            640,
            EvalCallback(evaluation, eval_freq=128, n_eval_episodes=2, verbose=0, log_path=folder),
        )
        model.logger.close()
    return group


def only_run(path):
    (run,) = read_group(path).runs
    return run


def points(run, name="episode_return"):
    curve = run.curves[name]
    return list(zip(curve.env_steps.tolist(), curve.values.tolist(), strict=True))


@pytest.mark.parametrize("pattern", ["progress.csv", "progress.json", "events.*"])
def test_each_sb3_log_gives_what_pandas_reads_in_its_csv(sb3, pattern):
    frame = pd.read_csv(sb3 / "seed0/progress.csv").set_index("time/total_timesteps")
    run = only_run(next((sb3 / "seed0").glob(pattern)))
    for ours, theirs in [
        ("episode_return", "rollout/ep_rew_mean"),
        ("eval_return", "eval/mean_reward"),
        ("train/value_loss", "train/value_loss"),
    ]:
        expected = frame[theirs].dropna()
        assert run.curves[ours].env_steps.tolist() == expected.index.tolist()
        assert run.curves[ours].values == pytest.approx(expected.to_numpy(), rel=1e-6)


def test_evaluations_npz_gives_what_the_logger_wrote(sb3):
    saved, logged = (only_run(sb3 / "seed0" / name) for name in ("evaluations.npz", "progress.csv"))
    assert points(saved, "eval_return") == points(logged, "eval_return")
    assert points(only_run(sb3 / "seed0"), "eval_return") == points(logged, "eval_return")


def test_monitor_files_merge_as_sb3_merges_them(sb3, tmp_path):
    for file in (sb3 / "seed0").glob("*.monitor.csv"):
        shutil.copy(file, tmp_path)
    expected = load_results(str(tmp_path))
    run = only_run(tmp_path)
    assert points(run) == list(zip(expected.l.cumsum(), expected.r, strict=True))
    assert run.env == "CartPole-v1"


def test_each_subfolder_is_one_run_with_its_files_merged(sb3):
    runs = read_group(sb3).runs
    assert [(run.label, run.seed, run.env) for run in runs] == [
        ("seed0", 0, "CartPole-v1"),
        ("seed1", 1, "CartPole-v1"),
    ]
    assert points(runs[1]) == points(only_run(sb3 / "seed1/progress.csv"))
    trained = load_results(str(sb3 / "seed1"))
    assert runs[1].curves["episode_length"].values.tolist() == trained.l.tolist()
    assert points(read_run(sb3 / "seed1")) == points(runs[1])


def test_monitor_files_of_runs_one_after_the_other_stay_apart(sb3, tmp_path):
    for seed in (0, 1):
        shutil.copy(sb3 / f"seed{seed}/0.monitor.csv", tmp_path / f"{seed}.monitor.csv")
    assert len(read_group(tmp_path).runs) == 2


def test_monitor_files_named_by_seed_stay_apart_though_written_together(sb3, tmp_path):
    for seed in (0, 1):
        shutil.copy(sb3 / f"seed0/{seed}.monitor.csv", tmp_path / f"seed_{seed}.monitor.csv")
    assert [run.seed for run in read_group(tmp_path).runs] == [0, 1]


@pytest.mark.parametrize("starts_with_header", [True, False])
def test_an_appended_monitor_file_keeps_its_order(tmp_path, starts_with_header):
    path = str(tmp_path / "monitor.csv")
    sessions = [[(5.0, 10, 1.0), (6.0, 20, 9.0)], [(7.0, 30, 0.5), (8.0, 40, 2.0)]]
    for index, episodes in enumerate(sessions):
        fresh = starts_with_header and index == 0
        writer = ResultsWriter(path, {"t_start": 100.0, "env_id": None}, override_existing=fresh)
        for episode in episodes:
            writer.write_row(dict(zip("rlt", episode, strict=True)))
        writer.close()
    assert points(only_run(path)) == [(10, 5), (30, 6), (60, 7), (100, 8)]


def write_events(folder, pairs, tag="charts/episodic_return", **options):
    with SummaryWriter(folder, **options) as writer:
        for env_step, value in pairs:
            writer.add_scalar(tag, value, env_step)


def test_no_point_of_a_long_event_file_is_sampled_away(tmp_path):
    pairs = [(env_step, env_step % 7) for env_step in range(10_500)]
    write_events(tmp_path, pairs)
    assert points(only_run(tmp_path)) == pairs


def test_a_restart_replaces_the_steps_that_it_repeats(tmp_path):
    write_events(tmp_path / "run", [(10, 1), (25, 2), (30, -9), (45, -9)])
    write_events(tmp_path / "run", [(30, 3), (40, 4)])
    assert points(only_run(tmp_path)) == [(10, 1), (25, 2), (30, 3), (40, 4)]


def test_a_declared_restart_also_voids_steps_before_its_first_point(tmp_path):
    write_events(tmp_path / "run", [(10, 1), (25, -9)])
    write_events(tmp_path / "run", [(30, 3)], purge_step=20)
    assert points(only_run(tmp_path)) == [(10, 1), (30, 3)]


def test_a_cleanrl_run_brings_its_settings_and_averages_episodes_that_end_together(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        table = "|param|value|\n|-|-|\n|seed|3|\n|env_id|Acrobot-v1|\n|gamma|0.99|"
        writer.add_text("hyperparameters", table)
        writer.add_histogram("weights", np.arange(5), 1)
        for env_step, value in [(12, 1), (28, 2), (28, 6), (32, 5)]:
            writer.add_scalar("charts/episodic_return", value, env_step)
    run = only_run(tmp_path)
    assert points(run) == [(12, 1), (28, 4), (32, 5)]
    assert (run.seed, run.env, run.config["gamma"]) == (3, "Acrobot-v1", "0.99")
    assert set(run.curves) == {"episode_return", "charts/episodic_return"}


def test_scalars_stored_as_tensors(tmp_path):
    with SummaryWriter(tmp_path / "torch") as writer:
        writer.add_scalar("return", 0.1, 5, new_style=True, double_precision=True)
        writer.add_scalar("return", 0.5, 6, new_style=True)
    writer = Writer(str(tmp_path / "tensorboard"))
    writer.add_scalar("return", 2.5, 7)
    writer.close()
    assert [points(run) for run in read_group(tmp_path).runs] == [[(7, 2.5)], [(5, 0.1), (6, 0.5)]]


def test_train_and_test_writers_of_one_run_do_not_mix(tmp_path):
    write_events(tmp_path / "run/train", [(1, 1), (2, 2)], "reward")
    write_events(tmp_path / "run/test", [(1, 8), (2, 9)], "reward")
    run = only_run(tmp_path)
    assert (points(run), points(run, "eval_return")) == ([(1, 1), (2, 2)], [(1, 8), (2, 9)])


def test_an_event_file_cut_anywhere_gives_its_whole_records(tmp_path, capsys):
    write_events(tmp_path, [(1, 1), (2, 2), (3, 3)])
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    for missing in range(1, 55):
        path.write_bytes(whole[:-missing])
        assert points(only_run(path)) == [(1, 1), (2, 2)]
        assert "cut off" in capsys.readouterr().err


def test_a_damaged_event_is_refused_rather_than_taken_for_the_end(tmp_path):
    write_events(tmp_path, [(1, 1), (2, 123.0), (3, 3)])
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes().replace(np.float32(123).tobytes(), b"\0\0\0\1"))
    with pytest.raises(UsageError, match="damaged at byte"):
        read_group(path)


def test_a_run_that_ends_on_nan_has_diverged(tmp_path):
    write_events(tmp_path, [(1, 1), (2, 2), (3, math.nan)])
    run = only_run(tmp_path)
    assert run.status == "diverged"
    assert math.isnan(run.curves["episode_return"].values[-1])


def test_a_pandas_frame_of_several_seeds_and_environments(tmp_path):
    rows = [
        {"env": env, "seed": seed, "step": env_step, "return": seed + env_step / 4}
        for env_step in (1, 2)
        for env in ("A-v0", "B-v0")
        for seed in (3, 4)
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "all.csv")
    pd.DataFrame(rows).to_csv(tmp_path / "all-de.csv", sep=";", decimal=",", encoding="utf-8-sig")
    pd.DataFrame(rows).to_json(tmp_path / "all.json", orient="records", indent=2)
    for path in tmp_path.iterdir():
        assert [(run.env, run.seed, points(run)) for run in read_group(path).runs] == [
            (env, seed, [(1, seed + 0.25), (2, seed + 0.5)])
            for env in ("A-v0", "B-v0")
            for seed in (3, 4)
        ]


def test_a_hugging_face_trainer_state(tmp_path):
    history = [{"step": 1, "epoch": 0.1, "reward": 0.25}, {"step": 2, "train_runtime": 3.0}]
    state = {"global_step": 2, "log_history": history}
    (tmp_path / "trainer_state.json").write_text(json.dumps(state, indent=2))
    assert points(only_run(tmp_path)) == [(1, 0.25)]
