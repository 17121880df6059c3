"""Which samples' gradients follow a reward or an observation, while the weights are held still.

A sample that stays as it was shows that nothing reaches it. One that moves shows less, since a
normaliser or a priority moves all samples. So that counts only beside later steps that stay.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from statistics import fmean, median, pstdev
from typing import NamedTuple

from rlharness_core.checking.audit.play import Play, following, next_start
from rlharness_core.checking.audit.result import CannotTellError, Reach
from rlharness_core.checking.audit.subject import Subject, require
from rlharness_core.checking.model.orders import Conditions
from rlharness_core.probe.wire import script
from rlharness_core.probe.wire.records import Samples
from rlharness_core.probe.wire.script import End, Intervention, Moment

STILL = 1e-5
"""A hundred times float32's precision. A distributional critic's sums move by that."""
CLEAR = 100 * STILL
MOST = 0.9
_FEWEST_WITNESSES = 2
NO_BOOTSTRAP = "no target depends on a later observation's value"
COUPLED = "all samples of a batch move together, as under a normaliser, so none can be followed"


class Response(NamedTuple):
    """One batch, with and without an intervention."""

    batch: Samples
    effects: dict[Moment, float]
    """By sample, |‖g′‖₁ − ‖g‖₁| / scale, with g the gradient at a network's output."""
    scale: float
    """The batch's mean ‖g‖₁."""


class Credit:
    """Each of its runs is made when it is first needed."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self._still = Intervention(isolates_samples=True, amplifies=True)
        self.responses = cache(self._at_the_critic)

    @cached_property
    def play(self) -> Play:
        subject = self.subject
        require(subject.plain.streams, "the trainer steps no Gymnasium environment")
        play = Play(subject.run(subject.scripted(subject.short, self._still)))
        require(
            play.episodes,
            "it takes a `gymnasium.Env` that observes one array of real numbers; "
            "this environment is a batched one, or observes something else",
        )
        require(play.trained_on, "no torch layer is trained on the observations as they were given")
        ends_seen = sum(stream.episode_ends for stream in play.trace.streams.values())
        require(play.last_steps, "no episode of six steps came to its end")
        require(ends_seen >= MOST * len(play.last_steps), "a wrapper hides the ends of episodes")
        return play

    def last_steps(self, end: End) -> list[Moment]:
        has_limits = self.subject.has_time_limits
        return [at for at in self.play.last_steps if script.end_of(*at[:2], has_limits) == end]

    @property
    def ends(self) -> tuple[End, ...]:
        return script.ENDS if self.subject.has_time_limits else (script.TERMINATION,)

    def altered(self, raised: Iterable[Moment] = (), swapped: Iterable[Moment] = ()) -> Conditions:
        """An observation is swapped only for networks that learn from rewards.

        So it changes no reward that is computed from it, by shaping or by curiosity.
        """
        keys = tuple(map(self.play.key, swapped))
        intervention = replace(
            self._still,
            raised=tuple(raised),
            swapped=keys,
            key_columns=self.play.key_columns,
            networks=self._networks if keys else (),
        )
        return self.subject.scripted(self.subject.short, intervention)

    def _responses(self, conditions: Conditions) -> Iterator[Response]:
        """Up to the first batch with other samples, which prioritised replay soon draws."""
        other = Play(self.subject.run(conditions))
        for old, new in zip(self.play.batches, other.batches, strict=False):
            if (old.layer, old.keys) != (new.layer, new.keys):
                return
            if 0 < (scale := fmean(old.sizes)) < math.inf:
                effects = {
                    moment: abs(new.sizes[at] - old.sizes[at]) / scale
                    for at, moment in self.play.rows(old)
                    if old.sizes[at] or new.sizes[at]
                }
                yield Response(old, effects, scale)

    def _at_the_critic(self, conditions: Conditions) -> list[Response]:
        return [each for each in self._responses(conditions) if each.batch.layer == self._critic]

    def effects(self, conditions: Conditions) -> dict[Moment, float]:
        return _largest(self.responses(conditions))

    # One run, with the last reward of every third episode raised, shows where rewards are learned.

    @cached_property
    def rewarded(self) -> list[Moment]:
        """Where there are time limits, these episodes are those that end by one."""
        return [at for at in self.play.last_steps if script.turn_of(*at[:2]) == 0]

    @cached_property
    def _by_layer(self) -> dict[int, list[Response]]:
        by_layer = defaultdict(list)
        for response in self._responses(self.altered(self.rewarded)):
            by_layer[response.batch.layer].append(response)
        return {
            layer: responses
            for layer, responses in by_layer.items()
            if max(_largest(responses).values(), default=0) >= CLEAR
        }

    @cached_property
    def _networks(self) -> tuple[float, ...]:
        return tuple(sorted({responses[0].batch.network for responses in self._by_layer.values()}))

    @cached_property
    def _critic(self) -> int:
        """The layer that keeps episodes apart best. Normalised advantages couple an actor's."""
        require(self._by_layer, "a raised reward moved no sample at any layer that can be watched")
        episodes = {at[:2] for at in self.rewarded}

        def rank(layer: int) -> tuple[float, int, float]:
            effects = _largest(self._by_layer[layer])
            others = [size for at, size in effects.items() if at[:2] not in episodes]
            own = [effects[at] for at in self.rewarded if effects.get(at)] or [1.0]
            outputs = self._by_layer[layer][0].batch.outputs
            return -round(share_still(others), 1), outputs, pstdev(own) / fmean(own)

        return min(self._by_layer, key=rank)

    @cached_property
    def of_last_rewards(self) -> dict[Moment, float]:
        return _largest(self._by_layer[self._critic])

    def reach(self) -> Reach | None:
        """Medians over the raised rewards. A rollout's end cuts some short; those are left out."""
        steps, rewarded = script.EPISODE_STEPS, set(self.rewarded)
        changes = defaultdict[int, list[float]](list)
        for response in self._by_layer[self._critic]:
            for at, size in response.effects.items():
                episode = at.episode - (script.turn_of(*at[:2]) + 1) % len(script.ENDS) + 1
                if (
                    at.episode
                    and at.step < steps
                    and Moment(at.env, episode, steps - 1) in rewarded
                ):
                    distance = (at.episode - episode) * steps + at.step - (steps - 1)
                    changes[distance].append(size * response.scale * (size > STILL))
        typical = {
            distance: median([*filter(None, sizes)] or [0])
            if -steps < distance <= 0
            else median(sizes)
            for distance, sizes in sorted(changes.items())
        }
        own = typical.get(0)
        return Reach({at: size / own for at, size in typical.items()}, steps) if own else None

    @cached_property
    def bootstraps(self) -> bool:
        """Whether some step's target is seen to depend on a later observation."""
        if limits := self.last_steps(script.TIME_LIMIT):
            effects = self.effects(self.at_the_limits)
            if any(effects.get(at, 0) >= CLEAR for at in limits):
                return True
        later = (at for at in self.play.moments if 0 < at.step < script.length_of(*at[:2]))
        effects = self.effects(self.altered(swapped=later))
        return any(size >= CLEAR for at, size in effects.items() if at.step == 0)

    @cached_property
    def at_the_limits(self) -> Conditions:
        """Swaps the last observation at every time limit."""
        return self.altered(swapped=map(following, self.last_steps(script.TIME_LIMIT)))

    @property
    def starts(self) -> list[Moment]:
        return [at for at in self.play.moments if at.step == 0]

    @cached_property
    def past_the_ends(self) -> Conditions:
        """Alters all that no earlier step may depend on, after every end at once."""
        ended = (at for end in self.ends if end != script.TIME_LIMIT for at in self.last_steps(end))
        return self.altered(self.starts, [*self.starts, *map(following, ended)])

    def doubtful(
        self, samples: Collection[Moment], effects: Mapping[Moment, float]
    ) -> list[Moment]:
        """One to try by itself, unless some were seen with all ends altered, and none moved."""
        if not any(at in effects for at in samples):
            return self.first_trained_on(samples)
        moved = (at for at in samples if effects.get(at, 0) > STILL)
        return sorted(moved, key=lambda at: at.episode)[:1]

    def first_trained_on(self, samples: Collection[Moment], environments: int = 1) -> list[Moment]:
        wanted = set(samples)
        batches = (batch for batch in self.play.batches if batch.layer == self._critic)
        found = [at for batch in batches for _, at in self.play.rows(batch) if at in wanted]
        require(found, "no batch that was seen holds the last step of such an episode")
        firsts: dict[int, Moment] = {}
        for at in found:
            firsts.setdefault(at.env, at)
        return [*firsts.values()][:environments]

    def reached(
        self, conditions: Conditions, sample: Moment, but: Moment | None = None
    ) -> set[Moment]:
        """What an intervention between `sample` and the next episode's start moves before that.

        Other environments' samples count too, and so do later episodes' if the start itself stays.
        `but` is one whose own observation was swapped.
        """
        start, found, is_still = next_start(sample), set[Moment](), False
        is_misplaced = self.effects(conditions).get(start, math.inf) <= STILL
        for response in self.responses(conditions):
            effects = {at: size for at, size in response.effects.items() if at != but}
            later = [size for at, size in effects.items() if at.env == start.env and at > start]
            others = {
                at: size
                for at, size in effects.items()
                if at.env != start.env or at < start or (is_misplaced and at[:2] != start[:2])
            }
            if len(later) >= _FEWEST_WITNESSES and share_still(later) >= MOST:
                found |= {at for at, size in others.items() if size >= CLEAR}
            is_still |= sample in effects and max(others.values()) <= STILL
        if not found and not is_still:
            raise CannotTellError(COUPLED)
        return found


def _largest(responses: Iterable[Response]) -> dict[Moment, float]:
    """A sample may be in several batches, some of which serve another loss."""
    effects: dict[Moment, float] = {}
    for response in responses:
        effects |= {at: max(size, effects.get(at, 0)) for at, size in response.effects.items()}
    return effects


def share_still(effects: Collection[float]) -> float:
    return sum(size <= STILL for size in effects) / max(len(effects), 1)
