"""Parts of torch that neither crash the probe, nor raise an alarm, nor hide a bug."""

import pytest

from tests.core.checking.scripts import ROUNDING, outcome

STEP = "loss.backward()\n    optimizer.step()"
CLIP = "nn.utils.clip_grad_norm_(critic.parameters(), 0.1)"


def test_a_fused_optimizer_under_a_scaler_that_skips_a_step(script):
    scaled = (
        "scaler.scale(loss / (update != 2)).backward(); scaler.step(optimizer); scaler.update()"
    )
    project = script(setup='scaler = torch.amp.GradScaler("cpu")').edit(STEP, scaled)
    project.edit("lr=RATE)", "lr=RATE, fused=False)").commit()
    result = project.edit("fused=False", "fused=True").check()
    assert (result.passed, result.observed.optimizer_steps) == (True, 5), outcome(result)


def test_clipping_that_moves_into_a_step_hook(script):
    project = script().edit(STEP, STEP.replace("optimizer", f"{CLIP}; optimizer")).commit()
    hook = f"optimizer.register_step_pre_hook(lambda *_: [{CLIP}, None][1])"
    assert outcome(
        project.edit(f"{CLIP}; ", "").edit("start = 0", f"start = 0; {hook}").check()
    ) == ("identical",)


def test_scripted_code_with_a_buffer_and_a_draw(script):
    setup = """
        norm = torch.jit.script(nn.BatchNorm1d(4))
        @torch.jit.script
        def sample(weights: torch.Tensor):
            return torch.multinomial(weights, 1)
    """
    project = script(setup=setup, each_update="norm(batch), sample(torch.ones(3))")
    assert outcome(project.edit(*ROUNDING).check()) == ("rounding",)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [(("0.1 * dual.grad", "0.2 * dual.grad"), ("changed", "training")), (ROUNDING, ("rounding",))],
)
def test_a_tensor_that_is_updated_by_hand(script, edit, expected):
    each_update = """
        (dual * errors.detach().mean()).backward()
        with torch.no_grad():
            dual -= 0.1 * dual.grad
    """
    project = script(setup="dual = torch.ones(1, requires_grad=True)", each_update=each_update)
    assert outcome(project.edit(*edit).check()) == expected


def test_a_parameter_is_named_with_its_network(script):
    result = script().edit("errors.square().mean()", "errors.abs().mean()").check()
    assert result.first_divergence.parameter.startswith("critic.")


def test_a_link_and_a_printed_number_are_outputs(script):
    project = script(end='os.symlink(f"{out}/5.pt", f"{out}/best.pt"); print("score", UPDATES)')
    result = project.edit("5.pt", "4.pt").edit('"score", UPDATES', '"score", -UPDATES').check()
    assert outcome(result) == ("changed", "metrics", "saved")
    assert "the number after `score` in stdout is -6 in the head" in result.first_divergence.detail
    assert "--allow metrics:score --allow saved:best.pt" in result.advice
