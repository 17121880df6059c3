"""Whole audits. Faults of different properties share one, which also shows that they stay apart."""

import subprocess
import sys

import pytest

import rlharness
from rlharness_core.checking.audit import auditing
from rlharness_core.checking.audit.properties import PROPERTIES
from tests.core.checking.audit.trainers import DQN, ENSEMBLE, PPO, REINFORCE
from tests.support import PYTHON, cli_json, commit

COMMAND = [PYTHON, "train.py", "{seed}"]
CREDIT = ("time-limit", "termination", "boundary")
MASK = "torch.tensor(~terminated)"


def write(folder, source, *edits):
    for old, new in edits:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    (folder / "train.py").write_text(source)


def audit(folder, source, *edits, only=PROPERTIES, python=PYTHON):
    write(folder, source, *edits)
    allow = [name for name in PROPERTIES if name not in only]
    return rlharness.audit(command=[python, *COMMAND[1:]], folder=folder, allow=allow)


def having(result, status):
    return {each.name: each.evidence for each in result.properties if each.status == status}


def test_a_correct_trainer_outside_of_git_is_sound_and_its_folder_stays_as_it_was(tmp_path):
    write(tmp_path, PPO + "open('log.txt', 'w').write('done')\n")
    code, answer = cli_json(tmp_path, "audit", "--", *COMMAND)
    assert (code, answer["verdict"]) == (0, "sound")
    statuses = {each["name"]: each["status"] for each in answer["properties"]}
    assert statuses == dict.fromkeys(PROPERTIES, "holds"), answer["properties"]
    assert answer["reach"]["factor"] == pytest.approx(0.9 * 0.8, abs=1e-3)
    assert {path.name for path in tmp_path.iterdir()} == {"train.py", ".rlharness"}
    assert "Which steps one reward reaches" in (tmp_path / answer["report"]).read_text("utf-8")


def test_five_faults_are_named_and_the_other_properties_hold(tmp_path):
    commit(tmp_path, {"train.py": PPO})
    write(
        tmp_path,
        PPO,
        (MASK, "torch.tensor(~ended)"),
        ("(obs, action, score,", "(obs, action.clamp(-2, 2), score,"),
        ("seed=2 * seed)", "seed=[seed, seed])"),
        ("observe(rows[None])", "observe(rows[None], True)"),
        ("rollout / ROLLOUTS", "rollout / 1.5"),
    )
    code, answer = cli_json(tmp_path, "audit", "--", *COMMAND)
    assert (code, answer["verdict"]) == (1, "faulty")
    found = {each["name"]: each for each in answer["properties"]}
    held = {name for name in found if found[name]["status"] != "violated"}
    assert held == {"termination", "boundary"}, found
    assert {found[name]["status"] for name in held} == {"holds"}
    assert "-3.3e-4 at optimizer step 5" in found["optimizer"]["evidence"]
    assert "--allow time-limit" in found["time-limit"]["advice"]


def test_four_other_faults(tmp_path):
    result = audit(
        tmp_path,
        PPO,
        (MASK, "torch.tensor(truncated | ~terminated)"),
        ("int(sys.argv[1])", "7"),
        ("    critic.train()\n", ""),
        ("log_std.exp()", "log_std.exp().detach()"),
    )
    found = having(result, "violated")
    assert set(found) == {"termination", "seeding", "evaluation", "optimizer"}, result.properties
    assert "on the time limit" in found["termination"] and "same updates" in found["seeding"]
    assert "Dropout" in found["evaluation"] and "log_std" in found["optimizer"]


def test_bootstrapping_from_the_next_episode_without_a_seed(tmp_path):
    edits = ("observe(last)", "observe(rows)"), (MASK, "1"), ("torch.manual_seed(seed)", "")
    found = having(audit(tmp_path, PPO, *edits, only=(*CREDIT, "seeding")), "violated")
    assert set(found) == {"time-limit", "termination", "seeding"}
    assert "initial_parameters" in found["seeding"]


@pytest.mark.parametrize(
    ("edits", "evidence"),
    [
        ([("torch.tensor(~ended)))", f"{MASK}))")], "after a time limit"),
        ([("G.flatten(0, 1)", "G.T.flatten(0, 1)")], "another environment"),
    ],
    ids=["trace", "flattening"],
)
def test_credit_that_crosses_a_boundary(tmp_path, edits, evidence):
    result = audit(tmp_path, PPO, *edits, only=["boundary"])
    assert evidence in having(result, "violated").get("boundary", ""), result.properties


def test_training_on_the_step_in_which_gymnasium_1_resets(tmp_path):
    edits = ("SameStep", "NextStep"), ("info[FINAL][at]", "rows[at]")
    result = audit(tmp_path, PPO, *edits, only=["boundary"], python=sys.executable)
    assert "last observation is trained on" in having(result, "violated")["boundary"]


def test_a_normaliser_and_shaping_by_the_last_observation_are_not_accused(tmp_path):
    result = audit(
        tmp_path,
        PPO,
        ("torch.tensor(reward).float()", "torch.tensor(reward + last[:, 0]).float()"),
        ("    G = T - V\n", "    G = (T - T.mean()) / T.std() - V\n"),
        only=CREDIT,
    )
    assert (result.verdict, set(having(result, "holds"))) == ("sound", {"termination"})
    untested = having(result, "not-tested")
    assert "move together" in untested["time-limit"] and "move together" in untested["boundary"]


def test_three_step_returns_from_prioritised_replay(tmp_path):
    result = audit(tmp_path, DQN, only=CREDIT)
    assert set(having(result, "holds")) == set(CREDIT), result.properties
    assert (result.reach.steps, result.reach.factor) == (2, pytest.approx(0.9, abs=1e-3))
    result = audit(tmp_path, DQN, ("if ended:", "if terminated:"), only=["boundary"])
    assert "after a time limit" in having(result, "violated")["boundary"]


def test_a_method_that_never_bootstraps_is_not_asked_to_at_a_time_limit(tmp_path):
    result = audit(tmp_path, REINFORCE, only=(*CREDIT, "on-policy", "evaluation"))
    assert result.verdict == "sound"
    assert set(having(result, "holds")) == {"boundary"}
    for name in ("time-limit", "termination"):
        assert "no target depends" in having(result, "not-tested")[name]


def test_a_critic_that_starts_at_zero_still_shows_a_missing_mask(tmp_path):
    zero = "nn.init.zeros_(critic[-1].weight)\nlog_std ="
    result = audit(tmp_path, PPO, ("log_std =", zero), (MASK, "1"), only=CREDIT[:2])
    assert set(having(result, "violated")) == {"termination"}, result.properties


def test_a_ratio_that_is_off_for_few_samples_and_is_reshaped_before_its_clip(tmp_path):
    # σ = 1 and a bound of 2 clip one action in twenty, and the first minibatch has two.
    edits = (
        ("torch.ones(1)", "torch.zeros(1)"),
        (".split(32)", ".split(2)"),
        ("P[batch]).exp()", "P[batch]).exp().reshape(-1, 1).transpose(0, 1)"),
    )
    assert having(audit(tmp_path, PPO, *edits, only=["on-policy"]), "holds")
    clipped = ("(obs, action, score,", "(obs, action.clamp(-2, 2), score,")
    result = audit(tmp_path, PPO, *edits, clipped, only=["on-policy"])
    assert "with the weights unchanged" in having(result, "violated")["on-policy"]


def test_rewards_that_all_come_from_the_first_environment(tmp_path):
    result = audit(tmp_path, PPO, ("tensor(reward)", "tensor(reward[[0, 0]])"), only=["boundary"])
    assert "another environment" in having(result, "violated")["boundary"]


def test_an_ensemble_under_vmap_that_is_given_the_action_first(tmp_path):
    result = audit(tmp_path, ENSEMBLE, only=CREDIT)
    assert set(having(result, "holds")) == set(CREDIT), result.properties
    result = audit(tmp_path, ENSEMBLE, ("0.9 * ~T", "0.9"), only=["termination"])
    assert having(result, "violated")


def test_a_crash_under_the_script_is_no_fault_and_is_quoted(tmp_path):
    picky = ("    steps.append(", "    assert reward == 1, 'no such reward'\n    steps.append(")
    result = audit(tmp_path, DQN, picky, only=["boundary"])
    assert result.verdict == "inconclusive"
    assert having(result, "not-tested")["boundary"].endswith("AssertionError: no such reward")


def test_a_trainer_that_draws_from_something_unseeded_is_repeated_more_often(tmp_path):
    assert "bit for bit, " in having(audit(tmp_path, DQN, only=["seeding"]), "holds")["seeding"]
    unused = ("obs, steps, priorities =", "env.action_space.sample()\nobs, steps, priorities =")
    assert "7 times" in having(audit(tmp_path, DQN, unused, only=["seeding"]), "holds")["seeding"]


def test_nan_is_a_fault_also_if_the_trainer_crashes_on_it(tmp_path):
    result = audit(tmp_path, PPO, (".split(32)", ".split(63)"), only=["optimizer"])
    assert "NaN" in having(result, "violated")["optimizer"]


CLEARED = "    optimizer.zero_grad({})\n    optimizer.step()"
BY_HAND = """\
    for each in actor.parameters():
        each.data -= 1e-3 * each.grad
    actor.zero_grad()
    optimizer.step()"""


@pytest.mark.parametrize(
    ("step", "status"),
    [(CLEARED.format(""), "violated"), (CLEARED.format(False), "not-tested"), (BY_HAND, "holds")],
    ids=["cleared", "zeroed", "by-hand"],
)
def test_a_parameter_is_idle_only_if_nothing_moves_it(tmp_path, step, status):
    result = audit(tmp_path, REINFORCE, ("    optimizer.step()", step), only=["optimizer"])
    assert "optimizer" in having(result, status), result


def test_a_trainer_that_fails_is_an_error_and_its_secret_stays_hidden(tmp_path):
    write(tmp_path, "import sys; sys.exit('no data for ' + sys.argv[2])")
    code, answer = cli_json(tmp_path, "audit", "--", *COMMAND[:2], "--token", "hunter2-hunter2")
    assert (code, answer["verdict"]) == (2, "error")
    assert "no data for" in answer["output"]
    assert "hunter2" not in str(answer) + (tmp_path / answer["report"]).read_text("utf-8")


def test_bad_input_is_refused_before_any_run(tmp_path, monkeypatch):
    def refusal(**options):
        with pytest.raises(rlharness.UsageError) as error:
            rlharness.audit(command=COMMAND, folder=tmp_path, **options)
        return str(error.value)

    assert "time-limit" in refusal(allow="timelimit")
    assert "no option 'base'" in refusal(base="HEAD")
    assert "one seed" in refusal(seeds="0-3")
    write(tmp_path, PPO)
    monkeypatch.setattr(auditing, "MOST_BYTES", 10)
    assert "to copy" in refusal()


def test_the_fixture_fails_a_test_with_the_evidence(tmp_path):
    write(tmp_path, PPO, ("rollout / ROLLOUTS", "rollout / 1.5"))
    allow = [name for name in PROPERTIES if name != "optimizer"]
    test = f"def test(rlharness_audit):\n    rlharness_audit(command={COMMAND}, allow={allow})\n"
    (tmp_path / "test_it.py").write_text(test)
    command = [sys.executable, "-m", "pytest", "-m", "rlharness"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "the learning rate is -3.3e-4" in done.stdout
