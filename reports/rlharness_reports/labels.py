"""What figures call a group, a task, a metric or a setting: the author's label, or plain words."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from rlharness_core.experiments.values import suggestion
from rlharness_core.logs.log import unpacked
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import RunGroup
from rlharness_core.records.metric_names import axis_of
from rlharness_reports import figure_options

_SPELLED_OUT = {
    "env": "environment",
    "ep": "episode",
    "eval": "evaluation",
    "kl": "KL",
    "len": "length",
    "lr": "learning rate",
    "rew": "reward",
}


def named(name: str) -> str:
    """The author's label for a group or a task, or else its name."""
    return figure_options.current().labels.get(name, name)


def in_words(key: str, *, capital: bool = False) -> str:
    """The author's label for a key, or else its words: `evaluation return` for `eval_return`."""
    if key in figure_options.current().labels:
        return named(key)
    text = " ".join(_SPELLED_OUT.get(word, word) for word in re.split(r"[_/ ]+", key)).strip()
    return text[:1].upper() + text[1:] if capital else text


def short_names(groups: Sequence[RunGroup]) -> dict[str, str]:
    """For groups that are named by a path: their variants, or else the ends of the paths."""
    read = [group for group in groups if group.runs[0].source and "/" in group.name]
    read = [group for group in read if group.name != group.runs[0].variant]
    ends = [unpacked(Path(group.name)).name for group in read]
    for names in ([group.runs[0].variant or "" for group in read], ends):
        short = {group.name: name for group, name in zip(read, names, strict=True)}
        if all(names) and len({short.get(g.name, g.name) for g in groups}) == len(groups):
            return short
    return {}


def group_labels(labels: Mapping[str, str], groups: Sequence[RunGroup]) -> dict[str, str]:
    """The labels of a report on these groups, each of which also goes by its short name."""
    runs = [run for group in groups for run in group.runs]
    full_names = {short: name for name, short in short_names(groups).items()}
    full_names |= {f"{group.name}/": group.name for group in groups if group.runs[0].source}
    known = [name for run in runs for name in (run.env, *run.curves) if name]
    full_names |= {name: name for name in (*known, *(group.name for group in groups))}
    return by_full_names(labels, {"x": axis_of(runs), **full_names})


def by_full_names(labels: Mapping[str, str], full_names: Mapping[str, str]) -> dict[str, str]:
    """`full_names` has every way to write what can be labelled. Any other name is an error."""
    found = {}
    for written, text in labels.items():
        # A name such as `lr=0.1` holds the sign that parts it from its label on a command line.
        whole = f"{written}={text}"
        name = max((n for n in full_names if whole.startswith(f"{n}=")), key=len, default=None)
        name = written if written in full_names else name
        if name is None:
            hint = suggestion(written, full_names)
            hint = hint if hint.endswith("?") else "name a group, task, metric or setting, or x"
            raise UsageError(f"--label: nothing is named {written!r}; {hint}")
        found[full_names[name]] = whole[len(name) + 1 :]
    return found
