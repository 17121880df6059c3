"""Choose what a variation alters. The rule is the same for every trainer.

A bug sleeps where a number is 0 or 1, where one divides another, and where one lies beyond the
run. So small numbers move off their values, and large ones move into the run.
"""

import re
from collections.abc import Iterator, Sequence

from rlharness_core.checking.model.evidence import Question
from rlharness_core.checking.model.variations import LARGE_NUMBER, Alteration, Course, Variation

EPISODE_STEPS = (20, 11, 37, 6)
"""An untrained CartPole falls after about 22 steps, so the first gives both kinds of end."""
REAL_FACTORS = (0.7, 0.01)
"""The second makes a bound bind."""
IN_PLACE_OF_ZERO = 0.03
_EARLIEST, _LATEST = 0.3, 0.7
"""The shares of the run between which the large numbers come to lie."""
_COUNTS_ROUNDS = re.compile("iter|epoch|episode|update|generation|round", re.IGNORECASE)
_FEW_ROUNDS, _MANY_ROUNDS = 3, 10


def variation(number: int, seed: int, course: Course, question: Question) -> Variation:
    """The one of this number, from 0. What a trainer is likeliest to refuse comes last."""
    found = [Alteration("hash_seed", question.hash_seed)]
    if question.takes_seed or course.has_spare_seeds:
        found.insert(0, Alteration("seed", seed + number + 1))
    large = [each for each in course.numbers if _is_whole(each) and each.value >= course.steps]
    # The run's length is one of them, and nobody knows which. So each order is tried.
    if question.same_command:
        found += _spread(
            large[:: 1 if number % 2 else -1], course.steps_before_training, course.steps
        )
    if course.has_environment and not question.resumes_one_side:
        found.append(Alteration("episodes", EPISODE_STEPS[number % len(EPISODE_STEPS)]))
    if course.has_action_box:
        found.append(Alteration("action_box"))
    found += [_real(each, number) for each in course.numbers if not _is_whole(each)]
    if question.same_command:  # Or else their whole numbers are tied in ways that we cannot know.
        found += [_small(e, number) for e in course.numbers if _is_whole(e) and e not in large]
    return _altering(found)


def shortenings(course: Course) -> list[Variation]:
    """Ways to bring the trainer's end within the budget. A name only proposes; a run decides."""
    whole = sorted(filter(_is_whole, course.numbers), key=lambda each: each.value)
    updates = min(course.updates)
    rounds = [
        _with(each, _FEW_ROUNDS)
        for each in whole
        if _MANY_ROUNDS < each.value < updates and _COUNTS_ROUNDS.search(each.name)
    ]
    in_updates = _spread([each for each in whole if each.value >= updates], 0, updates)
    beyond = [each for each in whole if each.value >= course.steps]
    in_steps = _spread(beyond, course.steps_before_training, course.steps)
    ways = (_altering([*shrunk, *rounds]) for shrunk in (in_updates, in_steps))
    return [way for way in dict.fromkeys(ways) if way]


def is_real(alteration: Alteration) -> bool:
    return alteration.kind == "setting" and not _is_whole(alteration)


def _is_whole(number: Alteration) -> bool:
    """A length is often written as 1e6."""
    was = number.was
    return not isinstance(was, float) or (was >= LARGE_NUMBER and was.is_integer())


def _spread(numbers: Sequence[Alteration], start: int, end: int) -> Iterator[Alteration]:
    """Rising evenly, and odd, so that they divide little."""
    for at, number in enumerate(numbers):
        share = _EARLIEST + (_LATEST - _EARLIEST) * (at / (len(numbers) - 1) if numbers[1:] else 1)
        yield _with(number, int(start + share * (end - start)) | 1)


def _real(number: Alteration, variation: int) -> Alteration:
    factor = REAL_FACTORS[variation % 2] * REAL_FACTORS[0] ** (variation // 2)
    value = number.value * factor or IN_PLACE_OF_ZERO * (variation % 2 == 0)
    return _with(number, float(f"{value:.3g}"))


def _small(number: Alteration, variation: int) -> Alteration:
    """Zero and below usually switch something off, and stay."""
    if number.value <= 0:
        return number
    more = number.value + 1 + variation // 2
    return _with(number, max(number.value // 4, 1) if variation % 2 else more)


def _with(number: Alteration, value: float) -> Alteration:
    return number._replace(value=type(number.value)(value))


def _altering(alterations: Sequence[Alteration]) -> Variation:
    return tuple(each for each in alterations if each.value != each.was)
