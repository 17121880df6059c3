"""`rlharness import`."""

import shlex
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

import rlharness
from rlharness._cli.shared import Outcome

if TYPE_CHECKING:
    from rlharness._api.import_runs import ImportedRun

MAX_RUNS_SHOWN = 20
MAX_METRICS_SHOWN = 6


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        metavar="PATH",
        nargs="+",
        help="a folder or file of TensorBoard events, Stable-Baselines3 logs, a Weights & Biases"
        " export, CSV or JSON Lines; up to 100 MB a text file, 1 GB an event file, 2 GB a group",
    )
    parser.add_argument("--name", help="one group for all paths (default: each folder's name)")
    parser.add_argument(
        "--step-column", metavar="NAME", help="the column of environment steps, if it is not found"
    )


def execute(arguments: Namespace) -> Outcome:
    result = rlharness.import_runs(
        *arguments.paths, name=arguments.name, step_column=arguments.step_column
    )
    groups = list(dict.fromkeys(run.group for run in result.runs))
    blocks = [_describe([run for run in result.runs if run.group == group]) for group in groups]
    next_command = f"rlharness report {shlex.join(groups)}"
    return Outcome("\n".join([*blocks, f"See the curves: {next_command}"]), asdict(result))


def _describe(runs: Sequence["ImportedRun"]) -> str:
    counts = Counter(run.action for run in runs)
    actions = ", ".join(f"{count} {action}" for action, count in counts.items())
    lines = [f"{runs[0].group}: {len(runs)} run{'s' * (len(runs) != 1)} ({actions})"]
    shown = runs[:MAX_RUNS_SHOWN]
    width = max(len(run.label) for run in shown)
    for run in shown:
        facts = [f"{run.env_steps:,} steps", run.env, "diverged" * (run.status == "diverged")]
        described = ", ".join(filter(None, facts))
        lines.append(f"  {run.run_id[:8]}  {run.label:{width}}  {run.action:9}  {described}")
    if len(runs) > len(shown):
        lines.append(f"  and {len(runs) - len(shown)} more")
    metrics = {metric for run in runs for metric in run.metrics}
    first = sorted(metrics, key=lambda name: (not name.endswith("_return"), name))
    more = f" and {len(first) - MAX_METRICS_SHOWN} more" if len(first) > MAX_METRICS_SHOWN else ""
    return "\n".join([*lines, f"  metrics: {', '.join(first[:MAX_METRICS_SHOWN])}{more}"])
