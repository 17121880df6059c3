"""`rlharness list`."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import rlharness
from rlharness._cli.selecting import add_selection, selection_keywords
from rlharness._cli.shared import Outcome
from rlharness_core.records.errors import UsageError
from rlharness_core.records.selection import entry_of, is_pattern
from rlharness_core.records.text import (
    command_line,
    count,
    exact_text,
    listed,
    one_line,
    table_lines,
)

if TYPE_CHECKING:
    from rlharness_core.tracking.rows import StoredRun

RUNS_SHOWN = 8
"""Of each group, unless runs were asked for by name, selected or sorted."""
_SETTINGS_SHOWN, _LONGEST_CELL = 6, 40

_FACTS = ("variant", "seed", "env", "status", "env_steps", "score", "eval_return")
_JSON_KEYS = (
    *("run_id", *_FACTS, "kind", "label", "fingerprint", "error"),
    *("study", "config", "note"),
)


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="only this group or study; it may hold *")
    text = "a setting, a tag or a column; scores come highest first, and all else lowest first"
    parser.add_argument("--sort", metavar="KEY", help=text)
    parser.add_argument("--reverse", action="store_true", help="turn the order round")
    parser.add_argument("--limit", type=int, metavar="N", help="only the first N runs")
    add_selection(parser)


def execute(arguments: Namespace) -> Outcome:
    if arguments.limit is not None and arguments.limit < 1:
        raise UsageError(f"--limit must be at least 1, not {arguments.limit}")
    selection = selection_keywords(arguments)
    order = {"sort": arguments.sort, "reverse": arguments.reverse}
    stored = rlharness.list_runs(arguments.name, **selection, **order)
    records = [run for run in stored if run.is_record]
    runs = [run for run in stored if not run.is_record][: arguments.limit]
    if arguments.json:
        in_json = [{**_json(record), "verdict": _verdict(record)} for record in records]
        return Outcome("", {"runs": list(map(_json, runs)), "records": in_json})
    asked_for = [*filter(None, [arguments.sort]), *selection["where"]]
    is_selected = any(selection.values())
    if is_selected or arguments.sort or arguments.limit:
        blocks = [_table(runs, runs, asked_for)]
    elif arguments.name and not is_pattern(arguments.name):
        blocks = [_table(runs, runs, ())]
    else:
        blocks = [_newest_of_each_group(runs), _studies(runs)]
    blocks.append(_records(records))
    nothing = "Nothing is stored in this project yet. Try: rlharness run ppo-cartpole"
    if is_selected:
        nothing = "No stored run fits the selection."
    return Outcome("\n\n".join("\n".join(lines) for lines in blocks if lines) or nothing, {})


def _json(run: "StoredRun") -> dict[str, Any]:
    entries = {key: getattr(run, key) for key in _JSON_KEYS}
    started = run.started.isoformat(timespec="seconds")
    return {"name": run.group, **entries, "tags": run.own_tags, "started": started}


def _when(run: "StoredRun") -> str:
    return f"{run.started.astimezone():%Y-%m-%d %H:%M}"


def _verdict(record: "StoredRun") -> str | None:
    return record.tags.get("rlharness.verdict") or record.tags.get("verdict")


def _statuses(runs: Sequence["StoredRun"]) -> str:
    counts = Counter(run.status for run in runs)
    return ", ".join(f"{amount:,} {status}" for status, amount in counts.items())


def _newest_of_each_group(runs: Sequence["StoredRun"]) -> list[str]:
    groups: dict[str, list[StoredRun]] = {}
    for run in runs:
        if not run.study:
            groups.setdefault(run.group, []).append(run)
    every = [run for own in groups.values() for run in own]
    lines = _table([run for own in groups.values() for run in own[:RUNS_SHOWN]], every, ())
    for name, own in groups.items():
        if len(own) > RUNS_SHOWN:
            more = len(own) - RUNS_SHOWN
            lines.append(one_line(f"  and {more:,} more: {command_line('list', [name], {})}"))
    return lines


def _studies(runs: Sequence["StoredRun"]) -> list[str]:
    """One line for all the runs of a study."""
    studies: dict[str, list[StoredRun]] = {}
    for run in runs:
        if run.study:
            studies.setdefault(run.study, []).append(run)
    return [
        one_line(f"study {name}: {_statuses(own)}; see {command_line('list', [name], {})}")
        for name, own in studies.items()
    ]


def _records(records: Sequence["StoredRun"]) -> list[str]:
    rows = [(r.run_id, r.kind, _when(r), _verdict(r), r.group) for r in records]
    return table_lines([("run_id", "kind", "started", "verdict", "name"), *rows]) if rows else []


def _table(
    shown: Sequence["StoredRun"], counted: Sequence["StoredRun"], asked_for: Sequence[str]
) -> list[str]:
    """A column that would be empty is left out."""
    if not shown:
        return []
    names = dict.fromkeys(run.group for run in shown)
    title, columns = shown[0].group, dict[str, list[Any]]()
    if len(names) > 1:
        title, columns["name"] = count(len(names), "group"), [run.group for run in shown]
    columns |= {key: [getattr(run, key) for run in shown] for key in _FACTS}
    differing = _differing_settings(shown)
    in_other_columns = (*_FACTS, "name", "note", "started", "run_id")
    keys = [key for key in dict.fromkeys([*asked_for, *differing]) if key not in in_other_columns]
    facts = [run.facts for run in shown]
    for key in keys[:_SETTINGS_SHOWN]:
        columns[key] = [_cell(entry_of(own, key, None)) for own in facts]
    tags = (" ".join(f"{key}={text}" for key, text in run.own_tags.items()) for run in shown)
    columns["tags"] = [_cell(text or None) for text in tags]
    columns["note"] = [_cell(run.note) for run in shown]
    columns["started"] = list(map(_when, shown))
    columns["run_id"] = [run.run_id for run in shown]
    filled = {key: cells for key, cells in columns.items() if any(c is not None for c in cells)}
    rows = [tuple(filled), *zip(*filled.values(), strict=True)]
    lines = [one_line(f"{title}: {_statuses(counted)}"), *table_lines(rows, "  ")]
    if others := keys[_SETTINGS_SHOWN:]:
        lines.append(one_line(f"  these differ too, and are in --json: {listed(others, 8)}"))
    return lines


def _differing_settings(runs: Sequence["StoredRun"]) -> list[str]:
    """Those with two values. One that only some trainers have does not differ for that."""
    texts: dict[str, set[str]] = {}
    for run in runs:
        for key, text in run.params.items():
            texts.setdefault(key, set()).add(text)
    differing = []
    for key in sorted(key for key in texts if len(texts[key]) > 1):
        if all(text.startswith("{") for text in texts[key]):
            differing += _differing_entries(key, [run.config.get(key) for run in runs])
        else:
            differing.append(key)
    # A command repeats what its settings say, at greater length.
    return [key for key in differing if key != "command" or set(differing) <= {key, *_FACTS}]


def _differing_entries(key: str, values: Sequence[Any]) -> list[str]:
    tables = [value for value in values if isinstance(value, dict)]
    names = sorted({name for table in tables for name in table})
    differing = [name for name in names if len({repr(table.get(name)) for table in tables}) > 1]
    return [f"{key}.{name}" for name in differing] or [key]


def _cell(value: Any) -> str | None:
    """A setting is shown exactly, since two may differ in their fourth digit."""
    if value is None:
        return None
    text = exact_text(value)
    half = _LONGEST_CELL // 2
    return text if len(text) <= _LONGEST_CELL else f"{text[: half - 3]}...{text[-half:]}"
