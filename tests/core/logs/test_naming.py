"""Each run's task, variant and seed, from columns, paths and configs."""

import hashlib
import json
from collections import Counter
from itertools import product

import pytest

from rlharness_core.logs.groups import read_group
from rlharness_core.records.errors import UsageError

LOG = "step,return\n10,1\n20,2\n"
RLKIT_VARIANT = '{{"algorithm": "{variant}", "kwargs": {{"env_name": "{task}"}}, "seed": {seed}}}'
ZOO_ARGUMENTS = """\
!!python/object/apply:collections.OrderedDict
- - - algo
    - {variant}
  - - env
    - {task}
  - - seed
    - {seed}
"""


def write(folder, template, variants=("",), tasks=("",), content=LOG):
    for index, (variant, task, seed) in enumerate(product(variants, tasks, range(3))):
        values = {"variant": variant, "task": task, "seed": seed, "index": index}
        path = folder / template.format(**values, id=hashlib.md5(bytes([index])).hexdigest()[:8])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content(**values) if callable(content) else content)


def cells(folder, layout=None):
    return Counter((run.variant, run.env) for run in read_group(folder, layout).runs)


def three_each(variants, tasks):
    return dict.fromkeys(product(variants, tasks), 3)


@pytest.mark.parametrize(
    "tasks", [("Hopper-v4", "MiniGrid-Empty-5x5-v0"), ("push-wall", "head-stand")]
)
@pytest.mark.parametrize(
    "template",
    [
        "{task}/seed{seed}/progress.csv",
        "{task}/seed_{seed}.csv",
        "{task}/{seed}.csv",
        "{task}/run{index}/log.csv",
        "{task}/{id}/log.csv",
        "{task}/PPO_{seed}/progress.csv",
        "seed{seed}/{task}/progress.csv",
        "seed{seed}/{task}.csv",
        "{task}_seed{seed}.csv",
        "{task}_{seed}.csv",
        "{task}-s{index}.csv",
        "{seed}_{task}.csv",
        "{task}_{seed}_log.csv",
        "{task}/eval_{seed}.csv",
        "task={task},seed={seed}/log.csv",
        "ppo_{task}_seed{seed}.csv",
        "{task}__ppo__{seed}__17000000{index:02}/progress.csv",
        "2024-03-1{seed}/{task}/2024-03-01_12-00-{index:02}/progress.csv",
    ],
)
def test_tasks_in_paths_are_never_pooled(tmp_path, template, tasks):
    write(tmp_path, template, tasks=tasks)
    assert cells(tmp_path) == three_each([None], tasks)


@pytest.mark.parametrize("tasks", [("Hopper-v4", "Ant-v4"), ("push", "stack")])
@pytest.mark.parametrize(
    "template",
    [
        "{variant}/{task}/seed{seed}.csv",
        "{task}/{variant}/{variant}_s{index}/progress.txt",
        "{variant}_{task}_{seed}.csv",
        "{task}/{variant}-seed{seed}.csv",
    ],
)
def test_variants_and_tasks_in_paths(tmp_path, template, tasks):
    write(tmp_path, template, ("DrQ-v2", "td3"), tasks)
    assert cells(tmp_path) == three_each(("DrQ-v2", "td3"), tasks)


@pytest.mark.parametrize("variants", [("lr=0.1", "lr=0.3"), ("64", "128"), ("ours", "plain")])
def test_settings_in_folders_are_variants(tmp_path, variants):
    write(tmp_path, "{variant}/seed{seed}.csv", variants)
    assert cells(tmp_path) == three_each(variants, [None])


@pytest.mark.parametrize(
    "names",
    [
        ["a.csv", "b.csv", "c.csv"],
        ["brave-sun-1/log.csv", "calm-sea-2/log.csv", "wild-fog-3/log.csv"],
        ["machine1/seed0.csv", "machine1/seed1.csv", "machine2/seed2.csv"],
        ["myrun_1.csv", "myrun_2.csv", "myrun_10.csv"],
        ["cartpole_a.csv", "cartpole_b.csv", "cartpole_c.csv"],
        ["log.csv", "log (1).csv", "log (2).csv"],
        [f"Model-v2_seed{seed}.csv" for seed in range(3)],
    ],
)
def test_names_that_only_tell_seeds_apart(tmp_path, names):
    for name in names:
        write(tmp_path, name)
    assert cells(tmp_path) == {(None, None): 3}


def test_unclear_levels_are_refused_and_a_layout_settles_them(tmp_path):
    write(tmp_path, "{task}/{variant}/seed{seed}.csv", ("foo", "bar"), ("push", "stack"))
    with pytest.raises(UsageError, match=r"not clear whether the tasks are .* --layout"):
        cells(tmp_path)
    assert cells(tmp_path, "{task}/{variant}") == three_each(("foo", "bar"), ("push", "stack"))
    assert cells(tmp_path, "{task}/*/seed{seed}") == {(None, "push"): 6, (None, "stack"): 6}
    for layout, message in [("{task}/run{seed}", "does not fit"), ("{tusk}", "not {tusk}")]:
        with pytest.raises(UsageError, match=message):
            cells(tmp_path, layout)


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("config.json", '{{"algo": "{variant}", "env_id": "{task}", "seed": {seed}}}'.format),
        ("variant.json", RLKIT_VARIANT.format),
        (".hydra/config.yaml", "agent:\n  name: {variant}\ntask: {task}\nseed: {seed}\n".format),
        ("inner/args.yml", ZOO_ARGUMENTS.format),
    ],
)
def test_the_config_beside_a_log(tmp_path, name, config):
    variants, tasks = ("foo", "bar"), ("push", "stack")
    write(tmp_path, "{id}/progress.csv", variants, tasks)
    write(tmp_path, f"{{id}}/{name}", variants, tasks, config)
    assert cells(tmp_path) == three_each(variants, tasks)
    assert {run.seed for run in read_group(tmp_path).runs} == {0, 1, 2}


def test_the_same_seeds_under_two_configs_are_two_variants(tmp_path):
    def config(variant, seed, index, **_):
        return json.dumps({"lr": variant, "seed": seed, "folder": f"/runs/{index}"})

    write(tmp_path, "{id}/progress.csv", (0.1, 0.3))
    write(tmp_path, "{id}/config.json", (0.1, 0.3), content=config)
    assert cells(tmp_path) == three_each(("lr=0.1", "lr=0.3"), [None])


def test_a_config_that_expands_without_end_is_cut_short(tmp_path):
    levels = [
        f"a{n}: &a{n} {{{', '.join(f'k{k}: *a{n - 1}' for k in range(30))}}}" for n in range(1, 12)
    ]
    write(tmp_path, "run/log.csv")
    write(tmp_path, "run/config.yaml", content="\n".join(["env: push", "a0: &a0 x", *levels]))
    assert cells(tmp_path) == {(None, "push"): 1}


@pytest.mark.parametrize(
    ("header", "variants"),
    [
        ("agent,task", ("foo", "bar")),
        ("Algorithm,Game", ("foo", "bar")),
        ("variant,env_id", ("1", "2")),
        ("lr,task", ("lr=0.1", "lr=0.3")),
    ],
)
def test_variants_and_tasks_in_columns(tmp_path, header, variants):
    rows = product(variants, ("push", "stack"), range(3), (10, 20))
    lines = [f"{v.removeprefix('lr=')},{task},{seed},{step},1" for v, task, seed, step in rows]
    (tmp_path / "all.csv").write_text("\n".join([f"{header},seed,step,return", *lines, ""]))
    assert cells(tmp_path / "all.csv") == three_each(variants, ("push", "stack"))


def test_a_file_of_seeds_for_each_task_in_a_folder_for_each_agent(tmp_path):
    rows = "".join(f"{step},1,{seed}\n" for seed in range(3) for step in (10, 20))
    write(
        tmp_path,
        "{variant}/{task}.csv",
        ("sac", "mine"),
        ("lift", "lift-2"),
        f"step,reward,seed\n{rows}",
    )
    assert cells(tmp_path) == three_each(("sac", "mine"), ("lift", "lift-2"))


def test_a_name_that_was_typed_in_two_ways_is_one_variant(tmp_path):
    names = ["Café", "Café", "CAFE\u0301", "café.", "mean", "mean"]
    rows = "".join(f"{name},{seed},10,1\n" for seed, name in enumerate(names))
    (tmp_path / "all.csv").write_text(f"agent,seed,step,return\n{rows}")
    assert cells(tmp_path / "all.csv") == {("Café", None): 4, ("mean", None): 2}


def test_one_run_on_each_of_several_unknown_tasks(tmp_path, capsys):
    write(tmp_path / "seeded", "{task}/seed0/log.csv", tasks=("push", "stack"))
    assert cells(tmp_path / "seeded") == {(None, "push"): 1, (None, "stack"): 1}
    write(tmp_path / "bare", "{task}.csv", tasks=("push", "stack"))
    assert cells(tmp_path / "bare") == {(None, None): 2}
    assert "push and stack are read as seeds" in capsys.readouterr().err
    assert cells(tmp_path / "bare", "{task}") == {(None, "push"): 1, (None, "stack"): 1}
