"""`rlharness run`."""

import json
import statistics
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import rlharness
from rlharness._cli.shared import (
    Outcome,
    add_envs,
    add_python,
    add_seeds,
    add_settings,
    add_workers,
    typed_settings,
)
from rlharness_core.records.text import number, table_lines
from rlharness_core.records.verdicts import EXIT_ERROR, EXIT_FAILED, EXIT_PASSED

if TYPE_CHECKING:
    from rlharness._api.run import Runs

_TABLE_KEYS = ("seed", "status", "env_steps", "eval_return", "fingerprint", "run_id")
_JSON_KEYS = (*_TABLE_KEYS, "error", "checkpoint", "policy", "cpu_seconds", "out", "reused")


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (EXPERIMENT | -- COMMAND ...)"
    parser.set_defaults(command=[])
    parser.add_argument(
        "experiment", nargs="?", help="a TOML or YAML file, or a preset such as ppo-cartpole"
    )
    add_seeds(parser)
    add_settings(parser)
    parser.add_argument("--name", help="the group to store the runs under")
    add_envs(parser)
    add_python(parser)
    parser.add_argument(
        "--reuse",
        action=BooleanOptionalAction,
        help="keep the seeds that have finished under this name (default: for a command)",
    )
    add_workers(parser)
    parser.add_argument("--dry-run", action="store_true", help="print the plan and train nothing")


def execute(arguments: Namespace) -> Outcome:
    result = rlharness.run(
        arguments.experiment,
        seeds=arguments.seeds,
        command=arguments.command or None,
        settings=typed_settings(arguments.set, as_typed=bool(arguments.command)),
        envs=arguments.envs,
        python=arguments.python,
        reuse=arguments.reuse,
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
        "runs": [
            {"env": run.history.env, **{key: getattr(run, key) for key in _JSON_KEYS}}
            for run in result.runs
        ],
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
    by_env = len({run.history.env for run in result.runs}) > 1
    returns = [run.eval_return for run in finished if run.eval_return is not None]
    if returns and not by_env:
        summary += f", mean eval_return {number(statistics.fmean(returns))}"
    keys = [key for key in _TABLE_KEYS if returns or key != "eval_return"]
    rows: list[list[Any]] = [keys, *([getattr(run, key) for key in keys] for run in result.runs)]
    if by_env:
        envs = ["env", *(run.history.env for run in result.runs)]
        rows = [[env, *row] for env, row in zip(envs, rows, strict=True)]
    errors = [
        f"seed {run.seed}{f' in {run.history.env}' if by_env else ''} {run.status}: {run.error}"
        for run in result.runs
        if run.error
    ]
    out = next((run.out for run in result.runs if run.out), None)
    kept = [f"the files under {{out}} are in {Path(out).parent}/RUN_ID"] if out else []
    policies = [f"the policy of seed {r.seed} is in {r.policy}" for r in result.runs if r.policy]
    return [summary, *table_lines(rows, "  "), *errors, *kept, *policies]
