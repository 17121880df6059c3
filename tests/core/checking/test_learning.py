"""The test over seeds, on trainers whose curves are known: up to `TOP` in a fifth of the run."""

import sys

import pytest

from rlharness_core.checking.gather.learning import judge_learning, planned_seeds
from rlharness_core.checking.gather.sides import Side
from rlharness_core.checking.model.options import build_request
from rlharness_core.checking.model.request import CheckRequest
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.records.errors import UsageError
from rlharness_core.sources.versions import VersionStore
from rlharness_core.tracking.store import open_store
from tests.support import commit

CURVE = """
import random
def value(index, seed, env):
    top = {top}
    return (top + random.Random(seed).uniform(-5, 5)) * min(index / 4, 1)
"""
SCRIPT = """
import sys, curve
seed, out, env = int(sys.argv[1]), *sys.argv[2:]
rows = [f"{index + 1},{curve.value(index, seed, env)}" for index in range(21)]
open(out + "/log.csv", "w").write("\\n".join(["step,return", *rows, ""]))
"""
TRAINER = """
import dataclasses, curve
class Trainer:
    @dataclasses.dataclass(frozen=True)
    class Config:
        env: str = "CartPole-v1"
        total_env_steps: int = 21
    def __init__(self, config, seed):
        self.env, self.seed, self.env_steps = config.env, seed, 0
    def update(self):
        self.env_steps += 1
        return {"episode_return": curve.value(self.env_steps - 1, self.seed, self.env)}
    def policy(self):
        return lambda observation: 0
    def state_dict(self):
        return {"env_steps": self.env_steps}
    def load_state_dict(self, state):
        self.env_steps = state["env_steps"]
"""
COMMAND = (sys.executable, "-S", "train.py", "{seed}", "{out}", "{env}")
EXPERIMENT = Experiment("toy", "toy:Trainer", {}, eval_episodes=0)


@pytest.fixture
def judge(tmp_path, monkeypatch):
    """Judge a head whose top is the expression `top` against a base's, by default 500."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    def side(label, top, command, repository):
        tree = tmp_path / label
        tree.mkdir(exist_ok=True)
        files = {"curve.py": CURVE.format(top=top), "train.py": SCRIPT, "toy.py": TRAINER}
        for name, text in files.items():
            (tree / name).write_text(text)
        experiment = None if command else EXPERIMENT
        commit(tree)
        version = VersionStore(tree, tree.with_name(f"{tree.name}-objects")).of_commit("HEAD")
        version.store.repository = repository or tree
        return Side(label, label, version, tree, (".",), ".", None, experiment, command)

    def run(top, *, base_top=500, command=COMMAND, store=None, **options):
        request = CheckRequest(command=command, require="no-worse", **options)
        tops = {"base": base_top, "head": top}
        sides = [side(*each, command, options.get("folder")) for each in tops.items()]
        return judge_learning(*sides, request, store)

    return run


def test_a_harmless_change_passes_at_the_first_look_that_can_rule_out_a_collapse(judge):
    found = judge(499)
    assert (found.verdict, found.seeds) == ("no-worse", (48, 48))
    assert (found.difference, found.margin) == pytest.approx((-1, 50), abs=0.1)


def test_a_large_regression_stops_at_the_first_look_and_its_runs_are_stored(judge):
    store = open_store()
    found = judge(300, store=store, name="mine")
    assert (found.verdict, found.seeds) == ("regressed", (8, 8))
    stored = store.load_group(found.notes[-1].split()[-1])
    assert stored.name.startswith("mine-")
    assert sorted(run.seed for run in stored.runs) == list(range(8))
    assert {run.run_id for run in stored.runs} == {run.run_id for run in found.candidate.runs}


def test_listed_seeds_are_all_that_it_uses(judge):
    found = judge(500, seeds=(3, 7, 11))
    assert [run.seed for run in found.candidate.runs] == [3, 7, 11]
    assert found.verdict == "inconclusive"
    assert f"--max-seeds {found.seeds_needed}" in found.advice


def test_a_collapse_that_the_first_seeds_do_not_show(judge):
    found = judge("0 if seed % 10 == 9 else 500", command=(), max_seeds=60, jobs=2)
    assert not found.passed
    assert found.seeds == (60, 60)
    assert found.difference == pytest.approx(-50, abs=0.1)


def test_only_undecided_environments_get_more_seeds(judge):
    found = judge("500 if env == 'A-v0' else 400", envs=("A-v0", "B-v0"), margin=300, max_seeds=30)
    assert found.verdict == "no-worse"
    assert {row.env: len(row.candidate.scores) for row in found.rows} == {"A-v0": 8, "B-v0": 24}


def test_diverged_seeds_count_against_the_head(judge):
    found = judge("float('nan') if seed and index > 10 else 500", max_seeds=8)
    assert found.verdict == "regressed"
    assert sum(found.deciding.candidate.collapsed) == 7


@pytest.mark.parametrize("command", [COMMAND, ()], ids=["command", "experiment"])
def test_one_crashing_seed_is_an_error(judge, command):
    found = judge("500 + 0 / (seed - 2)", command=command, margin="90%", max_seeds=8)
    assert (found.verdict, found.passed) == ("error", False)
    assert found.summary.startswith("seed 2 of the head")
    assert "ZeroDivisionError" in found.output


def test_a_command_with_nothing_to_judge_is_an_error(judge):
    found = judge(500, command=(sys.executable, "-S", "-c", "pass"))
    assert found.verdict == "error"
    assert "under {out}" in found.advice
    assert "Pick a --metric from episode_return" in judge(500, metric="accuracy").advice


def test_a_command_that_ignores_its_seed_is_one_run(judge):
    found = judge(500, command=(*COMMAND[:3], "0", *COMMAND[4:]), margin="90%")
    assert (found.verdict, found.seeds) == ("inconclusive", (8, 8))
    assert "{seed}" in found.advice


def test_a_base_that_learns_nothing_is_given_up_early(judge):
    found = judge(0, base_top=0)
    assert (found.verdict, found.seeds) == ("inconclusive", (24, 24))
    assert "no clear gain" in found.advice


def test_a_path_into_the_repository_leads_to_each_sides_own_code(judge, tmp_path, monkeypatch):
    """As an editable install does, and from a folder other than the repository's."""
    repository = tmp_path / "repository"
    for tree, top in ((repository, 500), (tmp_path / "base", 500), (tmp_path / "head", 100)):
        (tree / "lib").mkdir(parents=True)
        (tree / "lib" / "installed.py").write_text(f"TOP = {top}")
    monkeypatch.setenv("PYTHONPATH", str(repository / "lib"))
    top = "__import__('installed').TOP"
    command = (sys.executable, *COMMAND[2:])
    found = judge(top, base_top=top, command=command, folder=repository, max_seeds=5)
    assert (found.verdict, found.difference) == ("regressed", pytest.approx(-400))


def test_a_cluster_gives_the_same_comparison(judge):
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
    with LocalCluster(n_workers=1, processes=True, **options) as cluster:
        for command in (COMMAND, ()):
            found = judge(300, command=command, cluster=cluster.scheduler_address)
            assert (found.verdict, found.seeds) == ("regressed", (8, 8))
            assert found.interval == pytest.approx(judge(300).interval)


def test_which_seeds_are_planned():
    assert planned_seeds(CheckRequest()) == list(range(96))
    assert planned_seeds(CheckRequest(max_seeds=4), [100, 1]) == [100, 1, 0, 2]
    assert planned_seeds(CheckRequest(seeds=(5, 9)), [100]) == [5, 9]
    assert planned_seeds(CheckRequest(seeds=(5, 9), max_seeds=3)) == [5, 9, 0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"margin": "-1"}, "margin"),
        ({"max_seeds": 0}, "--max-seeds"),
        ({"max_seeds": 10**9}, "--max-seeds"),
        ({"jobs": 0}, "--jobs"),
        ({"envs": ("A", "A")}, "more than once"),
        ({"envs": ("A",), "command": ("python", "train.py")}, "no {env}"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(UsageError, match=words):
        build_request(None, {"command": COMMAND, "require": "no-worse", **options})
