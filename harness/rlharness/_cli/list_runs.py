"""`rlharness list`."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import rlharness
from rlharness._cli.selecting import add_selection, selection_keywords
from rlharness._cli.shared import Outcome
from rlharness_core.records.text import command_line, one_line, table_lines

if TYPE_CHECKING:
    from rlharness_core.tracking.rows import StoredRun

RUNS_SHOWN = 8
"""Of each group, unless it was asked for by name."""

_RUN_KEYS = ("run_id", "seed", "env", "status", "env_steps", "eval_return")
_JSON_KEYS = (*_RUN_KEYS, "kind", "label", "variant", "fingerprint", "error")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="list all the runs of this group")
    add_selection(parser)


def execute(arguments: Namespace) -> Outcome:
    selection = selection_keywords(arguments)
    stored = rlharness.list_runs(arguments.name, **selection)
    records = [run for run in stored if run.is_record]
    groups: dict[str, list[StoredRun]] = {}
    for run in stored:
        if not run.is_record:
            groups.setdefault(run.group, []).append(run)
    limit = None if arguments.name else RUNS_SHOWN
    blocks = [_group(name, runs, limit) for name, runs in reversed(groups.items())]
    if records:
        rows = [(r.run_id, r.kind, _when(r), _verdict(r), r.group) for r in reversed(records)]
        blocks.append(
            "\n".join(table_lines([("run_id", "kind", "started", "verdict", "name"), *rows]))
        )
    data = {
        "runs": [_json(run) for run in stored if not run.is_record],
        "records": [{**_json(run), "verdict": _verdict(run)} for run in records],
    }
    nothing = "Nothing is stored in this project yet. Try: rlharness run ppo-cartpole"
    if any(selection.values()):
        nothing = "No stored run fits the selection."
    return Outcome("\n\n".join(blocks) or nothing, data)


def _json(run: "StoredRun") -> dict[str, Any]:
    entries = {key: getattr(run, key) for key in _JSON_KEYS}
    return {"name": run.group, **entries, "started": run.started.isoformat(timespec="seconds")}


def _when(run: "StoredRun") -> str:
    return f"{run.started.astimezone():%Y-%m-%d %H:%M}"


def _verdict(record: "StoredRun") -> str | None:
    return record.tags.get("rlharness.verdict") or record.tags.get("verdict")


def _group(name: str, newest_first: Sequence["StoredRun"], limit: int | None) -> str:
    counts = Counter(run.status for run in newest_first)
    heading = f"{name}: {', '.join(f'{count} {status}' for status, count in counts.items())}"
    shown = list(reversed(newest_first[:limit]))
    keys = (*_RUN_KEYS, "variant") if any(run.variant for run in shown) else _RUN_KEYS
    rows = [[*(getattr(run, key) for key in keys), _when(run)] for run in shown]
    lines = [one_line(heading), *table_lines([(*keys, "started"), *rows], "  ")]
    if more := len(newest_first) - len(shown):
        lines.append(one_line(f"  and {more} more: {command_line('list', [name], {})}"))
    return "\n".join(lines)
