"""Train the presets at full length, and print their returns beside the targets as Markdown.

    python benchmarks/learning.py                  every preset
    python benchmarks/learning.py pg-cartpole      some of them

The runs are stored in the current project. Exits with 1 if a target is missed or a seed fails.
"""

import argparse
import sys
from collections.abc import Sequence
from typing import NamedTuple

import rlharness
from rlharness_core.records.results import RunResult
from rlharness_core.stats.estimates import mean_interval


class Case(NamedTuple):
    seeds: str
    target: float | None
    rl_zoo: str = ""
    cleanrl: str = ""


# Presets are tuned on seeds from 100 up, so these seeds are held out.
CASES = {
    "ppo-cartpole": Case("0-9", 495, "500", "490 ± 6 at 500k"),
    "ppo-pendulum": Case("0-9", -200, "−172"),
    "ppo-acrobot": Case("0-4", -90, "−73.5 at 1M", "−86.4 ± 1.3"),
    "ppo-lunarlander": Case("0-4", 200, "242 on v2"),
    "ppo-hopper": Case("0-2", None, "2,410 on v3", "2,383 ± 272 on v4"),
    "pg-cartpole": Case("0-9", 475),
    "pg-cartpole-offline": Case("0-9", 475),
    "lm-ppo-walks": Case("1-8", 0.9),  # Seed 0 was seen in tuning too.
}
COLUMNS = (
    "preset",
    "environment",
    "env steps",
    "seeds",
    "mean",
    "95% interval",
    "worst seed",
    "target",
    "CPU s a seed",
    "RL Zoo",
    "CleanRL",
)


def number(value: float) -> str:
    text = f"{value:.3f}" if abs(value) < 10 else f"{value:,.1f}".removesuffix(".0")
    return text.replace("-", "−")


def markdown_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def summarise(case: Case, runs: Sequence[RunResult]) -> tuple[list[str], bool]:
    """The cells from `mean` to `target`, and whether the case passes. No seed is left out."""
    returns = [run.eval_return for run in runs if run.eval_return is not None]
    if len(returns) < len(runs):
        return [f"{len(runs) - len(returns)} seeds did not finish", "", "", "missed"], False
    mean, low, high = mean_interval(returns)
    met = case.target is None or mean >= case.target
    target = (
        "none" if case.target is None else f"{number(case.target)}: {'met' if met else 'missed'}"
    )
    return [number(mean), f"{number(low)} to {number(high)}", number(min(returns)), target], met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("presets", nargs="*", metavar="PRESET", help=", ".join(CASES))
    parser.add_argument("--jobs", type=int, metavar="N", help="local workers (default: the cores)")
    arguments = parser.parse_args()
    if unknown := set(arguments.presets) - set(CASES):
        parser.error(f"no case for {', '.join(sorted(unknown))}; choose from {', '.join(CASES)}")

    print(markdown_row(COLUMNS), "|" + "---|" * len(COLUMNS), sep="\n", flush=True)
    all_met = True
    for preset in arguments.presets or CASES:
        case = CASES[preset]
        result = rlharness.run(
            preset, seeds=case.seeds, name=f"learning-{preset}", jobs=arguments.jobs
        )
        cells, met = summarise(case, result.runs)
        all_met &= met
        budget = f"{result.config['total_env_steps']:,}"
        cpu_seconds = sum(run.cpu_seconds for run in result.runs) / len(result.runs)
        about = [f"`{preset}`", result.config.get("env", ""), budget, case.seeds]
        row = [*about, *cells, f"{cpu_seconds:.0f}", case.rl_zoo, case.cleanrl]
        print(markdown_row(row), flush=True)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
