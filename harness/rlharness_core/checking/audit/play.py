"""Read a scripted run: which episodes were played, and which steps each batch trained on."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from rlharness_core.checking.audit.subject import recorded
from rlharness_core.checking.model.trace import Trace
from rlharness_core.probe.wire import script
from rlharness_core.probe.wire.records import Samples, ScriptedEpisode
from rlharness_core.probe.wire.script import Moment


class Play:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.episodes = list(recorded(trace, ScriptedEpisode))
        self.batches = [batch for _, batch in recorded(trace, Samples)]
        sizes = (each.observation_size for _, each in self.episodes)
        self.key_columns = min([script.KEY_COLUMNS, *sizes])

    @cached_property
    def moments(self) -> list[Moment]:
        return [
            Moment(each.env, each.episode, step)
            for _, each in self.episodes
            for step in range(script.length_of(each.env, each.episode) + 1)
        ]

    @cached_property
    def last_steps(self) -> list[Moment]:
        """Of the episodes that ran to their end and were then reset."""
        return [
            Moment(each.env, each.episode - 1, each.steps_before - 1)
            for _, each in self.episodes
            if each.steps_before == script.length_of(each.env, each.episode - 1)
        ]

    def key(self, moment: Moment) -> int:
        return script.key_of(script.observation_at(moment, self.key_columns))

    @cached_property
    def _by_key(self) -> dict[int, Moment]:
        """Without the few observations that two steps share."""
        keys = {at: script.leading(self.key(at), self.key_columns) for at in self.moments}
        uses = Counter(keys.values())
        return {key: moment for moment, key in keys.items() if uses[key] == 1}

    def rows(self, batch: Samples) -> Iterator[tuple[int, Moment]]:
        """The position and the step of each row that is known."""
        for at, key in enumerate(batch.keys):
            if moment := self._by_key.get(script.leading(key, self.key_columns)):
                yield at, moment

    @cached_property
    def trained_on(self) -> set[Moment]:
        return {m for batch in self.batches for at, m in self.rows(batch) if batch.sizes[at]}


def next_start(moment: Moment) -> Moment:
    return Moment(moment.env, moment.episode + 1, 0)


def following(moment: Moment) -> Moment:
    """After a last step, the episode's last observation."""
    return moment._replace(step=moment.step + 1)
