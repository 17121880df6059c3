"""The whole decision for one seed: training, then outputs, then what a single run cannot show."""

from dataclasses import replace

from rlharness_core.checking.deciding import safeguards
from rlharness_core.checking.deciding.draws import with_shared_draws
from rlharness_core.checking.deciding.finding import Finding, Question
from rlharness_core.checking.deciding.outputs import compare_all_outputs
from rlharness_core.checking.deciding.training import Training, compare_training
from rlharness_core.checking.digests import updates_left_at_budget
from rlharness_core.checking.evidence import Conditions, Evidence, RunOrder, SideError
from rlharness_core.checking.pairing import pair_up
from rlharness_core.checking.trace import FIRST_STAGE_OUTPUTS, Trace

LONGER_BUDGET = 4
"""How many times the budget a run gets whose training had not all begun."""


def decide(evidence: Evidence, conditions: Conditions, question: Question) -> Finding:
    """Raises `MissingEvidenceError` until all that it needs has been gathered."""
    finding = compare_sides(evidence, conditions, question)
    if question.resumes and (finding.passes or finding.seeds_may_settle):
        finding = _with_old_files(evidence, conditions, question, finding)
    if (
        finding.passes
        and "draws" not in finding.differences
        and _ran_any(finding, question.seed_files)
    ):
        # A seed that is replaced by a constant does no harm while the two are equal.
        other = compare_sides(evidence, replace(conditions, seed=conditions.seed + 1), question)
        agrees = other.passes and "draws" not in other.differences
        finding = finding if agrees else safeguards.for_other_seed(other, conditions.seed + 1)
    if finding.passes:
        finding = safeguards.under_other_hash_seeds(evidence, conditions, question, finding)
    if finding.passes:
        finding = safeguards.without_gaps(finding, conditions)
    return safeguards.with_speed(evidence, conditions, finding) if finding.passes else finding


def compare_sides(evidence: Evidence, conditions: Conditions, question: Question) -> Finding:
    """Compare all that one run of each side produces."""
    training = _past_the_budget(evidence, compare_training(evidence, conditions))
    if training.finding.verdict == "changed":
        training = with_shared_draws(evidence, training, question)
    if not training.finding.passes:
        return training.finding
    finding = compare_all_outputs(evidence, training, question.allowed)
    if "draws" not in finding.differences:
        return finding
    if question.allowed.covers("draws"):
        return replace(finding, allowed=("draws", *finding.allowed))
    if not finding.passes:
        return finding
    return replace(
        finding,
        verdict="changed",
        summary="only the random draws differ: with the base's, the rest is only rounding",
        advice="Intended? Say so with `--allow draws`.",
    )


def _ran_any(finding: Finding, files: frozenset[str]) -> bool:
    """A launcher script is opened by the shell, which the probe does not see."""
    used = finding.base.ran | finding.base.read | finding.head.ran | finding.head.read
    return any(path in used or path.endswith(".sh") for path in files)


def _past_the_budget(evidence: Evidence, training: Training) -> Training:
    """Go on for longer where the budget ended before an optimizer had had its turn."""
    base, head, conditions = training.finding.base, training.finding.head, training.conditions
    if not training.finding.passes or not (base.cut_short and head.cut_short):
        return training
    left = updates_left_at_budget(base, head, evidence.derived(pair_up, base, head))
    not_begun = _has_not_begun(base) or _has_not_begun(head)
    if not left and not not_begun:
        return training
    budget = conditions.budget * (LONGER_BUDGET if not_begun else 2)
    longer = compare_training(evidence, replace(conditions, budget=budget))
    finding = longer.finding
    reached = {
        finding.head.label(new): min(old.updates, new.updates)
        for old, new in evidence.derived(pair_up, finding.base, finding.head).tensors
    }
    behind = [name for name, updates in left.items() if reached.get(name, 0) < updates]
    if finding.passes and behind:
        summary = f"one side is behind in its updates of {behind[0]}, also at twice the budget"
        return replace(
            longer, finding=safeguards.gap(finding, summary, "Raise `--optimizer-steps`.")
        )
    return longer


def _has_not_begun(trace: Trace) -> bool:
    """Whether an optimizer waits, or a model does while no environment has been stepped yet."""
    copies = {tensor.initial for tensor in trace.trained}
    waiting = (
        tensor.requires_grad and not tensor.optimized and tensor.initial not in copies
        for tensor in trace.tensors.values()
    )
    return bool(trace.idle_optimizers) or (not trace.streams and any(waiting))


def _with_old_files(
    evidence: Evidence, conditions: Conditions, question: Question, finding: Finding
) -> Finding:
    """Both sides' second commands must do the same with the files that the base's first wrote."""
    base = evidence.of(RunOrder("base", conditions))
    if base.cut_short and base.second_stage_ns > (base.stopped_at_budget_ns or 0):
        return finding
    resumed = replace(conditions, from_files=base.folder / FIRST_STAGE_OUTPUTS)
    try:
        if finding.passes:
            other = compare_sides(evidence, resumed, question)
        else:  # Their training differs anyway, but it must still get under way.
            old, new = evidence.of_all(RunOrder("base", resumed), RunOrder("head", resumed))
            if new.trained or not old.trained:
                return finding
            other = compare_training(evidence, resumed).finding
    except SideError as error:
        if error.side != "head":
            raise
        return replace(
            finding,
            verdict="changed",
            summary=f"the head cannot go on from the files that the base wrote: {error}",
            advice="Keep reading the old format, so that users' checkpoints still load.",
            output=error.output,
            divergence=None,
            differences=tuple(dict.fromkeys(("training", *finding.differences))),
            seeds_may_settle=False,
        )
    if other.passes or other.differences == finding.differences == ("draws",):
        return finding
    return replace(other, summary=f"going on from the files that the base wrote, {other.summary}")
