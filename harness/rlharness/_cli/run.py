"""`rlharness run`."""

import json
import statistics
import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import rlharness
from rlharness._cli.shared import Outcome, add_seeds, add_settings, add_workers
from rlharness_core.records.text import table_lines
from rlharness_core.records.verdicts import EXIT_ERROR, EXIT_FAILED, EXIT_PASSED

if TYPE_CHECKING:
    from rlharness._api.run import Runs

_TABLE_KEYS = ("seed", "status", "env_steps", "eval_return", "fingerprint", "run_id")
_JSON_KEYS = (*_TABLE_KEYS, "error", "checkpoint", "cpu_seconds")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("experiment", help="a TOML or YAML file, or a preset such as ppo-cartpole")
    add_seeds(parser)
    add_settings(parser)
    parser.add_argument("--name", help="the group to store the runs under")
    add_workers(parser)
    parser.add_argument("--dry-run", action="store_true", help="print the plan and train nothing")


def execute(arguments: Namespace) -> Outcome:
    from rlharness_core.experiments.tables import parse_settings

    result = rlharness.run(
        arguments.experiment,
        seeds=arguments.seeds,
        settings=parse_settings(arguments.set),
        name=arguments.name,
        jobs=arguments.jobs,
        cluster=arguments.cluster,
        dry_run=arguments.dry_run,
    )
    return outcome(result)


def outcome(result: "Runs") -> Outcome:
    """The answer of `run` and of `resume`."""
    data = {
        "name": result.name,
        "config": dict(result.config),
        "plan": dict(result.plan),
        "notes": result.notes,
        "reproducible": result.reproducible,
        "runs": [{key: getattr(run, key) for key in _JSON_KEYS} for run in result.runs],
    }
    traceback = next((run.traceback for run in result.runs if run.traceback), "")
    print(traceback, end="", file=sys.stderr)
    statuses = {run.status for run in result.runs} - {"finished"}
    exit_code = EXIT_ERROR if statuses - {"diverged"} else EXIT_FAILED if statuses else EXIT_PASSED
    return Outcome(
        "\n".join(_results(result) if result.runs else _dry_run(result)), data, exit_code
    )


def _dry_run(result: "Runs") -> list[str]:
    from rlharness._api.run import describe_plan

    settings = [(key, json.dumps(value)) for key, value in result.config.items()]
    return [describe_plan(result.name, result.plan), "settings", *table_lines(settings, "  ")]


def _results(result: "Runs") -> list[str]:
    finished = [run for run in result.runs if run.status == "finished"]
    summary = f"{result.name}: {len(finished)} of {len(result.runs)} runs finished"
    if returns := [run.eval_return for run in finished if run.eval_return is not None]:
        summary += f", mean eval_return {statistics.fmean(returns):.5g}"
    rows = [[getattr(run, key) for key in _TABLE_KEYS] for run in result.runs]
    errors = [f"seed {run.seed} {run.status}: {run.error}" for run in result.runs if run.error]
    return [summary, *table_lines([_TABLE_KEYS, *rows], "  "), *errors]
