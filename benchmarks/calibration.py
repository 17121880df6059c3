"""Measure how often the test over seeds is wrong, and how often it decides, beside its peers.

    python benchmarks/calibration.py [--peer-python PYTHON] [--comparisons 2000]
    python benchmarks/calibration.py --train-pool

It prints its tables, and exits with 1 if an error rate is above α by more
than simulation error or a figure differs from rliable's.
"""

import argparse
import contextlib
import csv
import json
import math
import subprocess
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from calibration_cases import (
    AREA,
    FINAL,
    MARGIN_SHARE,
    POOL_FILE,
    POOL_LENGTHS,
    POPULATIONS,
    START,
    Seeds,
    changed,
    true_margin,
)
from scipy import stats

import rlharness
from rlharness_core.records.histories import EPISODE_RETURN
from rlharness_core.records.verdicts import PASSING, Verdict
from rlharness_core.stats import curves, estimates
from rlharness_core.stats.decision import (
    SideScores,
    decide,
    decide_across_tasks,
    decide_by_welch,
    measure_scale,
    overall,
)
from rlharness_core.stats.looks import (
    ALPHA,
    DEFAULT_MAX_SEEDS,
    look_alpha,
    plan_looks,
    welch_divisors,
)
from rlharness_core.stats.margins import DEFAULT_MARGIN
from rlharness_core.tracking.store import open_store

CHANGES = {
    "none": "unchanged",
    "shift": "final value a margin lower",
    "slower": "area a margin lower",
    "collapse": "1 seed in 10 collapses",
    "double": "both two margins lower",
}
AT_THE_MARGIN = ("shift", "slower", "collapse")
WELCH_SEEDS = (30, DEFAULT_MAX_SEEDS)
COMPARE_SEEDS = ((5, 5), (30, 30), (96, 96), (96, 10), (10, 96))
ENVS = 4
TASKS, TASK_SEEDS = 13, (3, 5, 10)
TAIL_ERROR = 3 * math.sqrt(2 * 0.025 * 0.975 / estimates.BOOTSTRAP_RESAMPLES)
"""Three standard errors of the gap between two bootstraps' 2.5% tails."""
POOL_SEEDS = range(1000, 1200)


def look(base: Seeds, head: Seeds, alpha: float, rows: int = 2) -> Verdict:
    """The product's verdict on one environment, with the margin estimated as it would be."""
    old = SideScores({"final": base[:, FINAL], "area": base[:, AREA]}, start=base[:, START])
    new = SideScores({"final": head[:, FINAL], "area": head[:, AREA]})
    scale = measure_scale(old, DEFAULT_MARGIN)
    return overall(decide(old, new, each, scale, alpha, rows).verdict for each in old.by_criterion)


def check(base: Seeds, head: Seeds) -> tuple[Verdict, int]:
    """A check's verdict and seeds, for [environments, seeds, 3]. What has passed is left alone."""
    verdicts: list[Verdict] = ["inconclusive"] * len(base)
    for seeds in plan_looks(DEFAULT_MAX_SEEDS):
        alpha = look_alpha(seeds, DEFAULT_MAX_SEEDS)
        for env, verdict in enumerate(verdicts):
            if verdict == "inconclusive":
                verdicts[env] = look(base[env, :seeds], head[env, :seeds], alpha, 2 * len(base))
        if overall(verdicts) != "inconclusive":
            break
    return overall(verdicts), seeds


def across(base: Seeds, head: Seeds) -> Verdict:
    """The verdict of `--test welch`, for [tasks, seeds, 3]."""
    each_task, all_tasks = welch_divisors(len(base), 1)
    decisions = []
    for old, new in zip(base, head, strict=True):
        sides = (
            SideScores({"final": old[:, FINAL]}, old[:, START]),
            SideScores({"final": new[:, FINAL]}),
        )
        scale = measure_scale(sides[0], DEFAULT_MARGIN)
        decisions.append(decide_by_welch(*sides, scale, ALPHA / each_task))
    return decide_across_tasks(decisions, ALPHA / all_tasks)[0]


def rates(verdicts: Sequence[Verdict]) -> tuple[float, float]:
    """The shares that pass and that regress."""
    passes = sum(verdict in PASSING["no-worse"] for verdict in verdicts)
    return passes / len(verdicts), verdicts.count("regressed") / len(verdicts)


def welch(base: Seeds, head: Seeds) -> tuple[float, float]:
    """Welch's test on final values: the shares that are non-inferior, and else are worse."""
    margin = MARGIN_SHARE * np.mean(base[..., FINAL] - base[..., START], axis=1, keepdims=True)
    old, new = base[..., FINAL], head[..., FINAL]
    options = {"axis": 1, "equal_var": False}
    passes = stats.ttest_ind(new + margin, old, alternative="greater", **options).pvalue < ALPHA
    worse = stats.ttest_ind(new, old, alternative="less", **options).pvalue < ALPHA
    return float(passes.mean()), float((worse & ~passes).mean())


def draw(population: str, change: str, shape: tuple[int, ...]) -> tuple[Seeds, Seeds]:
    """A base and a head, shaped [comparisons, environments, seeds, 3]. One environment changes."""
    generator = np.random.default_rng([*f"{population} {change}".encode(), shape[1]])
    base, head = (POPULATIONS[population](generator, (*shape, DEFAULT_MAX_SEEDS)) for _ in "ab")
    head[:, 0] = changed(change, head[:, 0], true_margin(POPULATIONS[population]), generator)
    return base, head


def ask_peers(python: str, pairs: dict[str, Seeds]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        scores, answers = Path(folder, "scores.npz"), Path(folder, "answers.json")
        np.savez(scores, **pairs)
        script = Path(__file__).with_name("calibration_peers.py")
        subprocess.run([python, script, scores, answers], check=True)
        return json.loads(answers.read_text())


def percent(*shares: float) -> str:
    return " / ".join(f"{100 * share:.1f}" for share in shares)


def print_row(cells: Iterable[object], header: bool = False) -> None:
    texts = [str(cell) for cell in cells]
    line = f"| {' | '.join(texts)} |"
    print(f"\n{line}\n|{'---|' * len(texts)}" if header else line, flush=True)


def power_table(comparisons: int, peer_python: str | None, peer_comparisons: int) -> list[float]:
    """Print every case of one environment. Return the rates that must not exceed α."""
    peers = [f"Welch, {seeds}" for seeds in WELCH_SEEDS] + ["AdaStop", "seeds"] * bool(peer_python)
    print_row(["returns", "change", "rlharness", "seeds", *peers], header=True)
    errors = []
    for population in POPULATIONS:
        cases = {change: draw(population, change, (comparisons, 1)) for change in CHANGES}
        answers = {}
        if peer_python:
            finals = {
                c: np.stack(pair)[:, :peer_comparisons, 0, :, FINAL] for c, pair in cases.items()
            }
            answers = ask_peers(peer_python, finals)
        for change, (base, head) in cases.items():
            verdicts, seeds = zip(*map(check, base, head), strict=True)
            passes, regresses = rates(verdicts)
            errors += [regresses] * (change == "none") + [passes] * (change in AT_THE_MARGIN)
            cells = [population, CHANGES[change], percent(passes, regresses), round(np.mean(seeds))]
            cells += [percent(*welch(base[:, 0, :n], head[:, 0, :n])) for n in WELCH_SEEDS]
            if answers:
                worse, used = np.mean(answers[change], axis=0)
                cells += [percent(1 - worse, worse), round(used)]
            print_row(cells)
    return errors


def worst_case_table(comparisons: int) -> list[float]:
    """Print the worst error rates over all kinds of returns for other designs, and return them."""

    def several_envs(population: str, change: str) -> list[Verdict]:
        base, head = draw(population, change, (comparisons, ENVS))
        return [verdict for verdict, _ in map(check, base, head)]

    def fixed(population: str, change: str, seeds: tuple[int, int]) -> list[Verdict]:
        base, head = draw(population, change, (comparisons, 1))
        pairs = zip(base[:, 0, : seeds[0]], head[:, 0, : seeds[1]], strict=True)
        return [look(old, new, ALPHA) for old, new in pairs]

    designs = {f"`check`, {ENVS} environments, of which one changes": several_envs}
    for seeds in COMPARE_SEEDS:
        name = f"`compare`, {seeds[0]} seeds of the base and {seeds[1]} of the candidate"
        designs[name] = lambda population, change, seeds=seeds: fixed(population, change, seeds)
    print_row(["design", "worse by the margin, passes", "unchanged, `regressed`"], header=True)
    errors = []
    for name, simulate in designs.items():
        passes = [
            rates(simulate(each, c))[0] for each in POPULATIONS for c in ("shift", "collapse")
        ]
        regresses = [rates(simulate(each, "none"))[1] for each in POPULATIONS]
        print_row([name, percent(max(passes)), percent(max(regresses))])
        errors += passes + regresses
    return errors


def tasks_table(comparisons: int) -> list[float]:
    """Print `--test welch` over many tasks. Return how often equal variants are told apart."""
    cases = [
        f"{seeds} seeds: {case}" for seeds in TASK_SEEDS for case in ("equal", "a margin higher")
    ]
    print_row(["returns", *cases], header=True)
    errors = []
    for name, population in POPULATIONS.items():
        cells = [name]
        for seeds in TASK_SEEDS:
            generator = np.random.default_rng([*name.encode(), seeds])
            base, head = population(generator, (2, comparisons, TASKS, seeds))
            higher = changed("shift", head, -true_margin(population), generator)
            equal, power = (rates(list(map(across, base, side))) for side in (head, higher))
            cells += [percent(*equal), percent(power[0])]
            errors.append(sum(equal))
        print_row(cells)
    return errors


def rliable_table(peer_python: str) -> bool:
    """Print our estimates beside rliable's, and return whether they agree."""
    generator = np.random.default_rng(0)
    designs = {"skewed": (10, 1), "two-peaked": (30, 5), "CartPole, 25k steps": (50, 1)}
    pairs = {
        f"rliable:{name}": POPULATIONS[name](generator, (2, *shape))[..., FINAL]
        for name, shape in designs.items()
    }
    answers = ask_peers(peer_python, pairs)
    print_row(["returns", "seeds × environments", "rlharness", "rliable"], header=True)
    agreed = True
    for (name, shape), (key, (scores, others)) in zip(designs.items(), pairs.items(), strict=True):
        both = list(zip(others.T, scores.T, strict=True))
        ours = (
            *estimates.interquartile_mean_interval(list(scores.T)),
            estimates.probability_of_improvement(both).value,
        )
        theirs = answers[key]
        shown = ("{:.1f} ({:.1f} to {:.1f}); {:.3f}".format(*each) for each in (ours, theirs))
        print_row([name, "{} × {}".format(*shape), *shown])
        narrow, wide = (
            estimates.interquartile_mean_interval(list(scores.T), 0.95 + 2 * slack)
            for slack in (-TAIL_ERROR, TAIL_ERROR)
        )
        agreed &= math.isclose(ours[0], theirs[0]) and math.isclose(ours[3], theirs[3])
        agreed &= wide.low <= theirs[1] <= narrow.low and narrow.high <= theirs[2] <= wide.high
    return agreed


def train_pool() -> None:
    """Train `ppo-cartpole` in a throwaway project, and write each seed's scores to the pool."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        rlharness.run("ppo-cartpole", seeds=POOL_SEEDS, name="pool")
        runs = open_store().load_group("pool").runs
    rows = []
    for run in sorted(runs, key=lambda run: run.seed or 0):
        curve = run.curves[EPISODE_RETURN]
        row = {"seed": run.seed, "start": curve.values[0]}
        for length in POOL_LENGTHS:
            row[f"final_{length}"] = curves.final_return(curve, length)
            row[f"area_{length}"] = curves.area_under_curve(curve, length)
        rows.append({column: round(value, 2) for column, value in row.items()})
    with POOL_FILE.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--comparisons", type=int, default=2000, help="for each case")
    parser.add_argument("--peer-python", help="an interpreter that has calibration_peers.txt")
    parser.add_argument("--peer-comparisons", type=int, default=100, help="for AdaStop, each case")
    parser.add_argument("--train-pool", action="store_true", help="train the real seeds again")
    arguments = parser.parse_args()
    if arguments.train_pool:
        train_pool()
        return 0
    # Saturated seeds all score the same, which SciPy's t-test warns of.
    warnings.filterwarnings("ignore", "Precision loss")
    errors = power_table(arguments.comparisons, arguments.peer_python, arguments.peer_comparisons)
    errors += worst_case_table(arguments.comparisons)
    errors += tasks_table(arguments.comparisons)
    agreed = rliable_table(arguments.peer_python) if arguments.peer_python else True
    # Three standard errors, because this is the largest of over a hundred rates.
    limit = ALPHA + 3 * math.sqrt(ALPHA * (1 - ALPHA) / arguments.comparisons)
    print(f"\nLargest error rate: {max(errors):.1%}. α plus simulation error: {limit:.1%}.")
    if not agreed:
        print("The estimates differ from rliable's.")
    return 0 if agreed and max(errors) <= limit else 1


if __name__ == "__main__":
    raise SystemExit(main())
