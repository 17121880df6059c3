"""Nothing that is missing from a record counts as equal."""

import textwrap

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

from rlharness_core.probe.hooks import tensors
from tests.core.checking.scripts import COMMAND, COMMENT, ROUNDING, outcome, trainer
from tests.core.checking.toy import codes
from tests.support import PYTHON

SECOND_OPTIMIZER = """
    weight = torch.ones(2, requires_grad=True)
    second, RATE_2 = torch.optim.SGD([weight], lr=0.1), 0.1
    def step_second():
        second.zero_grad()
        (RATE_2 * weight.square().sum()).backward()
        second.step()
"""


def in_processes(text, count):
    body = textwrap.indent(
        text.replace("int(sys.argv[1]), ", "int(sys.argv[1]) + number, "), "    "
    )
    return f"""\
import multiprocessing
def main(number):
{body}
workers = [multiprocessing.Process(target=main, args=(n,)) for n in range({count})]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
"""


def test_an_optimizer_that_stops_shortly_before_the_budget(script):
    each_update = """
        for epoch in range(10):
            optimizer.step()
            if 10 * update + epoch < 999:
                step_second()
    """
    project = script(setup=SECOND_OPTIMIZER, each_update=each_update).edit("999", "13")
    assert outcome(project.check(optimizer_steps=19)) == ("changed", "training")


@pytest.mark.parametrize(("warm_up", "verdict"), [(8, "changed"), (100, "inconclusive")])
def test_an_optimizer_that_had_not_started_at_the_budget(script, warm_up, verdict):
    project = script(setup=f"{SECOND_OPTIMIZER}\n    for _ in range({warm_up}): step_second()")
    project.edit("RATE, UPDATES = 0.01", "RATE, UPDATES = 0.02")
    assert project.check(optimizer_steps=4).verdict == verdict


def test_an_environment_that_looks_like_an_evaluation_but_feeds_training(script):
    setup = """
        scripted = gym.make("CartPole-v1")
        scripted.reset(seed=0)
        with torch.no_grad():
            offset = torch.as_tensor(scripted.step(0)[0])
    """
    project = script(setup=setup).edit(
        "torch.stack(states)[rows]", "torch.stack(states)[rows] + offset"
    )
    result = project.commit().edit("step(0)", "step(1)").check(allow=["evaluation"])
    assert outcome(result) == ("changed", "training")


def test_recording_goes_on_after_a_step_has_raised(script):
    setup = """
        class Picky(torch.optim.SGD):
            def step(self):
                raise ArithmeticError
        try:
            Picky(actor.parameters(), lr=1).step()
        except ArithmeticError:
            pass
    """
    result = script(setup=setup).edit("RATE, UPDATES = 0.01", "RATE, UPDATES = 0.02").check()
    assert outcome(result) == ("changed", "training")


def test_learners_in_several_processes_are_paired_whichever_starts_first(script):
    project = script(in_processes(trainer(setup="time.sleep(0.3 * number)"), 2))
    result = project.edit(*ROUNDING).edit("0.3 * number", "0.3 * (1 - number)").check()
    assert (*outcome(result), result.observed.optimizer_steps) == ("rounding", 12)


def test_a_worker_that_crashes_on_both_sides_is_an_error(script):
    project = script(in_processes(trainer(each_update="assert update < 2 or not number"), 2))
    result = project.edit("workers = ", "# A comment.\nworkers = ").check()
    assert (result.verdict, "crashed" in result.summary) == ("error", True)


def test_a_stage_that_escapes_the_probe_is_no_pass(script):
    stage = f"os.system(\"{PYTHON} -I -c 'import torch, time; time.sleep(2)'\")"
    result = script(end=stage).edit(*COMMENT).check()
    assert (result.verdict, "without the probe" in result.summary) == ("inconclusive", True)


def test_a_tensor_without_memory_of_its_own_is_read_and_written():
    ones, twos = (TwoTensor(torch.full((3,), n), torch.full((3,), n)) for n in (1.0, 2.0))
    assert tensors.digest(ones) != tensors.digest(twos)
    tensors.overwrite(ones, tensors.pack(twos))
    assert ones.b.tolist() == [2, 2, 2]


def test_jitter_says_whether_it_moved_anything():
    assert (tensors.jitter(torch.zeros(5), 1), tensors.jitter(torch.ones(5), 1)) == (False, True)


@pytest.mark.parametrize("call", ["np.random.seed(seed)", "env.reset(seed=seed)"])
def test_a_seed_that_is_replaced_by_the_default_one(script, call):
    result = script().edit(call, call.replace("seed)", "0)")).check(allow=["draws"], variations=1)
    assert (*outcome(result), result.first_divergence.seed) == ("changed", "training", 1)


def test_an_order_that_depends_on_the_hash_seed(script):
    setup = """
        names = {"position": 1.0, "velocity": 2.0}
        order = sorted(names, key=list(set(names)).index) and list(names)
        optimizer.param_groups[0]["lr"] *= 1 + (names[order[0]] != FIRST)
    """
    # Whichever order the pinned hash seed gives, the base takes that one on purpose.
    for first, names in (("1.0", '["position", "velocity"]'), ("2.0", '["velocity", "position"]')):
        text = setup.replace("FIRST", first).replace(
            "sorted(names, key=list(set(names)).index) and list(names)", names
        )
        result = script(setup=text).edit(names, "list(set(names))")
        result = result.check(variations=1, cause_seconds=600)
        assert outcome(result) == ("changed", "training")
        if "PYTHONHASHSEED" in result.summary:
            assert "head_not_repeatable" in codes(result)
            return
    pytest.fail("neither order needed another hash seed")


def test_a_crash_on_nan_names_the_first_step_that_was_not_finite(script):
    project = script(each_update="pass").edit(
        "loss.backward()", "(loss / (update != 2)).backward()"
    )
    result = project.check(COMMAND)
    assert result.verdict == "error"
    assert "NaN or infinite by optimizer step 3" in result.summary


def test_two_trainings_in_turn_have_all_their_steps_counted(script):
    short = trainer().replace("0.01, 6", "0.01, 2").replace("seed=seed", "seed=9")
    assert script(trainer() + short).edit(*COMMENT).check().observed.env_steps == 48 + 16


def test_a_long_line_of_data_in_the_change_does_not_stall_the_check(script):
    project = script(files={"page.html": "small\n", "table.py": "small = 1\n"})
    project.edit("small", "a" * 900_000, "page.html")
    project.edit("1", repr("a" * 450_000 + " b:" * 150_000), "table.py")
    assert project.check(allow="unexercised").verdict == "identical"
