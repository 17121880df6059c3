"""The edits that lie outside of the repository's files: settings, commands and packages."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from rlharness_core.changes.edits import Cause, Edit
from rlharness_core.checking.gather.setup import CheckSetup
from rlharness_core.checking.gather.sides import Side
from rlharness_core.checking.gather.trace_reader import used_packages
from rlharness_core.checking.model.trace import Trace
from rlharness_core.execution.command import is_python, with_interpreter

_SUSPICION = 5.0
"""What the user has set apart on purpose comes before any edit of the code."""


@dataclass(frozen=True, eq=False)
class SettingEdit(Edit):
    restore: Callable[[Side], Side] = field(kw_only=True)
    """Gives the head the base's value."""


def setting_edits(setup: CheckSetup, base: Trace, head: Trace) -> Iterator[Edit]:
    old, new, request = setup.base, setup.head, setup.request
    if old.experiment and new.experiment:
        before, after = old.experiment.settings, new.experiment.settings
        for key in dict.fromkeys((*before, *after)):
            if before.get(key) != after.get(key):
                values = [f"{key}={s[key]}" if key in s else "" for s in (before, after)]
                yield _edit("setting", values, partial(_with_base_setting, old, key))
    elif request.base_command:
        # A run in one piece is no undoing of a resumed one: that would only skip the resume.
        if _arguments(old) != _arguments(new) and not new.then:
            commands = (shlex.join(_arguments(side)) for side in (old, new))
            yield _edit("command", commands, partial(_with_base_command, old))
    else:
        yield from _command_settings(setup)
    if old.python != new.python:
        before, after = used_packages(base), used_packages(head)
        names = [name for name in {**before, **after} if before.get(name) != after.get(name)]
        versions = [
            ", ".join(f"{name} {side[name]}" for name in names if name in side) or trace.python
            for side, trace in ((before, base), (after, head))
        ]
        yield _edit("packages", versions, partial(_with_base_interpreter, old))


def _edit(kind: str, values: Iterable[str], restore: Callable[[Side], Side]) -> Edit:
    """`values` are the base's and the head's."""
    text = "\n".join(f"{sign} {value}" for sign, value in zip("-+", values, strict=True) if value)
    return SettingEdit(Cause(None, (), text, kind=kind), _SUSPICION, restore=restore)


def _command_settings(setup: CheckSetup) -> Iterator[Edit]:
    """Keys that share a word of the command are undone together."""
    request = setup.request
    before, after = (
        {**request.settings, **own} for own in (request.base_settings, request.head_settings)
    )
    keys = [key for key in after if before.get(key) != after[key]]
    words = [{key for key in keys if f"{{{key}}}" in w} for w in (*request.command, *request.then)]
    while keys:
        joined = {keys[0]}
        for _ in words:
            joined = joined.union(*(own for own in words if own & joined))
        keys = [key for key in keys if key not in joined]
        values = (" ".join(f"{k}={side[k]}" for k in sorted(joined)) for side in (before, after))
        positions = [at for at, own in enumerate(words) if own & joined]
        yield _edit("setting", values, partial(_with_base_words, setup.base, positions))


def _with_base_words(base: Side, positions: Sequence[int], head: Side) -> Side:
    words, split = [*head.command, *head.then], len(head.command)
    for at in positions:
        words[at] = (*base.command, *base.then)[at]
    return replace(head, command=tuple(words[:split]), then=tuple(words[split:]))


def _with_base_setting(base: Side, key: str, head: Side) -> Side:
    assert base.experiment is not None
    assert head.experiment is not None
    settings = {name: value for name, value in head.experiment.settings.items() if name != key}
    settings |= {name: value for name, value in base.experiment.settings.items() if name == key}
    return replace(head, experiment=replace(head.experiment, settings=settings))


def _arguments(side: Side) -> tuple[str, ...]:
    return side.command[is_python(side.command[0]) :]


def _with_base_command(base: Side, head: Side) -> Side:
    return replace(head, command=tuple(with_interpreter(base.command, _interpreter(head))))


def _with_base_interpreter(base: Side, head: Side) -> Side:
    command, then = (
        tuple(words and with_interpreter(words, _interpreter(base)))
        for words in (head.command, head.then)
    )
    return replace(head, python=base.python, command=command, then=then)


def _interpreter(side: Side) -> str | None:
    return side.command[0] if side.command and is_python(side.command[0]) else side.python
