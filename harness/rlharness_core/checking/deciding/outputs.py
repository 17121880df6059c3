"""Given that both sides train alike, do they evaluate, log and save alike?"""

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rlharness_core.checking.allowing import Allowed
from rlharness_core.checking.deciding.finding import Finding
from rlharness_core.checking.deciding.training import Training
from rlharness_core.checking.digests import compare_traces
from rlharness_core.checking.evidence import Evidence, RunOrder, SideError
from rlharness_core.checking.outputs.comparing import (
    OutputComparison,
    OutputDifference,
    OutputsOrder,
)
from rlharness_core.checking.replay.flips import SAME_DIFFERENCE
from rlharness_core.checking.replay.orders import JitterOrder
from rlharness_core.checking.result import CheckWarning, Divergence
from rlharness_core.checking.tolerances import FLOAT32_TOLERANCE
from rlharness_core.checking.trace import Trace
from rlharness_core.probe.wire.signals import KINDS, Kind
from rlharness_core.records.text import listed, scientific
from rlharness_core.records.timings import is_timing

_OF_AN_EVALUATION = re.compile(r"eval|(^|[^a-z])(test|val|valid|validation|best)([^a-z]|$)")
_OF_A_GENERATOR = re.compile(r"rng|random|generator|of 5,056 elements")
_FEW_PLACES = 0.25
_SMALL_DIFFERENCE = 1e-3


def compare_all_outputs(evidence: Evidence, training: Training, allowed: Allowed) -> Finding:
    """The finding of `training`, which passed, with the outputs taken into it."""
    finding = training.finding
    order = OutputsOrder(finding.base, finding.head, FLOAT32_TOLERANCE, after_rounding=False)
    if training.replay:  # Free runs drift apart, so only those of the replay can be compared.
        replay, replayed = training.replay
        tolerance = max(replay.tolerance, FLOAT32_TOLERANCE)
        order = OutputsOrder(replayed.leader, replayed.follower, tolerance, after_rounding=True)
    comparison = evidence.of(order)
    found = [d for d in comparison.differences if not order.after_rounding or _is_over(d, order)]
    if "draws" in finding.differences:  # A generator's saved state follows from them.
        found = [d for d in found if d.points or not _OF_A_GENERATOR.search(str(d).lower())]
    found, left_out = _without_varying(evidence, training, order, found)
    rounding = [difference for difference in found if not _is_over(difference, order)]
    found = _without_rounding(evidence, training, order, [d for d in found if d not in rounding])
    if training.has_unseeded_parts:
        left_out += [d for d in found if _is_named_as_evaluation(d)]
        found = [difference for difference in found if difference not in left_out]
    found = _by_origin(found, training, comparison)
    finding = replace(
        finding,
        outputs=comparison,
        warnings=(*finding.warnings, *_warnings(comparison, training, left_out)),
    )
    if rounding and finding.verdict == "identical":
        error = scientific(max(difference.gap.error for difference in rounding))
        summary = (
            f"training is the same bit for bit, and outputs differ by rounding of up to {error}"
        )
        divergence = _divergence(rounding[0], order.head, training)
        finding = replace(finding, verdict="rounding", summary=summary, divergence=divergence)
    return _with_differences(finding, training, found, allowed, order.head)


def _is_over(difference: OutputDifference, order: OutputsOrder) -> bool:
    return difference.gap.error > order.tolerance


def _without_varying(
    evidence: Evidence, training: Training, order: OutputsOrder, found: list[OutputDifference]
) -> tuple[list[OutputDifference], list[OutputDifference]]:
    """Split off what also differs between runs of the base, such as all that depends on a clock."""
    varying: set[tuple[str, str]] = set()
    pairs = _runs_of_the_base(evidence, training, order.base)
    while any(difference.key not in varying for difference in found):
        if (pair := next(pairs, None)) is None:
            break
        if pair == (None, None):  # With no run on a shifted clock, names are all there is.
            varying |= {difference.key for difference in found if is_timing(difference.name)}
            continue
        again = OutputsOrder(*pair, order.tolerance, bool(training.against_itself))  # type: ignore[call-arg]
        differences = evidence.of(again).differences
        varying |= {d.key for d in differences if not again.after_rounding or _is_over(d, again)}
    return [d for d in found if d.key not in varying], [d for d in found if d.key in varying]


def _runs_of_the_base(
    evidence: Evidence, training: Training, first: Trace
) -> Iterator[tuple[Trace, Trace] | tuple[None, None]]:
    """Pairs of runs of the base that trained alike, the cheapest first."""
    if training.against_itself:
        yield training.against_itself.leader, training.against_itself.follower
        return
    base = training.finding.base
    if first is not base and evidence.derived(compare_traces, first, base).updates_agree:
        yield first, base
    try:
        shifted = evidence.of(RunOrder("base", training.conditions, repeat=1, shifted_clock=True))
    except SideError:  # It waits on the clock, or gives up after some time.
        shifted = None
    if shifted and evidence.derived(compare_traces, first, shifted).updates_agree:
        yield first, shifted
        return
    yield None, None
    again = evidence.of(RunOrder("base", training.conditions, repeat=1))
    if evidence.derived(compare_traces, first, again).updates_agree:
        yield first, again


def _without_rounding(
    evidence: Evidence, training: Training, order: OutputsOrder, found: list[OutputDifference]
) -> list[OutputDifference]:
    """After a replay, a difference that is small or rare counts only if jitter brings it back."""
    doubtful = [difference for difference in found if _may_be_rounding(difference)]
    if training.replay is None or not doubtful:
        return found
    jittered = evidence.of(JitterOrder(*training.replay, outliers=(), pattern=1))
    again = evidence.of(replace(order, base=jittered.base, head=jittered.head))
    deltas = {difference.key: difference.gap.deltas for difference in again.differences}

    def is_back(difference: OutputDifference) -> bool:
        now, before = deltas.get(difference.key, {}), difference.gap.deltas
        back = [
            abs(delta)
            for place, delta in before.items()
            if place in now and not abs(now[place] - delta) > SAME_DIFFERENCE * abs(delta)
        ]
        return 2 * len(back) > len(before) or max(back, default=0) > _SMALL_DIFFERENCE

    return [d for d in found if d not in doubtful or is_back(d)]


def _may_be_rounding(difference: OutputDifference) -> bool:
    deltas = difference.gap.deltas.values()
    is_small = all(abs(delta) < _SMALL_DIFFERENCE for delta in deltas)
    is_rare = difference.gap.share <= _FEW_PLACES or len(deltas) == 1
    return bool(deltas) and (is_small or is_rare)


def _is_named_as_evaluation(difference: OutputDifference) -> bool:
    return bool(_OF_AN_EVALUATION.search(f"{difference.source} {difference.name}".lower()))


def _by_origin(
    found: Sequence[OutputDifference], training: Training, comparison: OutputComparison
) -> list[OutputDifference]:
    """Give what follows from an evaluation that kind, and drop saved copies of a metric."""
    base = training.finding.base
    evaluations = {
        base.optimizer_steps_before(time_ns)
        for stream in base.streams.values()
        for time_ns in stream.times_ns[
            base.training_events(stream) if stream in base.training_environments else 0 :
        ]
    }
    metrics = {difference.name for difference in found if difference.kind == "metrics"}
    sorted_out = []
    for difference in found:
        as_rare = difference.points == len(evaluations) < comparison.most_points
        if (training.evaluation or training.evaluates_longer) and (
            _is_named_as_evaluation(difference) or as_rare
        ):
            sorted_out.append(replace(difference, kind="evaluation"))
        elif difference.kind == "metrics" or not metrics & set(difference.name.split("/")[-2:]):
            sorted_out.append(difference)
    return sorted(sorted_out, key=lambda d: (KINDS.index(d.kind), d.gap.step or 0))


def _names(difference: OutputDifference) -> list[str]:
    """What `--allow` may call it."""
    file = difference.source
    files = [file, file.removeprefix("{out}/"), file.rpartition("/")[2]]
    if difference.kind == "metrics":
        return [difference.name, *files]
    return [*files, *(f"{name}:{difference.name}" for name in files)]


def _with_differences(
    finding: Finding,
    training: Training,
    found: Sequence[OutputDifference],
    allowed: Allowed,
    head: Trace,
) -> Finding:
    kinds: list[Kind] = ["evaluation"] if training.evaluation else []
    kinds += [difference.kind for difference in found]
    excused = [d for d in found if allowed.covers(d.kind, *_names(d))]
    said = ["evaluation"] if training.evaluation and allowed.covers("evaluation") else []
    said += [
        f"{d.kind}:{d.name if d.points else d.source}" for d in excused if d.kind != "evaluation"
    ]
    said += ["evaluation" for difference in excused if difference.kind == "evaluation"]
    finding = replace(
        finding,
        differences=tuple(dict.fromkeys((*finding.differences, *kinds))),
        allowed=tuple(dict.fromkeys((*finding.allowed, *said))),
    )
    failing = [difference for difference in found if difference not in excused]
    if training.evaluation and not allowed.covers("evaluation"):
        divergence, rule = training.evaluation, "evaluation"
    elif failing:
        first = failing[0]
        divergence = _divergence(first, head, training)
        rule = {"metrics": f"metrics:{first.name}", "saved": f"saved:{_names(first)[1]}"}.get(
            first.kind, first.kind
        ).replace(":<name>", "")
        if others := {d.name or d.source for d in failing} - {first.name or first.source}:
            also = f"{divergence.detail}; also different: {listed(sorted(others), 3)}"
            divergence = replace(divergence, detail=also)
    else:
        return finding
    return replace(
        finding,
        verdict="changed",
        summary=f"training is the same, but there is a difference in {divergence.where}",
        advice=f"Intended? Say so with `--allow {shlex.quote(rule)}`.",
        divergence=divergence,
        time_ns=math.inf,
        seeds_may_settle=False,
    )


def _divergence(difference: OutputDifference, head: Trace, training: Training) -> Divergence:
    steps = head.optimizer_steps_before(difference.time_ns or math.inf)
    is_metric = difference.kind == "metrics"
    return Divergence(
        signal="metric" if is_metric else "saved" if difference.kind == "saved" else "evaluation",
        index=steps,
        detail=str(difference),
        where=f"what is {'logged to' if difference.points else 'saved in'} {difference.source}",
        seed=training.conditions.seed,
        size=difference.gap.error if math.isfinite(difference.gap.error) else None,
    )


def _warnings(
    comparison: OutputComparison, training: Training, left_out: Sequence[OutputDifference]
) -> Iterator[CheckWarning]:
    if comparison.added_metrics:
        yield CheckWarning(
            "metric_added", f"metrics added: {listed(sorted(comparison.added_metrics))}"
        )
    if comparison.added_saved:
        yield CheckWarning("saved_added", f"only the head saves {listed(comparison.added_saved)}")
    if training.evaluates_longer:
        message = "the head evaluates for longer; its steps from there on were not compared"
        yield CheckWarning("evaluation_differs", message)
    if names := sorted({d.name if d.points else f"{d.name} in {d.source}" for d in left_out}):
        message = f"values that differ between runs of the base too ({listed(names, 3)})"
        yield CheckWarning("varying_outputs", message)
    if comparison.unjudged:
        message = f"prose and unknown formats that differ ({listed(comparison.unjudged, 3)})"
        yield CheckWarning("unread_outputs", message)
