"""Is the head the same but for rounding, once it is given the base's random draws?"""

from dataclasses import replace

from rlharness_core.checking.deciding.finding import Question
from rlharness_core.checking.deciding.training import Training, compare_with_draws
from rlharness_core.checking.evidence import Evidence
from rlharness_core.checking.replay.draws import DrawQueues
from rlharness_core.checking.result import CheckWarning


def with_shared_draws(evidence: Evidence, training: Training, question: Question) -> Training:
    """`training` found a change. The result passes if that lies in the draws alone."""
    finding, conditions = training.finding, training.conditions
    signal = finding.divergence and finding.divergence.signal
    codes = {warning.code for warning in finding.warnings}
    has_reason = (
        question.mentions_draws
        or question.allowed.covers("draws")
        or signal == "initial_parameters"
        or finding.base.generators != finding.head.generators
    )
    # Draws that differ only after a resume come from a generator whose state was lost.
    if not has_reason or not finding.seeds_may_settle or "head_not_repeatable" in codes:
        return training
    shared, draws = compare_with_draws(evidence, conditions, by_site=True)
    if draws and not shared.finding.passes and draws.unpaired and draws.left_over:
        in_order, draws_in_order = compare_with_draws(evidence, conditions, by_site=False)
        shared, draws = (in_order, draws_in_order) if in_order.finding.passes else (shared, draws)
    if draws is None or not draws.replaced:
        return training
    if not shared.finding.passes:
        return shared if shared.finding.verdict == "changed" else training
    if draws.reused:
        message = f"the head draws {draws.reused} values again from a state that it had used before"
        return _with_warning(training, "draws_reused", message)
    if question.takes_seed and _ignores_seed(evidence, shared, draws):
        return _with_warning(
            training, "seed_ignored", "one of the head's generators ignores the seed"
        )
    divergence = finding.divergence
    if divergence and divergence.signal != "initial_parameters":
        divergence = replace(divergence, signal="draw")
    passed = replace(
        shared.finding, differences=("draws",), divergence=divergence, time_ns=finding.time_ns
    )
    return replace(shared, finding=passed)


def _with_warning(training: Training, code: str, message: str) -> Training:
    warnings = (*training.finding.warnings, CheckWarning(code, message))
    return replace(training, finding=replace(training.finding, warnings=warnings))


def _ignores_seed(evidence: Evidence, shared: Training, draws: DrawQueues) -> bool:
    """Whether some draw has the same state under another seed in the head, and not in the base."""
    assert shared.replay is not None
    order, _ = shared.replay
    conditions = replace(order.conditions, seed=order.conditions.seed + 1)
    _, other = compare_with_draws(
        evidence, conditions, by_site=order.draws == "by site", only_draws=True
    )
    again = other.states if other else {}
    return any(
        head == again[key][1] and base != again[key][0]
        for key, (base, head) in draws.states.items()
        if key in again
    )
