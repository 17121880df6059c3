"""Whole checks of changes that the user's own command leaves asleep."""

import shlex

import pytest

import rlharness
from rlharness_core.checking.explain.text import check_json, check_text
from tests.core.checking.scripts import COMMAND, COMMENT, ROUNDING, outcome
from tests.core.checking.toy import codes
from tests.support import PYTHON

DEFAULTS = {"variations": None, "cause_seconds": None}
BANDIT = """\
import sys, torch
{settings}
torch.manual_seed(0)
weight = torch.nn.Parameter(torch.randn(3))
optimizer = torch.optim.SGD([weight], lr=0.01)
for step in range(steps):
    loss = (weight / temperature - torch.randn(3)).square().mean()
    optimizer.zero_grad(); loss.backward(); optimizer.step()
torch.save(weight.data, "weight.pt")
"""
ARGPARSE = """\
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=10)
parser.add_argument("--temperature", type=float, default=1.0)
parser.add_argument("--mode", type=int, choices=(1, 2), default=1)
parser.add_argument("--track", action="store_true")
args = parser.parse_args()
assert (args.mode, args.track) == (1, False)
steps, temperature = args.steps, args.temperature
"""
TYRO = """\
import dataclasses, tyro
@dataclasses.dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
@dataclasses.dataclass
class Args:
    sampling: Sampling
    steps: int = 10
args = tyro.cli(Args)
steps, temperature = args.steps, args.sampling.temperature
"""
HYDRA = """\
import hydra
found = []
@hydra.main(config_path=".", config_name="config", version_base=None)
def main(config):
    found.extend([config.steps, config.loss.temperature])
main()
steps, temperature = found
"""
CONFIG = "steps: 10\nsampling: {temperature: 1.0}\nloss:\n  temperature: ${sampling.temperature}\n"
PLAIN = [PYTHON, "train.py"]
NO_TEMPERATURE = ("weight / temperature", "weight")


def altered(result):
    return [str(each) for each in result.variation]


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        (ARGPARSE, "--temperature=0.7"),
        (TYRO, "--sampling.temperature=0.7"),
        (HYDRA, "sampling.temperature=0.7"),
    ],
    ids=["argparse", "tyro", "hydra"],
)
def test_a_setting_wakes_a_bug_and_the_printed_command_shows_it(script, settings, flag):
    project = script(BANDIT.format(settings=settings), {"config.yaml": CONFIG})
    result = project.edit(*NO_TEMPERATURE).check(PLAIN, **DEFAULTS)
    assert outcome(result) == ("changed", "training")
    assert result.causes[0].confirmed
    assert "variation_narrowed" not in codes(result)
    assert [(each["value"], each["was"]) for each in check_json(result)["variation"]] == [(0.7, 1)]
    assert "your own command does not show this; this one does" in check_text(result)
    words = shlex.split(result.variation_command)
    assert words[-1] == flag
    assert project.check(words[words.index("--") + 1 :]).verdict == "changed"
    assert project.check(PLAIN).verdict == "identical"


def test_a_setting_that_the_base_refuses_is_named_and_hides_no_other(script):
    project = script(BANDIT.format(settings=ARGPARSE + "assert not args.steps % 10, 'odd'"))
    result = project.edit("weight / temperature", "weight.div(temperature)").check(
        PLAIN, **DEFAULTS
    )
    assert outcome(result) == ("identical",)
    assert result.not_compared[-1].startswith("--steps 7 (")
    project.edit("weight.div(temperature)", "weight")
    assert project.check(PLAIN, variations=1).verdict == "changed"


def test_no_variation_leads_to_another_server_or_gpu(script):
    settings = ARGPARSE.replace(
        "args = ",
        """parser.add_argument("--server-port", type=int, default=8000)
parser.add_argument("--gpu-id", type=int, default=1)
parser.add_argument("--support", type=int, default=1)
VIEWER_PORT = 5555
args = """,
    )
    settings += "assert (args.server_port, args.gpu_id, VIEWER_PORT) == (80 * 100, 1, 55 * 101)"
    project = script(BANDIT.format(settings=settings)).edit("/ temperature", "/ args.support")
    result = project.check(PLAIN, variations=1)
    assert "variation_narrowed" not in codes(result)
    assert altered(result) == ["PYTHONHASHSEED=1", "--steps 7", "--temperature 0.7", "--support 2"]


def test_short_episodes_wake_a_time_limit_and_its_cause_is_found_among_other_edits(script):
    project = script(setup="critic[0].weight.data *= 2")
    project.edit("reward, fell, _, _ =", "reward, fell, late, _ =")
    project.edit("if fell:", "if fell or late:").edit("CartPole-v1", "Acrobot-v1")
    (project.folder / "train.py").write_text(
        (project.folder / "train.py").read_text().replace("Linear(4,", "Linear(6,")
    )
    project.commit().edit("5.0 * fell", "5.0 * (fell or late)").edit(
        "env.reset()", "env.reset(seed=None)"
    )
    result = project.check(**DEFAULTS)
    assert (outcome(result), altered(result)) == (
        ("changed", "training"),
        ["episodes cut at 20 steps"],
    )
    (cause,) = result.causes
    assert (cause.confirmed, cause.lines) == (True, (project.line("fell or late)", "train.py"),))
    assert "--max-episode-steps 20" in result.variation_command


BOX = """\
import gymnasium as gym, numpy as np, torch
torch.manual_seed(0)
env = gym.make("MountainCarContinuous-v0")
low, high = (torch.as_tensor(bound) for bound in (env.action_space.low, env.action_space.high))
policy = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
observation, _ = env.reset(seed=0)
for _ in range(5):
    share = policy(torch.as_tensor(observation)).sigmoid()
    action = low + (high - low) * share
    observation, reward, *_ = env.step(action.detach().numpy())
    assert np.isclose(reward, -0.1 * (2 * share.item() - 1) ** 2, atol=1e-6)
    optimizer.zero_grad(); (action**2 * reward).sum().backward(); optimizer.step()
"""


def test_a_shifted_action_box_wakes_a_bound_that_is_taken_for_granted(script):
    result = script(BOX).edit("(action**2", "((action - low - high) ** 2")
    result = result.check(PLAIN, **DEFAULTS)
    assert (result.verdict, altered(result)) == ("changed", ["a shifted action box"])
    assert not result.variation_command


OLD_VECTOR = """\
class Vector(gym.Env):
    def __init__(self, inner):
        self.single_action_space = self.action_space = inner.action_space
vector = Vector(env)
low, high = (torch"""


def test_the_box_of_a_vector_that_is_an_environment_too_is_shifted_once(script):
    text = BOX.replace("low, high = (torch", OLD_VECTOR)
    project = script(text).edit("(env.action_space.low", "(vector.action_space.low")
    assert outcome(project.check(PLAIN, variations=1)) == ("identical",)


def test_rounding_stays_rounding_under_the_variations(script):
    result = script().edit(*ROUNDING).check(**DEFAULTS)
    assert outcome(result) == ("rounding",)
    assert result.compared[-1] == "2 variations (6 alterations)"


def test_a_rename_takes_no_variation(script):
    result = script().edit("log_probs = ", "logps = ").edit("(log_probs *", "(logps *")
    assert not any("variation" in part for part in result.check(**DEFAULTS).compared)


LONG = BANDIT.format(settings="steps, temperature = 2_100, 1")
WRONG_SAVE = ("save(weight.data", "save(-weight.data")


@pytest.mark.parametrize("is_outside", [False, True])
def test_a_number_in_the_script_shortens_it_so_that_its_last_save_is_seen(script, is_outside):
    text = LONG.replace("2_100", "int(1e9)").replace("torch.save(weight.data", "keep(weight.data")
    text = text.replace("import sys, torch", "import sys, torch\nfrom keeping import keep")
    project = script(text, {"keeping.py": "from torch import save\nkeep = lambda w, f: save(w, f)"})
    path = project.folder.parent / "long.py" if is_outside else project.folder / "train.py"
    path.write_text(text)
    result = project.edit("save(w,", "save(-w,", "keeping.py").check([PYTHON, path])
    assert outcome(result) == ("changed", "saved")
    assert altered(result) == [f"1,401 for 1,000,000,000 in {path.name}"]


def test_a_trainer_that_no_setting_shortens_runs_on_to_its_end(script):
    result = script(LONG.replace("2_100", "21 * 100")).edit(*WRONG_SAVE).check(PLAIN)
    assert (*outcome(result), result.variation) == ("changed", "saved", ())


def test_an_edited_number_beyond_the_budget_is_reached(script):
    assert script(LONG).edit("2_100", "2_050").check(PLAIN, **DEFAULTS).verdict == "changed"


def test_an_end_that_never_comes_is_no_pass_until_a_budget_is_given(script):
    project = script(LONG.replace("2_100", "10**9")).edit(*WRONG_SAVE)
    result = project.check(PLAIN, max_seconds=1)
    assert (result.verdict, "--optimizer-steps 2000" in result.advice) == ("inconclusive", True)
    assert project.check(PLAIN, optimizer_steps=20, allow="unexercised").verdict == "identical"


UNUSED = {"other.py": "def f(x):\n    return x\n", "requirements.txt": "torch==2.4.0\n"}


@pytest.mark.parametrize(
    "edit", [("return x", "return -x", "other.py"), ("2.4.0", "2.6.0", "requirements.txt")]
)
def test_a_change_of_which_nothing_ran_is_no_pass(script, edit):
    project = script(files=UNUSED).edit(*edit)
    result = project.check()
    assert (result.verdict, edit[2] in result.summary) == ("inconclusive", True)
    assert project.check(allow="unexercised").passed


def test_docs_and_tests_alone_pass_with_one_pair_of_runs(script):
    project = script(files={"README.md": "old", "tests/test_it.py": "assert 1"})
    project.edit("old", "new", "README.md").edit("1", "2", "tests/test_it.py")
    result = project.check(base=None, **DEFAULTS)
    assert result.passed
    assert not any("variation" in part for part in result.compared)


def test_one_build_of_a_changed_source_is_no_pass_although_other_edits_ran(script):
    project = script(
        files={"reward.c": "int reward = 1;"}, setup="open('data/lib.so', 'rb').read()"
    )
    (project.folder / "data").mkdir()
    (project.folder / "data/lib.so").write_bytes(b"built")
    result = project.edit("1", "2", "reward.c").edit(*ROUNDING).check(with_ignored="data")
    assert (result.verdict, result.stale_sources) == ("inconclusive", ("reward.c",))


@pytest.mark.parametrize("stray", [None, "notes.log"])
def test_a_change_that_is_committed_is_not_compared_with_itself(script, stray):
    project = script().edit("5.0 * fell", "fell").commit()
    if stray:
        (project.folder / stray).write_text("Left by a run.")
    result = project.check(base=None)
    assert (result.verdict, "--base HEAD~1" in result.advice) == ("error", True)


ALGORITHMS = """\
def a(x):
    return x + x
def b(x):
    return x * x
def c(x):
    return x
"""


def test_each_value_is_checked_and_the_change_has_to_run_in_one_of_them(script):
    step = "import algorithms; print(getattr(algorithms, sys.argv[3])(update))"
    project = script(files={"algorithms.py": ALGORITHMS}, each_update=step)
    project.edit("x + x", "2 * x", "algorithms.py").edit(
        "return x\n", "return +x\n", "algorithms.py"
    )

    def check(values):
        options = {"variations": 0, "each": {"algo": values}, "folder": project.folder}
        return rlharness.check(command=[*COMMAND, "{algo}"], **options)

    result = check("a,b")
    assert [(each.name, each.verdict) for each in result.checks] == [
        ("algo=a", "identical"),
        ("algo=b", "identical"),
    ]
    assert check_text(result).splitlines()[-1].endswith("never ran: algorithms.py:6")
    project.edit("x * x", "x * x * x", "algorithms.py")
    result = check(["a", "b"])
    assert (result.verdict, result.name, result.checks[0].passed) == ("changed", "algo=b", True)


def test_secrets_among_the_values_name_no_check(script, capfd):
    project, keys = script().edit(*COMMENT), ["made-up-key-one", "made-up-key-two"]
    command = [*COMMAND, "--api-key", "{account}"]
    result = rlharness.check(command=command, each={"account": keys}, folder=project.folder)
    assert [each.name for each in result.checks] == [
        "account=<secret:API_KEY> #1",
        "account=<secret:API_KEY> #2",
    ]
    stored = list((project.folder / ".rlharness").rglob("*"))
    texts = [*capfd.readouterr(), *map(str, stored), repr(result)]
    texts += [path.read_text("latin-1") for path in stored if path.is_file()]
    assert not any("made-up-key" in text for text in texts)


@pytest.mark.parametrize("each", [{"algo": "a,,b"}, {"algo": []}, {"other": "a,b"}])
def test_bad_values_are_refused(script, each):
    with pytest.raises(rlharness.UsageError, match=r"algo|other"):
        rlharness.check(command=[*COMMAND, "{algo}"], each=each, folder=script().folder)


UNSEEDED = """\
extra = gym.make("CartPole-v1")
RATE += 1e-3 * (np.random.default_rng().random() + random.Random().random())
RATE += 1e-3 * (extra.action_space.sample() + np.random.RandomState().rand() + extra.reset()[0][0])
optimizer.param_groups[0]["lr"] = float(RATE + 1e-3 * random.random())
"""


def test_a_trainer_that_seeds_nothing_is_judged_and_is_told_so(script):
    project = script(setup=UNSEEDED).edit("env.reset(seed=seed)", "env.reset()")
    project.edit("torch.manual_seed(seed)\nnp.random.seed(seed)\nrandom.seed(seed)\n", "").commit()
    result = project.edit(*COMMENT).check()
    assert outcome(result) == ("identical",)
    (message,) = (warning.message for warning in result.warnings if warning.code == "seeded")
    assert all(word in message for word in ("torch", "numpy.random", "an environment", "a space"))
    assert project.edit("5.0 * fell", "5.0").check().verdict == "changed"


EVALUATION = """\
test = gym.make("CartPole-v1")
test.reset()
score = sum(float(test.step(0)[0][0]) for _ in range(3))
print("score", score / 3)
"""


def test_an_unseeded_evaluation_is_compared(script):
    assert outcome(script(end=EVALUATION).edit("score / 3", "score").check())[0] == "changed"


def test_another_unseeded_environment_before_it_is_no_change(script):
    project = script(end=EVALUATION).edit("test = ", "gym.make('CartPole-v1').reset()\ntest = ")
    assert project.check().passed


def test_workers_get_spare_seeds_of_their_own(script):
    setup = """
        import multiprocessing
        queue = multiprocessing.SimpleQueue()
        for _ in range(2):
            job = lambda: queue.put((random.random(), np.random.default_rng().random()))
            (worker := multiprocessing.get_context("fork").Process(target=job)).start()
            worker.join()
        drawn = [*queue.get(), *queue.get()]
        assert len(set(drawn)) == 4
        actor[0].bias.data += sum(drawn)
        """
    assert outcome(script(setup=setup).edit(*COMMENT).check()) == ("identical",)


RACE = """\
import concurrent.futures, threading
def draw():
    time.sleep(os.urandom(1)[0] / 1e4)
    return torch.rand(2)
pool = concurrent.futures.ThreadPoolExecutor(8)
"""
POOLED = "for at, f in enumerate([pool.submit(draw) for _ in range(8)]): actor[2].bias.data += at * f.result() / 99"  # noqa: E501


def test_a_pool_that_races_is_put_in_order(script):
    project = script(setup=RACE, each_update=POOLED)
    result = project.edit(*COMMENT).check()
    assert (result.verdict, "threads_ordered" in codes(result)) == ("identical", True)
    assert project.edit("5.0 * fell", "5.0").check().verdict == "changed"


SLOW_STEP = """\
adam = sys.modules["torch.optim.adam"]
adam.adam = lambda *args, step=adam.adam, **kwargs: time.sleep(0.2) or step(*args, **kwargs)
"""


@pytest.mark.parametrize(
    ("setup", "chance"),
    [("", "actor[2].bias.data[0] += 9"), (SLOW_STEP, "critic[2].bias.data += 1")],
    ids=["the-first-action-is-the-same", "the-replay-is-stopped-within-a-step"],
)
def test_a_replay_does_not_vouch_for_a_head_by_chance(script, setup, chance):
    unseeded = f"{chance} + random.SystemRandom().random()"
    result = script(setup=setup, each_update="pass").edit("pass", unseeded).check()
    assert (result.verdict, "head_not_repeatable" in codes(result)) == ("changed", True)


def test_a_race_that_the_head_brings_is_a_change(script):
    in_turn = "for at in range(8): actor[2].bias.data += at * draw() / 99"
    result = script(setup=RACE, each_update=in_turn).edit(in_turn, POOLED).check()
    assert (result.verdict, "head_not_repeatable" in codes(result)) == ("changed", True)


def test_a_thread_that_races_is_named_with_its_line(script):
    threads = """
        drawn = {}
        work = lambda at: drawn.update({at: draw()})
        threads = [threading.Thread(target=work, args=[at], name="sampler") for at in range(8)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        actor[2].bias.data += sum(at * drawn[at] for at in range(8)) / 99
        """
    project = script(setup=RACE, each_update=threads).edit(*COMMENT)
    result = project.check()
    assert result.verdict == "inconclusive"
    said = f"The thread sampler draws random numbers at train.py:{project.line('torch.rand(2)', 'train.py') - 1}"  # noqa: E501
    assert any(warning.message.startswith(said) for warning in result.warnings), result.warnings
