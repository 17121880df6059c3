"""Read from a pair of runs how far they got, and which numbers a variation can alter in both."""

import math
import re
from collections.abc import Iterator

from rlharness_core.changes.finding import whole_numbers
from rlharness_core.checking.compare.rows import Pair
from rlharness_core.checking.gather.setup import CheckSetup
from rlharness_core.checking.model.variations import LARGE_NUMBER, Alteration, Course
from rlharness_core.execution.command import script_position

_LARGEST_FACTOR = 10
"""A refactor freely adds and removes whole numbers up to this, as powers and dimensions."""
_ADDRESS = re.compile(r"(?i)(?<![a-z])(port|gpu|device|cuda)(_?(id|idx|index))?$")
"""Another value of such a setting leads to another server or GPU, which may be someone else's."""
_WRITTEN_PORT = re.compile(rb"(?i)(?<![a-z])port\W+(?:int\W+)?(\d+)")


def course_of(pair: Pair, setup: CheckSetup) -> Course:
    base, head = pair.base, pair.head
    streams = list(base.streams.values())
    first_step_ns = min(base.step_times_ns, default=0)
    shared = [name for name in base.numbers if name in head.numbers]
    settings = [
        Alteration("setting", value, name, value, head.flags[name])
        for name in shared
        for value in base.numbers[name]
        if base.numbers[name] == head.numbers[name] == {value}
        if not _is_the_seed(setup, head.flags[name], value, pair.conditions.seed)
        if str(value) not in setup.secrets.values() and not _ADDRESS.search(name)
    ]
    values = {value for own in base.numbers.values() for value in own}
    return Course(
        updates=(base.most_updates, head.most_updates),
        has_ended=(not base.cut_short, not head.cut_short),
        steps=base.env_steps_before(math.inf) or base.most_updates,
        steps_before_training=base.env_steps_before(first_step_ns),
        has_environment=bool(streams),
        has_action_box=any(stream.has_action_box for stream in streams),
        has_spare_seeds=bool(base.spare_seeds),
        non_finite_after=base.updates_before(min(base.non_finite)[0]) if base.non_finite else None,
        numbers=(*settings, *(each for each in _literals(setup) if each.value not in values)),
        settings_differ=any(base.numbers[name] != head.numbers[name] for name in shared),
        used=setup.changes.paths & (base.ran | base.read | head.ran | head.read),
    )


def _is_the_seed(setup: CheckSetup, flag: str, value: float, seed: int) -> bool:
    """Whether `{seed}` fills this setting, by its flag or, if it has none, by its position."""
    command = " ".join(setup.head.command).replace("_", "-").replace(" {seed}", "={seed}")
    by_flag = f"{flag.replace('_', '-')}{{seed}}" in command
    return type(value) is int and value == seed and by_flag


def _literals(setup: CheckSetup) -> Iterator[Alteration]:
    """The large whole numbers of the command's own script.

    None counts if the sides differ in any, since one side may then derive what the other writes.
    """
    found, name, ports = [], "", set[int]()
    for side in (setup.base, setup.head):
        at = script_position(side.command)
        if at is None or not (script := side.tree / side.folder / side.command[at]).is_file():
            return
        source, name = script.read_bytes(), script.name
        found.append([number for number in whole_numbers(source) if number > _LARGEST_FACTOR])
        ports.update(map(int, _WRITTEN_PORT.findall(source)))
    if sorted(found[0]) == sorted(found[1]):
        large = dict.fromkeys(n for n in found[0] if n >= LARGE_NUMBER and n not in ports)
        yield from (Alteration("literal", number, name, number) for number in large)
