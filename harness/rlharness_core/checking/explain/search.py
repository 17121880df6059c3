"""Find a smallest set of edits whose undoing removes a difference, with few trials."""

import enum
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)
_FIRST_GROUP_SIZES = (1, 3, 8, 24)


class Outcome(enum.Enum):
    """What undoing some edits did to the difference."""

    REMOVED = enum.auto()
    UNTOUCHED = enum.auto()
    ALTERED = enum.auto()
    """The run differs from the head's, and still from the base's."""
    UNKNOWN = enum.auto()
    """The run crashed or could not be judged."""


@dataclass
class Search(Generic[T]):
    """`oracle` runs up to two subsets at once, and yields their outcomes one by one.

    Judging a run can cost more than the run, so an outcome is asked for only if it is needed.
    """

    oracle: Callable[[Sequence[tuple[T, ...]]], Iterator[Outcome]]
    sufficient: tuple[T, ...] = ()
    """The smallest set so far whose undoing removed the difference."""
    cleared: set[T] = field(default_factory=set)
    """The edits whose undoing left the run as it was."""
    _outcomes: dict[frozenset[T], Outcome] = field(default_factory=dict)

    def smallest(self, ranked: Sequence[T]) -> tuple[T, ...]:
        """A set that removes the difference while no set with one edit less does, if found."""
        untried = tuple(edit for edit in ranked if edit not in self.cleared)
        self._narrow(_growing_groups(untried))
        if not self.sufficient:  # Several edits are needed, or some only run when undone together.
            sound = tuple(edit for edit in ranked if self._alone(edit) is not Outcome.UNKNOWN)
            self._first_to_remove([sound, tuple(ranked)])
        self.drop_the_needless()
        return self.sufficient

    def proven(self) -> list[T]:
        """The members of `sufficient` without which the rest ran, and left the difference."""
        whole = frozenset(self.sufficient)
        return [
            e for e in self.sufficient if self._outcomes.get(whole - {e}) is not Outcome.UNKNOWN
        ]

    def _alone(self, edit: T) -> Outcome | None:
        return self._outcomes.get(frozenset([edit]))

    def _narrow(self, groups: list[tuple[T, ...]]) -> None:
        """Test groups by themselves, and halve each that does something."""
        altering: list[T] = []
        while groups:
            batch, groups = groups[:2], groups[2:]
            if found := self._first_to_remove(batch):
                groups, altering = _halves(found), []
                continue
            known = len(altering)
            for group in reversed(batch):
                outcome = self._outcomes[frozenset(group)]
                if outcome is Outcome.UNTOUCHED:
                    self.cleared.update(group)
                elif len(group) > 1:
                    groups = _halves(group) + groups
                elif outcome is Outcome.ALTERED:
                    altering.insert(known, group[0])
            if len(altering) > max(known, 1) and self._first_to_remove([tuple(altering)]):
                return

    def drop_the_needless(self) -> None:
        """Shrink `sufficient`. Its later members are the first to go."""
        size = len(self.sufficient) // 2
        while size and len(self.sufficient) > 1:
            whole = self.sufficient
            starts = reversed(range(0, len(whole), size))
            if self._first_to_remove([whole[:at] + whole[at + size :] for at in starts]):
                size = min(size, len(self.sufficient) // 2)
            else:
                size //= 2

    def _first_to_remove(self, subsets: Sequence[tuple[T, ...]]) -> tuple[T, ...]:
        subsets = [subset for subset in dict.fromkeys(subsets) if subset]
        for at in range(0, len(subsets), 2):
            pair = subsets[at : at + 2]
            outcomes = self.oracle([s for s in pair if frozenset(s) not in self._outcomes])
            for subset in pair:
                if frozenset(subset) not in self._outcomes:
                    self._outcomes[frozenset(subset)] = next(outcomes)
                if self._outcomes[frozenset(subset)] is Outcome.REMOVED:
                    self.sufficient = subset
                    return subset
        return ()


def _growing_groups(ranked: tuple[T, ...]) -> list[tuple[T, ...]]:
    groups = []
    for size in (*_FIRST_GROUP_SIZES, len(ranked)):
        groups.append(ranked[:size])
        ranked = ranked[size:]
    return [group for group in groups if group]


def _halves(group: tuple[T, ...]) -> list[tuple[T, ...]]:
    middle = len(group) // 2
    return [group[:middle], group[middle:]] if middle else []
