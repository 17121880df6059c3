"""A pass covers what is logged, saved and evaluated, and no clock or path raises an alarm."""

import pytest

from rlharness_core.checking.explain.text import check_json, check_text
from rlharness_core.records.errors import UsageError
from tests.core.checking.scripts import COMMENT, ROUNDING, outcome
from tests.core.checking.toy import codes

PRODUCER = {
    "setup": """
        import datetime, subprocess
        from torch.utils.tensorboard import SummaryWriter
        began, name = time.time(), f"{out}/run-{int(time.time())}-{os.urandom(4).hex()}"
        board, log = SummaryWriter(name), open(f"{out}/log.jsonl", "w")
        average = {key: value.clone() for key, value in actor.state_dict().items()}
    """,
    "each_update": """
        row = {"step": update, "loss": loss.item(), "forward_speed": float(batch[0, 1])}
        print(json.dumps(row | {"spent": int(time.time() - began)}), file=log)
        board.add_scalar("errors", errors.mean().item(), update)
        board.add_scalar("rate", update / (time.time() - began), update)
        for key, value in actor.state_dict().items():
            average[key].lerp_(value, 0.1)
    """,
    "end": """
        commit = subprocess.check_output(["git", "describe", "--always", "--dirty"], text=True)
        about = {"code": commit.strip(), "folder": out, "day": str(datetime.datetime.now())}
        torch.save({"policy": average, "updates": UPDATES, **about}, f"{name}/last.pt")
        board.close()
    """,
}
EVALUATOR = {
    "setup": 'EPISODES, other, log = 1, gym.make("CartPole-v1"), open(f"{out}/log.csv", "w")\n'
    'print("step,loss", file=log)',
    "each_update": """
        print(f"{update},{loss.item()}", file=log)
        for episode in range(EPISODES):
            x, _ = other.reset(seed=episode)
            for _ in range(5):
                x = other.step(int(actor(torch.as_tensor(x)).argmax()))[0]
    """,
}


@pytest.mark.parametrize(("edit", "verdict"), [(COMMENT, "identical"), (ROUNDING, "rounding")])
def test_times_paths_names_and_commits_are_no_difference(script, edit, verdict):
    project = script(**PRODUCER).edit(*edit).edit("start = 0", "start = 0; time.sleep(0.001)")
    result = project.edit(
        "    optimizer.step()", "    optimizer.step(); time.sleep(1.0 * (update == 0))"
    ).check()
    assert outcome(result) == (verdict,)
    text = check_text(result)
    assert "3 metrics, 1 saved file" in text
    assert "warning [no_time_limit]" not in text
    assert {"no_time_limit", "varying_outputs"} <= codes(result)


@pytest.mark.parametrize(
    ("old", "new", "kind", "detail"),
    [
        ("batch[0, 1]", "batch[0, 2]", "metrics", "the metric forward_speed in {out}/log.jsonl"),
        (
            '.item(), update)\n    board.add_scalar("rate"',
            '.item(), update + 1)\n    board.add_scalar("rate"',
            "metrics",
            "at step 0 only in the base",
        ),
        ("value, 0.1)", "value, 0.11)", "saved", "policy/0.weight"),
        ('"updates": UPDATES, ', "", "saved", "updates in"),
    ],
)
def test_an_altered_output_is_found_beside_rounding(script, old, new, kind, detail):
    result = script(**PRODUCER).edit(*ROUNDING).edit(old, new).check(require="no-worse")
    assert outcome(result) == ("changed", kind)
    assert detail in result.first_divergence.detail
    assert result.comparison is None


def test_allowing_one_thing_hides_no_other(script):
    project = script(**PRODUCER).edit("loss.item(), ", "2 * loss.item(), ")
    result = project.check(allow=["metrics:lo*"])
    assert (*outcome(result), result.passed) == ("identical", "metrics", True)
    assert check_json(result)["allowed"] == ["metrics:loss"]
    project.edit("value, 0.1)", "value, 0.2)")
    assert outcome(project.check(allow=["metrics"])) == ("changed", "metrics", "saved")
    assert project.check(allow=["metrics:loss", "saved:*.pt"]).passed


@pytest.mark.parametrize("word", ["training", "metric", "draws:torch", "saved:"])
def test_what_cannot_be_allowed_is_refused(script, word):
    with pytest.raises(UsageError, match="--allow"):
        script().check(allow=[word])


def test_an_addition_passes_with_a_warning(script):
    project = script(**PRODUCER).edit('"loss": loss', '"one": 1, "loss": loss')
    result = project.edit("board.close()", 'board.close(); np.save("new", [1.0])').check()
    assert outcome(result) == ("identical",)
    assert {"metric_added", "saved_added"} <= codes(result)


def test_an_output_that_only_rounds_otherwise_is_named(script):
    project = script(setup="a, b, c = 0.1, 0.2, 0.3", end="print('score', (a + b) + c)")
    result = project.edit("(a + b) + c", "a + (b + c)").check()
    assert outcome(result) == ("rounding",)
    assert "first bit that differs: the number after `score` in stdout" in check_text(result)


def test_a_stopped_run_has_its_logs_compared_and_says_that_nothing_saved_was(script):
    project = script(**PRODUCER).edit(*COMMENT)
    result = project.check(optimizer_steps=3)
    assert outcome(result) == ("identical",)
    assert "saved files (the run was stopped before it saved)" in result.not_compared
    project.edit("errors.mean().item()", "errors.sum().item()")
    assert outcome(project.check(optimizer_steps=3)) == ("changed", "metrics")


@pytest.mark.parametrize(("edit", "verdict"), [(COMMENT, "identical"), (ROUNDING, "rounding")])
def test_a_longer_evaluation_passes_and_another_one_does_not(script, edit, verdict):
    project = script(**EVALUATOR).edit(*edit).edit("log = 1,", "log = 2,")
    result = project.check()
    assert (*outcome(result), result.observed.env_steps) == (verdict, 48)
    project.edit("log = 2,", "log = 1,").edit(".argmax()", ".argmin()")
    assert outcome(project.check()) == ("changed", "evaluation")
    assert outcome(project.check(allow=["evaluation"])) == (verdict, "evaluation")


def test_a_shorter_evaluation_is_changed(script):
    result = script(**EVALUATOR).edit("range(5)", "range(4)").check()
    assert outcome(result) == ("changed", "evaluation")


def test_a_much_slower_head_gets_a_warning(script):
    # Twenty times the time that both sides sleep, so that a busy machine cannot hide it.
    project = script(each_update="time.sleep(0.03)").edit("0.03", "0.6")
    assert "slower" in codes(project.check())
