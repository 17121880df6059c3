"""Dreamer's score files, packed logs, and logs whose names or rows could be mixed up."""

import gzip
import json

import numpy as np
import pytest
from tensorboard.summary import Writer

from rlharness_core.logs import files
from rlharness_core.logs.groups import read_group
from rlharness_core.records.errors import UsageError
from rlharness_core.records.metric_names import axis_of

RUNS = [
    {"task": task, "method": "ours", "seed": seed, "xs": [0.0, 1e3, 2e3], "ys": [None, seed, 7.5]}
    for task in ("dmc_cup", "dmc_dog")
    for seed in (0, 1)
]


def read(path, content):
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return read_group(path).runs


def points(run, name="episode_return"):
    return dict(zip(run.curves[name].env_steps.tolist(), run.curves[name].values, strict=True))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("scores.json", RUNS),
        ("scores.json.gz", RUNS),
        ("scores.jsonl", "\n".join(map(json.dumps, RUNS)).encode()),
        ("scores.json.gz", json.dumps(RUNS, indent=2).encode("utf-16")),
    ],
)
def test_each_record_is_a_run(tmp_path, name, content):
    runs = read(tmp_path / name, content)
    assert [(r.env, r.variant, r.seed, points(r)) for r in runs] == [
        (one["task"], "ours", one["seed"], {1000: one["seed"], 2000: 7.5}) for one in RUNS
    ]


def test_records_without_seeds_stay_apart(tmp_path):
    runs = read(tmp_path / "a.json", [{**one, "seed": None} for one in RUNS])
    assert [(run.variant, points(run)[1000]) for run in runs] == [("ours", 0), ("ours", 1)] * 2


@pytest.mark.parametrize(
    "broken", [{"ys": [1]}, {"xs": [], "ys": []}, {"ys": [None] * 3}, {"ys": 3}]
)
def test_a_broken_run_does_not_go_missing(tmp_path, broken):
    with pytest.raises(UsageError, match="record 2: a run needs one score in `ys` for each step"):
        read(tmp_path / "a.json", [RUNS[0], RUNS[1] | broken])


def test_a_run_without_its_task_is_not_given_the_one_above(tmp_path):
    with pytest.raises(UsageError, match="record 3: unlike others, it has no task"):
        read(tmp_path / "a.json", [*RUNS[:2], RUNS[2] | {"task": ""}])


def test_packed_logs_are_found_in_a_folder_and_count_once(tmp_path):
    for name in ("seed0.csv", "seed0.csv.gz", "seed1.csv.gz"):
        read(tmp_path / name, b"step,return\r\n1,2\r\n")
    assert [(run.seed, points(run)) for run in read_group(tmp_path).runs] == [
        (0, {1: 2}),
        (1, {1: 2}),
    ]


def test_a_packed_file_that_is_cut_off_or_too_large_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "a.json.gz"
    path.write_bytes(gzip.compress(json.dumps(RUNS).encode())[:-20])
    with pytest.raises(UsageError, match="cannot be unpacked"):
        read_group(path)
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 1000)
    with pytest.raises(UsageError, match="unpacks to over the size limit"):
        read(path, RUNS * 50)


@pytest.mark.parametrize("tags", [("Loss", "loss"), ("loss", "Loss")])
def test_names_that_differ_in_case_alone_are_never_merged(tmp_path, tags):
    writer = Writer(str(tmp_path))
    for value, tag in enumerate(tags):
        writer.add_scalar(tag, value, 5)
    writer.close()
    (run,) = read_group(tmp_path).runs
    assert [points(run, tag) for tag in tags] == [{5: 0}, {5: 1}]
    with pytest.raises(UsageError, match="two different keys are named 'loss'"):
        read(tmp_path / "a.json", [{"step": 5, tags[0]: 0, tags[1]: 1}])


@pytest.mark.parametrize(("rows", "rates"), [(4, [0.5] * 4), (2, None)])
def test_success_rates_need_a_row_for_each_evaluation(tmp_path, rows, rates):
    path = tmp_path / "evaluations.npz"
    np.savez(path, timesteps=[1, 2, 3, 4], results=np.ones((4, 2)), successes=[[1, 0]] * rows)
    (run,) = read_group(path).runs
    found = run.curves.get("eval/success_rate")
    assert (found and found.values.tolist()) == rates
    assert points(run, "eval_return") == dict.fromkeys([1, 2, 3, 4], 1)


@pytest.mark.parametrize(
    ("name", "content", "axis"),
    [
        ("trainer_state.json", {"log_history": [{"step": 1, "reward": 2}]}, "optimizer steps"),
        ("a.csv", b"step,epoch,learning_rate,grad_norm,reward\n1,0.1,1,1,2\n", "optimizer steps"),
        ("a.csv", b"iteration,reward\n1,2\n", "iterations"),
        ("a.csv", b"step,epoch,reward\n1,1,2\n", "env steps"),
    ],
)
def test_an_axis_is_named_by_what_it_counts(tmp_path, name, content, axis):
    assert axis_of(read(tmp_path / name, content)) == axis
