"""The manual's trainer keeps every promise, and each fault put into it breaks the right one."""

import re
import sys
import types

import pytest

from rlharness_core.conformance.promises import try_promises
from rlharness_core.experiments.loading import load_experiment
from rlharness_core.records.timings import is_timing
from tests.support import CHECKOUT, cli, cli_json

PAGE = (CHECKOUT / "docs" / "plugging-in.md").read_text("utf-8")
FILES = {name: text for text, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", PAGE, re.S)}
RETURN = '        return {"episode_return": sum(rewards), '
POLICY = "    def policy(self):\n"


def outcomes(monkeypatch, *edits):
    source = FILES["reinforce.py"]
    for old, new in edits:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    module = types.ModuleType("edited")
    monkeypatch.setitem(sys.modules, "edited", module)
    exec(source, vars(module))
    promises = try_promises(load_experiment({"trainer": "edited:Reinforce"}), updates=6)
    return {promise.name: promise for promise in promises}


def with_status(promises, status):
    return {name for name, promise in promises.items() if promise.status == status}


def test_the_manuals_trainer_is_short_and_keeps_every_promise(monkeypatch):
    promises = outcomes(monkeypatch)
    assert set(promises) - with_status(promises, "kept") == {"group"}
    assert len(FILES["reinforce.py"].splitlines()) <= 60
    assert "rlharness" not in FILES["reinforce.py"]
    assert re.findall(r"^\| `([a-z-]+)` \|", PAGE.split("## Testing it")[1], re.M) == list(promises)


@pytest.mark.parametrize(
    ("old", "new", "broken", "words"),
    [
        ("seed=int(torch.randint(2**31, ()))", "", "seed-repeats", "seed 0 twice"),
        ("torch.manual_seed(seed)", "torch.manual_seed(0)", "seeds-differ", "same parameters"),
        ('self.optimizer.load_state_dict(state["optimizer"])', "", "save-load", "after update 3"),
        ('torch.set_rng_state(state["random"])', "", "save-load", "after update 3"),
        ('self.env_steps = state["env_steps"]', "", "save-load", "restore env_steps"),
        ('self.actor.load_state_dict(state["parameters"])', "", "save-load", "the parameters"),
        ('"env_steps": self', '"env": self.env, "env_steps": self', "save-load", "['env']"),
        ("copy.deepcopy(self.actor)", "self.actor", "policy", "copy the weights"),
        (".argmax())", ".softmax(0).multinomial(1))", "policy", "greedy"),
        (
            POLICY,
            f"{POLICY}        self.optimizer.state.clear()\n",
            "evaluation",
            "after each update",
        ),
        ("self.optimizer.step()", "", "runs", "never change"),
        ("self.env_steps += len", "self.env_steps = len", "runs", "count all steps"),
        ("sum(rewards),", "rewards,", "runs", "episode_return = [1.0"),
        ("loss.backward()", "(loss / 0).backward(); 1 / 0", "runs", "ZeroDivisionError"),
    ],
)
def test_a_fault_breaks_its_own_promise_only(monkeypatch, old, new, broken, words):
    promises = outcomes(monkeypatch, (old, new), ("20_000", "500"))
    assert with_status(promises, "broken") == {broken}
    assert words in promises[broken].detail


def test_relying_on_the_global_generators_state_is_seen(monkeypatch):
    promises = outcomes(monkeypatch, ("torch.manual_seed(seed)", ""))
    assert promises["seed-repeats"].status == "broken"


def test_an_action_outside_the_space_is_named(monkeypatch):
    promises = outcomes(monkeypatch, (".argmax())", ".argmax()) + 2"))
    assert "is not in Discrete(2)" in promises["policy"].detail


def test_timings_nan_and_a_warm_up_are_no_faults(monkeypatch):
    extra = '"time/fps": time.perf_counter(), "variance": float("nan"), '
    promises = outcomes(
        monkeypatch,
        ("import copy", "import copy, time"),
        (RETURN, RETURN + extra),
        ("self.optimizer.step()", "self.env_steps > 300 and self.optimizer.step()"),
    )
    assert set(promises) - with_status(promises, "kept") == {"group"}


def test_a_group_that_shares_a_generator_is_seen(monkeypatch):
    group = """
class Group:
    def __init__(self, config, seeds):
        self.members = [Reinforce(config, seed) for seed in seeds]
    env_steps = property(lambda self: self.members[0].env_steps)
    def update(self):
        return [member.update() for member in self.members]
    def state_dict(self, index):
        return self.members[index].state_dict()

class Reinforce:
    group = Group
"""
    promises = outcomes(monkeypatch, ("class Reinforce:\n", group))
    assert with_status(promises, "broken") == {"group"}


@pytest.mark.parametrize(
    ("preset", "skipped"),
    [
        ("ppo-cartpole", set()),
        ("pg-cartpole", {"group"}),
        ("pg-cartpole-offline", {"seed-repeats", "save-load", "evaluation", "group"}),
    ],
)
def test_our_own_trainers(preset, skipped):
    promises = {p.name: p for p in try_promises(load_experiment(preset), updates=3)}
    assert not with_status(promises, "broken"), promises
    assert with_status(promises, "skipped") == skipped


def test_which_metrics_are_timings():
    timings = ["time/fps", "charts/SPS", "actor_blocked_seconds", "update_time", "timing/gen"]
    timings += ["env_steps_per_second", "tokens/s", "update_s", "update (s)", "train_speed"]
    others = ["episode_return", "time_limits", "time/total_timesteps", "items", "actor_loss"]
    others += ["episodes", "policy_lag", "total_timesteps"]
    of_the_task = ["V(s)", "q(s,a)", "forward_speed", "episode_duration", "survival_time"]
    assert all(map(is_timing, [*timings, "speed", "blocked_seconds"]))
    assert not any(map(is_timing, others + of_the_task))


def test_the_manuals_commands_and_a_broken_trainer_from_the_command_line(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    for line in PAGE.split("```sh\n")[1].split("```")[0].splitlines():
        done = cli(tmp_path, *line.split()[1:], "--set", "total_env_steps=300")
        assert done.returncode == 0, done.stdout + done.stderr

    (tmp_path / "same.py").write_text(FILES["reinforce.py"].replace("_seed(seed)", "_seed(0)"))
    code, answer = cli_json(tmp_path, "verify-trainer", "same:Reinforce")
    assert (code, answer["passed"]) == (1, False)
    assert [p["name"] for p in answer["promises"] if p["status"] == "broken"] == ["seeds-differ"]
