"""Which files become which runs."""

from pathlib import Path

import pytest

from rlharness_core.logs import files
from rlharness_core.logs.groups import load_group, read_group, read_run
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import RunGroup

LOG = "step,return\n10,1\n20,2\n"
RESUMED = "step,return\n20,5\n30,6\n"


def monitor(started, rows):
    return f'#{{"t_start": {started}, "env_id": "A-v0"}}\nr,l,t\n{rows}'


def write(folder, contents):
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def returns(folder):
    runs = read_group(folder).runs
    return {run.label: run.curves["episode_return"].values.tolist() for run in runs}


def test_loose_files_are_a_run_each_even_with_equal_content(tmp_path):
    write(tmp_path, {"seed10.csv": LOG, "seed2.CSV": LOG, "other/log.csv": LOG})
    assert [(run.label, run.seed) for run in read_group(tmp_path).runs] == [
        ("other", None),
        ("seed2.CSV", 2),
        ("seed10.csv", 10),
    ]


def test_one_run_s_loose_monitor_files_merge_by_absolute_time(tmp_path):
    first, second = monitor(100, "1,10,1\n3,10,5\n"), monitor(102, "2,20,1\n4,20,4\n")
    write(tmp_path, {"0.monitor.csv": first, "1.monitor.csv": second, "x.csv": LOG})
    assert returns(tmp_path) == {"0.monitor.csv": [1, 2, 3, 4], "x.csv": [1, 2]}


def test_a_run_s_files_continue_each_other_and_add_metrics(tmp_path):
    write(tmp_path / "run", {"b.csv": LOG, "a.csv": RESUMED, "x.jsonl": '{"step": 5, "kl": 1}\n'})
    assert returns(tmp_path) == {"run": [1, 5, 6]}
    assert "kl" in read_group(tmp_path).runs[0].curves


def test_parts_of_a_run_in_folders_merge(tmp_path):
    write(tmp_path, {"run/part1/log.csv": LOG, "run/part2/log.csv": RESUMED})
    assert returns(tmp_path) == {"run": [1, 5, 6]}


def test_seeds_two_folders_down_are_not_taken_for_restarts(tmp_path):
    names = [f"{env}/{seed}" for env in ("acrobot", "cartpole") for seed in (0, 1)]
    write(tmp_path, {f"{name}/progress.csv": LOG for name in names})
    assert list(returns(tmp_path)) == names


def test_an_evaluation_file_is_not_a_restart_of_training(tmp_path):
    write(tmp_path, {"run/train.csv": LOG, "run/eval.csv": RESUMED})
    (run,) = read_group(tmp_path).runs
    assert run.curves["episode_return"].values.tolist() == [1, 2]
    assert run.curves["eval_return"].values.tolist() == [5, 6]


def test_other_files_are_passed_over(tmp_path, capsys):
    others = {
        "config.json": '{\n"steps": 5\n}',
        "notes.txt": "hello",
        "._a.csv": "\0\5",
        ".ipynb_checkpoints/a.csv": LOG,
        "people.csv": "name,age\nx,3\n",
    }
    write(tmp_path, {"a.csv": LOG, **others})
    (tmp_path / "loop").symlink_to(tmp_path)
    assert list(returns(tmp_path)) == ["a.csv"]
    assert "passed over" in capsys.readouterr().err


@pytest.mark.parametrize("content", ["", "step,return\n", "x,return\n1,2\n", LOG + "3,oops\n4,4\n"])
def test_a_broken_seed_stops_the_group_rather_than_going_missing(tmp_path, content):
    write(tmp_path, {"0/log.csv": LOG, "1/log.csv": content})
    with pytest.raises(UsageError, match=str(tmp_path / "1")):
        read_group(tmp_path)


def test_a_summary_beside_a_run_s_log_is_passed_over(tmp_path):
    write(tmp_path, {"0/log.csv": LOG, "0/summary.csv": "mean_reward,std\n5,1\n"})
    assert returns(tmp_path) == {"0": [1, 2]}
    assert list(read_run(tmp_path / "0").curves) == ["episode_return", "return"]


@pytest.mark.parametrize(
    "files",
    [
        {"progress.csv": LOG, "monitor.csv": monitor(1, "1,10,1\n")},
        {"progress.csv": LOG, "result.json": '{"step": 10, "return": 1}\n', "params.json": "{}"},
        {"train.csv": LOG, "eval.csv": RESUMED},
        {"train/log.csv": LOG, "eval/log.csv": RESUMED},
        {"seed0_train.csv": LOG, "seed0_eval.csv": RESUMED},
        {
            "0.monitor.csv": monitor(1, "1,10,1\n2,10,2\n"),
            "train_eval/0.monitor.csv": monitor(5, ""),
        },
    ],
)
def test_one_training_run_is_one_run_however_many_files_it_wrote(tmp_path, files):
    assert list(returns(write(tmp_path, files)).values()) == [[1, 2]]


def test_torchrl_s_scalars_move_from_iterations_to_frames(tmp_path):
    scalars = {"counters_total_frames": "0,600\n1,1200\n", "train/reward": "0,1.5\n1,2.5\n"}
    write(tmp_path, {f"scalars/{name}.csv": text for name, text in scalars.items()})
    (run,) = read_group(tmp_path).runs
    curve = run.curves["episode_return"]
    assert (curve.env_steps.tolist(), curve.values.tolist()) == ([600, 1200], [1.5, 2.5])


def test_the_agents_and_tasks_inside_one_run_of_a_command_are_not_runs(tmp_path):
    write(tmp_path, {"log.csv": "agent,step,return\na,10,1\nb,10,3\n"})
    assert read_run(tmp_path).curves["episode_return"].values.tolist() == [2]


@pytest.mark.parametrize(
    ("names", "size"),
    [
        (["log.csv"], files.MAX_TEXT_BYTES + 1),
        (["events.out.tfevents.1"], files.MAX_EVENT_BYTES + 1),
        ([f"{index}.csv" for index in range(21)], files.MAX_TEXT_BYTES),
    ],
)
def test_size_is_refused_before_anything_is_read(tmp_path, names, size):
    write(tmp_path, {"0-broken.csv": LOG + "3,oops\n4,4\n"})
    for name in names:
        with (tmp_path / name).open("wb") as file:
            file.truncate(size)
    with pytest.raises(UsageError, match="over the size limit"):
        read_group(tmp_path)


def test_a_run_without_logs_is_none(tmp_path):
    assert read_run(tmp_path / "missing") is None
    assert read_run(write(tmp_path, {"log.csv": "step,return\n", "args.json": "{}"})) is None


class OneGroupStore:
    def load_group(self, name, where):
        if name != "ppo":
            raise UsageError("nothing stored")
        return RunGroup("stored", ())


def test_a_path_with_logs_wins_and_needs_no_store(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"ppo/a.csv": LOG}))
    assert len(load_group("ppo", pytest.fail).runs) == 1
    for missing in ("./typo", Path("typo")):
        with pytest.raises(UsageError, match="no such file or folder"):
            load_group(missing, pytest.fail)


def test_a_folder_of_code_does_not_hide_the_group_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"ppo/train.py": "", "dqn/train.py": ""}))
    assert load_group("ppo", OneGroupStore).name == "stored"
    with pytest.raises(UsageError, match="dqn: no logs"):
        load_group("dqn", OneGroupStore)
