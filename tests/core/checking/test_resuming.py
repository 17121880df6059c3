"""`--then`: stop, and go on from what was saved."""

import pytest

from tests.core.checking.scripts import COMMAND, COMMENT, ROUNDING, outcome

RESUMABLE = {
    "setup": """
        UPDATES, path = int(sys.argv[3]), f"{out}/last.pt"
        if os.path.exists(path):
            state = torch.load(path, weights_only=False)
            actor.load_state_dict(state["actor"])
            critic.load_state_dict(state["critic"])
            optimizer.load_state_dict(state["optimizer"])
            torch.set_rng_state(state["torch"])
            np.random.set_state(state["numpy"])
            start = state["update"]
        observation, _ = env.reset(seed=start)
    """,
    "each_update": "observation, _ = env.reset(seed=update + 1)",
    "end": """
        state = {"actor": actor.state_dict(), "critic": critic.state_dict(), "update": UPDATES}
        state |= {"torch": torch.get_rng_state(), "numpy": np.random.get_state()}
        torch.save(state | {"optimizer": optimizer.state_dict()}, path)
    """,
}
STOP, GO_ON = [*COMMAND, "3"], [*COMMAND, "6"]


@pytest.mark.parametrize(("edit", "verdict"), [(COMMENT, "identical"), (ROUNDING, "rounding")])
@pytest.mark.parametrize("base_command", [None, GO_ON])
def test_a_correct_resume_passes(script, edit, verdict, base_command):
    result = script(**RESUMABLE).edit(*edit).check(STOP, then=GO_ON, base_command=base_command)
    assert (*outcome(result), result.observed.optimizer_steps) == (verdict, 6)


@pytest.mark.parametrize(
    "line",
    [
        'optimizer.load_state_dict(state["optimizer"])',
        'np.random.set_state(state["numpy"])',
        'start = state["update"]',
    ],
)
def test_a_state_that_is_not_restored_is_not_excused_by_seeds_or_draws(script, line):
    project = script(**RESUMABLE).edit(line, "start = UPDATES" if "start" in line else "pass")
    result = project.check(STOP, then=GO_ON, require="no-worse", allow=["draws"])
    assert outcome(result) == ("changed", "training")


def test_a_resume_that_both_sides_get_wrong_differs_from_an_unbroken_run(script):
    project = script(**RESUMABLE).edit('optimizer.load_state_dict(state["optimizer"])', "pass")
    result = project.commit().check(STOP, then=GO_ON, base_command=GO_ON)
    assert outcome(result) == ("changed", "training")
    assert result.first_divergence.where.startswith("optimizer step 4")


def test_an_old_checkpoint_must_still_load(script):
    result = (
        script(**RESUMABLE).edit('"actor"', '"policy"').check(STOP, then=GO_ON, allow=["saved"])
    )
    assert result.verdict == "changed"
    assert "KeyError: 'policy'" in result.output


def test_a_second_command_that_never_ran_is_no_pass(script):
    result = script(**RESUMABLE).edit(*COMMENT).check(STOP, then=GO_ON, optimizer_steps=2)
    assert outcome(result) == ("inconclusive",)
