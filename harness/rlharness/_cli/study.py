"""`rlharness study`."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import rlharness
from rlharness._cli.report import add_figure_options, figure_keywords
from rlharness._cli.shared import (
    Outcome,
    add_envs,
    add_python,
    add_seeds,
    add_settings,
    add_workers,
)
from rlharness_core.records.text import estimate_text, table_lines
from rlharness_core.records.verdicts import EXIT_ERROR, EXIT_PASSED

if TYPE_CHECKING:
    from rlharness_core.records.study_result import HeldOut, StudyResult, Trial


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s STUDY [options] [-- COMMAND ...]"
    parser.add_argument(
        "study", metavar="STUDY", help="a TOML or YAML file, or a preset such as epochs-cartpole"
    )
    add_seeds(parser)
    parser.add_argument(
        "--held-out-seeds", metavar="SEEDS", help="default: 32 from 1000, or twice --seeds if more"
    )
    add_settings(parser)
    parser.add_argument("--trials", type=int, metavar="N", help="for the TPE and random samplers")
    parser.add_argument("--name", help="default: the file's; under an old name a study goes on")
    parser.add_argument("--storage", metavar="URL", help="sqlite:///FILE or postgresql://...")
    parser.add_argument("--out", metavar="DIR", help="where the report and best.toml go")
    parser.add_argument("--retry-failed", action="store_true", help="run failed settings again")
    parser.add_argument(
        "--paper", metavar="FOLDER", help="also write PDF and SVG figures, and LaTeX and CSV tables"
    )
    parser.add_argument(
        "--no-reuse", dest="reuse", action="store_false", help="take no seeds from other runs"
    )
    add_envs(parser)
    add_python(parser)
    add_workers(parser)
    add_figure_options(parser)
    parser.set_defaults(command=[])


def execute(arguments: Namespace) -> Outcome:
    from rlharness_core.experiments.tables import parse_settings

    result = rlharness.study(
        arguments.study,
        command=arguments.command,
        seeds=arguments.seeds,
        held_out_seeds=arguments.held_out_seeds,
        settings=parse_settings(arguments.set),
        trials=arguments.trials,
        name=arguments.name,
        storage=arguments.storage,
        out=arguments.out,
        jobs=arguments.jobs,
        cluster=arguments.cluster,
        retry_failed=arguments.retry_failed,
        envs=arguments.envs,
        python=arguments.python,
        reuse=arguments.reuse,
        paper=arguments.paper,
        **figure_keywords(arguments),
    )
    best = {"experiment": result.experiment, "best_command": result.best_command}
    plain_keys = "name verdict summary error seeds held_out_seeds compute_unit pareto_front"
    plain_keys += " importances warnings storage run_id report score_name tasks paper_files"
    data = {
        **{key: getattr(result, key) for key in plain_keys.split()},
        "winner": result.winner and {**_entry(result.winner), **best},
        **best,
        "held_out": [_entry(entry) for entry in result.held_out],
        "trials": [_entry(trial) for trial in result.trials],
    }
    return Outcome("\n".join(_lines(result)), data, EXIT_ERROR if result.error else EXIT_PASSED)


def _entry(entry: "Trial | HeldOut") -> dict[str, Any]:
    """An estimate becomes `{"value", "low", "high"}`."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return value._asdict() if hasattr(value, "_asdict") else value

    return dict(plain(asdict(entry)))


def _lines(result: "StudyResult") -> Iterator[str]:
    from rlharness_core.records.study_result import setting_text

    yield f"{result.verdict.upper()}  {result.summary}"
    rows = [
        (
            setting_text(entry.params),
            "winner" if entry == result.winner else entry.verdict,
            estimate_text(entry.score),
            estimate_text(entry.difference, signed=True),
            entry.compute and (round(entry.compute) if entry.compute >= 10 else entry.compute),
        )
        for entry in result.held_out
    ]
    heading = ("on fresh seeds", "", result.total_name, "minus default", result.compute_unit)
    yield from table_lines([heading, *rows], "  ") if rows else ()
    if result.tasks and any(entry.task_scores for entry in result.held_out):
        from rlharness_reports.study_tasks import task_rows

        yield from ("", *table_lines(task_rows(result), "  "), "")
    yield from (f"  warning: {warning}" for warning in result.warnings)
    best = "the winner" if result.winner else "the default"
    if result.experiment:
        yield f"  train {best}: rlharness run {shlex.quote(_short(result.experiment))}"
    if result.best_command:
        yield f"  {best}: {result.best_command}"
    if result.report:
        yield f"  report: {_short(result.report)}"
    if result.paper_files:
        yield f"  for a paper: {_short(result.paper_files[0].parent)}"


def _short(path: Path) -> str:
    here = Path.cwd().resolve()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)
