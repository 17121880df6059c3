"""`rlharness import`."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

import rlharness
from rlharness._cli.selecting import add_layout
from rlharness._cli.shared import Outcome
from rlharness_core.records.text import command_line, count, first_lines, listed, table_lines

if TYPE_CHECKING:
    from rlharness._api.import_runs import ImportedRun

MAX_RUNS_SHOWN = 20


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
    add_layout(parser)


def execute(arguments: Namespace) -> Outcome:
    result = rlharness.import_runs(
        *arguments.paths,
        name=arguments.name,
        step_column=arguments.step_column,
        layout=arguments.layout,
    )
    groups = list(dict.fromkeys(run.group for run in result.runs))
    blocks = [_describe([run for run in result.runs if run.group == group]) for group in groups]
    next_command = command_line("report", groups, {})
    return Outcome("\n".join([*blocks, f"See the curves: {next_command}"]), asdict(result))


def _describe(runs: Sequence["ImportedRun"]) -> str:
    actions = ", ".join(f"{n} {action}" for action, n in Counter(r.action for r in runs).items())
    rows = []
    for run in runs:
        facts = [
            count(run.env_steps, "step"),
            run.env,
            run.variant,
            "diverged" * (run.status == "diverged"),
        ]
        rows.append((run.run_id[:8], run.label, run.action, ", ".join(filter(None, facts))))
    metrics = {metric for run in runs for metric in run.metrics}
    returns_first = sorted(metrics, key=lambda name: (not name.endswith("_return"), name))
    return "\n".join(
        [
            f"{runs[0].group}: {count(len(runs), 'run')} ({actions})",
            *first_lines(table_lines(rows, "  "), MAX_RUNS_SHOWN, "  "),
            f"  metrics: {listed(returns_first)}",
        ]
    )
