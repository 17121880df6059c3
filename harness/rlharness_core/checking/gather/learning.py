"""Does the head learn any worse? Add seeds in batches until the test over them decides."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rlharness_core.checking.gather.seed_runs import SeedError, SeedRuns
from rlharness_core.checking.gather.sides import Side
from rlharness_core.checking.model.request import CheckRequest
from rlharness_core.records.histories import EPISODE_RETURN, RunGroup
from rlharness_core.records.progress import note
from rlharness_core.records.text import count
from rlharness_core.running.runner import Runner
from rlharness_core.stats.comparison import Comparison
from rlharness_core.stats.judging import compare_groups
from rlharness_core.stats.looks import DEFAULT_MAX_SEEDS, plan_looks
from rlharness_core.stats.text import describe

if TYPE_CHECKING:
    from rlharness_core.tracking.store import Store


def judge_learning(
    base: Side, head: Side, request: CheckRequest, store: "Store | None"
) -> Comparison:
    """The sequential non-inferiority test. A seed that crashes or hangs makes it an `error`."""
    with Runner(
        store, jobs=request.jobs, cluster=request.cluster, start=request.folder, hidden=True
    ) as runner:
        runs = SeedRuns(base, head, request, runner)
        try:
            comparison = _look_until_decided(base, head, request, runs)
        except SeedError as error:
            runner.stop()
            return Comparison(
                "error",
                str(error),
                request.metric or EPISODE_RETURN,
                bool(request.lower_is_better),
                runs.group(base),
                runs.group(head),
                advice=error.advice,
                output=error.output,
            )
    if store is None:
        return comparison
    stored = f"the runs are stored as {runs.stored_name(base)} and {runs.stored_name(head)}"
    return replace(comparison, notes=(*comparison.notes, stored))


def planned_seeds(request: CheckRequest, first: Sequence[int] = ()) -> list[int]:
    """The seeds that may be used: those listed, and only for a higher cap the lowest others."""
    cap = request.max_seeds or len(request.seeds or ()) or DEFAULT_MAX_SEEDS
    listed = request.seeds or first
    return list(dict.fromkeys(itertools.chain(listed, range(cap))))[:cap]


def _look_until_decided(
    base: Side, head: Side, request: CheckRequest, runs: SeedRuns
) -> Comparison:
    seeds = planned_seeds(request, head.experiment.seeds if head.experiment else ())
    envs: Sequence[str | None] = request.envs or [None]
    for done, wanted in itertools.pairwise((0, *plan_looks(len(seeds)))):
        runs.add(envs, seeds[done:wanted], f"{count(wanted, 'seed')} a side")
        (comparison,) = compare_groups(
            runs.group(base),
            [runs.group(head)],
            metric=request.metric,
            margin=request.margin,
            lower_is_better=request.lower_is_better,
            max_seeds=len(seeds),
        )
        if comparison.verdict != "regressed" and _seeds_make_no_difference(comparison):
            return replace(
                comparison,
                verdict="inconclusive",
                summary=f"every seed gives the same {comparison.metric}, so they count as one",
                seeds_needed=None,
                advice="Have the trainer use its seed: in a command, that is {seed}.",
            )
        # An environment that has passed stays passed, and needs no more seeds.
        undecided = {row.env for row in comparison.rows if row.verdict == "inconclusive"}
        envs = [env for env in envs if undecided and (env is None or env in undecided)]
        hopeless = done > 0 and not comparison.has_margin
        if comparison.verdict != "inconclusive" or not envs or hopeless:
            break
        if comparison.deciding and wanted < len(seeds):
            note(f"not decided yet: {describe(comparison.deciding, comparison.metric)}")
    return comparison


def _seeds_make_no_difference(comparison: Comparison) -> bool:
    def repeats_one_run(group: RunGroup) -> bool:
        curves = [(run.env, run.curves.get(comparison.metric)) for run in group.runs]
        distinct = {(env, c and (c.env_steps.tobytes(), c.values.tobytes())) for env, c in curves}
        sound = all(run.status == "finished" for run in group.runs)
        return sound and len(group.runs) > len(distinct) == len({env for env, _ in curves})

    return repeats_one_run(comparison.base) and repeats_one_run(comparison.candidate)
