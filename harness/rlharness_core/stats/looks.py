"""When a sequential test looks at its seeds, and how much of the error rate each look may use."""

ALPHA = 0.05
MIN_SEEDS = 5
"""With fewer seeds on a side, no verdict is given."""
DEFAULT_MAX_SEEDS = 96
_EARLY_LOOKS = (8, 24)
_EARLY_SHARE = 0.04


def plan_looks(max_seeds: int) -> tuple[int, ...]:
    """Seeds a side at each look: 8, 24, 48, 96 and so on, ending at `max_seeds`."""
    looks = list(_EARLY_LOOKS)
    while looks[-1] < max_seeds:
        looks.append(2 * looks[-1])
    # A look just before the last would use up error rate and save hardly a seed.
    return (*(seeds for seeds in looks if seeds <= 0.8 * max_seeds), max_seeds)


def look_alpha(seeds: int, max_seeds: int) -> float:
    """The error rate of the look at `seeds`. Over all looks these add up to `ALPHA`.

    The early looks are there for large effects, which need little of it; the others share the
    rest equally. The sum bounds the chance of an error at any look, however they are correlated.
    """
    looks = plan_looks(max_seeds)
    early = [look for look in looks[:-1] if look in _EARLY_LOOKS]
    if early and seeds <= early[-1]:
        return ALPHA * _EARLY_SHARE
    return ALPHA * (1 - _EARLY_SHARE * len(early)) / (len(looks) - len(early))


def welch_divisors(tasks: int, candidates: int) -> tuple[int, int]:
    """What α is divided by, for Welch's test of one task and for the test across the tasks.

    With several tasks, the test across them has one half, and they share the other.
    """
    halves = 2 if tasks > 1 else 1
    return halves * candidates * tasks, halves * candidates
