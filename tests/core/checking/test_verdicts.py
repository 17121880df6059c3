"""Refactors pass and bugs are found, at the right place."""

import subprocess

import pytest

from rlharness_core.changes.edits import FileLines
from tests.core.checking.toy import REORDERED_MEAN, codes, place
from tests.support import PYTHON, git

SPLIT = (
    "[torch.optim.Adam(agent.parameters(), lr=0.01)]",
    "[torch.optim.Adam(part.parameters(), lr=0.01) for part in agent.children()]",
)
REORDER = (
    "self.actor = actor\n        self.critic = critic",
    "self.critic = critic\n        self.actor = actor",
)
HALVED_REWARDS = "gym.wrappers.TransformReward(gym.make(env_id), lambda reward: reward / 2)"
ENTROPY = "int.from_bytes(__import__('os').urandom(3), 'big')"
EVALUATION = """
        if update == 2:
            with torch.random.fork_rng():
                other = gym.make(env_id)
                other.reset()
                for _ in range(3):
                    other.step(other.action_space.sample())
    return agent"""


def test_renaming_reordering_splitting_and_moving_is_identical(toy):
    toy.edit(*SPLIT).edit(*REORDER).edit("actor", "pi").edit("toy.returns", "toy.targets")
    toy.edit("\n    return agent", EVALUATION)
    git(toy.folder, "mv", "toy/returns.py", "toy/targets.py")
    result = toy.check(optimizer_steps=9, require="identical", require_exercised=False)
    assert (result.verdict, result.passed, result.first_divergence) == ("identical", True, None)
    assert {"evaluation_added", "cut_short", "no_time_limit"} <= codes(result)
    assert (result.observed.optimizer_steps, result.observed.env_steps) == (18, 80)
    # The continuous policy's line never runs, but a consistent rename is no edit.
    assert result.unexercised == ()


def test_reordered_arithmetic_is_rounding_with_continuous_actions_and_a_target_network(toy):
    toy.edit(*REORDERED_MEAN).edit(*SPLIT).edit(*REORDER).edit("critic", "value")
    toy.edit("slow.copy_(0.95 * slow + 0.05 * fast)", "slow.lerp_(fast, 0.05)")
    toy.edit("agent.actor(states)[..., 0]", "agent.actor(states)[..., 0] / 7 * 7")
    result = toy.check("Pendulum-v1", updates=20, require="identical")
    assert (result.verdict, result.passed) == ("rounding", False)
    assert 0 < result.replay.largest_error < result.replay.tolerance == 1e-4
    assert (result.observed.episode_ends, result.observed.time_limits) == (1, 1)


@pytest.mark.parametrize(
    ("old", "new", "signal", "index"),
    [
        ("nn.init.zeros_(layers[0].bias)", "pass", "initial_parameters", 0),
        ("env.reset(seed=seed)", "env.reset(seed=seed + 1)", "observation", 0),
        ("gym.make(env_id)", HALVED_REWARDS, "reward", 1),
        ("actions[-1].item() if", "abs(actions[-1].item() - (update == 1)) if", "action", 17),
        ("lr=0.01)", "lr=0.01, eps=1e-5)", "hyperparameter", 1),
        ("0.95 * slow + 0.05 * fast", "0.945 * slow + 0.055 * fast", "parameters", 3),
        ("range(updates)", "range(updates - 1)", "length", 11),
    ],
)
def test_each_signal_is_named_with_its_step(toy, old, new, signal, index):
    result = toy.edit(old, new).check()
    assert place(result) == ("changed", signal, index)
    assert not result.passed
    assert "head_not_repeatable" not in codes(result)


def test_a_small_bug_gives_parameter_size_and_line(toy):
    toy.edit("gamma=0.9", "gamma=0.899", "toy/returns.py")
    toy.edit("    return agent", "    agent.eval()\n    return agent")
    result = toy.check()
    assert place(result) == ("changed", "gradient", 1)
    divergence = result.first_divergence
    assert divergence.parameter.split(".")[0] in ("actor", "critic")
    assert 1e-4 < divergence.size < 0.05
    assert divergence.changed_lines == (FileLines("toy/returns.py", (1,)),)
    assert "head_not_repeatable" not in codes(result)


def test_forcing_does_not_hide_a_bug_in_the_optimizers_state(toy):
    reset = "if update == 3:\n            optimizers[0].state.clear()\n        states, actions,"
    result = toy.edit(*REORDERED_MEAN).edit("states, actions,", reset).check()
    assert place(result) == ("changed", "parameters", 7)


def test_rounding_does_not_hide_a_second_training_that_the_head_skips(toy):
    again = '    train("Acrobot-v1", 1, 1)\n'
    toy.edit("[3]))\n", f"[3]))\n{again}", "train.py")
    toy.commit().edit(again, "", "train.py").edit(*REORDERED_MEAN)
    assert place(toy.check(updates=2)) == ("changed", "length", 5)


def test_a_bug_on_one_step_is_not_taken_for_a_flip(toy):
    toy.edit(*REORDERED_MEAN)
    toy.edit("loss.backward()", "(loss * (1.002 if update == 4 and 0 in rows else 1)).backward()")
    result = toy.check()
    assert place(result)[:2] == ("changed", "gradient")
    assert result.first_divergence.index in (9, 10)


def test_a_flipped_relu_is_shown_to_be_one(toy):
    # At one step, a ReLU's input is one rounding error from zero: above on one side, below on
    # the other. It depends on the parameters, as a real near-zero input does.
    on_threshold = """\
weight = agent.critic[2].bias[0]
            if update == 3 and 0 in rows:
                loss = loss + torch.relu(weight - float(sys.argv[4]) + EPSILON)
                print("weight", repr(weight.item()))
            agent.zero_grad()"""
    toy.edit("agent.zero_grad()", on_threshold).edit("import copy", "import copy, sys\nEPSILON = 0")
    command = [PYTHON, "train.py", "CartPole-v1", "0", "6"]
    printed = subprocess.run([*command, "9"], cwd=toy.folder, capture_output=True, text=True)
    toy.commit().edit("EPSILON = 0", "EPSILON = (1 + 1e-9) - 1")
    result = toy.check(command=[*command, printed.stdout.split()[1]])
    assert result.verdict == "rounding"
    assert result.replay.explained_steps in ((7,), (8,))


def test_a_removed_branch_is_unexercised_until_episodes_are_shortened(toy):
    removed = '        elif end == "truncated":\n            following = value\n'
    toy.edit(removed, "", "toy/returns.py")
    result = toy.check(require_exercised=True)
    assert (result.verdict, result.passed) == ("inconclusive", False)
    assert result.unexercised == result.never_took_effect == (FileLines("toy/returns.py", (7,)),)
    result = toy.check(max_episode_steps=5)
    assert place(result) == ("changed", "gradient", 1)
    assert result.first_divergence.changed_lines == (FileLines("toy/returns.py", (7,)),)
    assert result.observed.time_limits == 96 // 5


def test_a_base_that_does_not_repeat_is_diagnosed_and_the_change_not_blamed(toy):
    toy.edit("np.random.seed(seed)", f"np.random.seed({ENTROPY})").commit()
    toy.edit("advantages", "errors")
    result = toy.check()
    assert place(result) == ("inconclusive", "gradient", 1)
    (warning,) = result.warnings
    assert warning.code == "base_not_repeatable"
    assert "NumPy" in warning.message


def test_a_head_that_does_not_repeat_is_changed(toy):
    result = toy.edit("env.reset(seed=seed)", "env.reset()").check()
    assert place(result) == ("changed", "observation", 0)
    assert "the head does not repeat itself" in result.summary


def test_an_evaluation_that_repeats_on_neither_side_is_left_out(toy):
    always = EVALUATION.replace("update == 2", "True").replace("gym.make(env_id)", "kept")
    toy.edit("\n    return agent", always).edit(
        "    target =", f"    kept = gym.make(env_id)\n    kept.reset(seed={ENTROPY})\n    target ="
    )
    toy.commit()
    result = toy.edit("advantages", "errors").check()
    assert result.verdict == "identical"
    assert "not_compared" in codes(result)


def test_autocast_is_judged_in_float32_and_so_are_half_weights(toy):
    toy.edit(
        "batch = torch.stack(states)[rows]",
        "batch = torch.stack(states)[rows]\n"
        + 12 * " "
        + "autocast = torch.autocast('cpu'); autocast.__enter__()",
    )
    toy.edit("agent.zero_grad()", "autocast.__exit__(None, None, None); agent.zero_grad()").commit()
    toy.edit("agent.critic(batch)[:, 0]", "agent.critic(batch)[:, 0] / 7 * 7")
    result = toy.check(updates=3)
    assert result.verdict == "rounding"
    assert "replayed_in_float32" in codes(result)
    script = """\
import quick_start, torch
weight = torch.linspace(1, 2, 50, dtype=torch.bfloat16, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)
(weight**2).sum().backward()
optimizer.step()
"""
    (toy.folder / "train.py").write_text(script)
    toy.commit().edit("weight**2", "weight / 7 * weight * 7", "train.py")
    result = toy.check()
    assert (result.verdict, result.passed) == ("rounding", True)
    assert "bfloat16" in result.warnings[0].message
    assert result.first_divergence.parameter == "weight"


def test_environments_in_subprocesses_are_replayed(toy):
    script = """\
import quick_start, sys
import gymnasium as gym, torch
if __name__ == "__main__":
    from multiprocessing import Pipe, get_context
    def work(pipe, seed):
        env = gym.make("Pendulum-v1")
        pipe.send(env.reset(seed=seed)[0])
        while True:
            pipe.send(env.step(pipe.recv())[0])
    pipes = [Pipe() for _ in range(2)]
    for seed, (_, end) in enumerate(pipes):
        get_context("fork").Process(target=work, args=(end, seed), daemon=True).start()
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for update in range(30):
        actions = model(torch.stack([torch.as_tensor(end.recv()) for end, _ in pipes]))
        def closure():
            optimizer.zero_grad()
            ((actions - 1) ** 2).sum().backward()
        optimizer.step(closure)
        for (end, _), action in zip(pipes, actions.detach().numpy()):
            end.send(action) if update < 29 else None
"""
    (toy.folder / "train.py").write_text(script)
    toy.commit().edit("for end, _ in pipes]))", "for end, _ in pipes])) / 7 * 7", "train.py")
    result = toy.check()
    assert (result.verdict, result.observed.env_steps) == ("rounding", 58)
    assert max(error for _, error in result.replay.errors["action"]) > 0


def test_faults_that_both_sides_share_are_warnings(toy):
    schedule = "optimizers[0].param_groups[0]['lr'] = 0.0 if update < 5 else -0.01\n        states,"
    toy.edit("states, actions,", f"{schedule} actions,")
    toy.edit("self.actor = actor", "self.actor, self.spare = actor, nn.Linear(1, 1)")
    toy.edit("    return agent", "    agent.critic[0].bias.data[0] = torch.nan\n    return agent")
    result = toy.commit().check(updates=7)
    messages = {warning.code: warning.message for warning in result.warnings}
    assert result.verdict == "identical"
    assert (
        "-0.01 at optimizer step 11, and negative on 4 of 14" in messages["negative_learning_rate"]
    )
    assert "zero for 10 updates from optimizer step 1" in messages["zero_learning_rate"]
    assert "spare.weight and spare.bias" in messages["no_gradient"]
    assert "critic.0.bias" in messages["non_finite"]
