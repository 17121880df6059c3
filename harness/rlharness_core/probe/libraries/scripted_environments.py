"""Have each innermost Gymnasium environment play an audit's script, under all of its wrappers."""

import copy
import functools
import itertools
import re
import sys
import zlib
from dataclasses import dataclass
from typing import Any

from ..hooks.identity import process_name
from ..wire import script
from ..wire.log import Log
from ..wire.options import ProbeOptions
from ..wire.records import ScriptedEpisode, TimeLimitMade
from ..wire.script import Intervention, Moment
from .altered_environments import alter_innermost, on_time_limits

_PLACE = "_rlharness_place"
_NORMALISER = re.compile(r"Running(MeanStd|Moments|StandardScaler|Stat)")
_LEARNS_STATISTICS = ("update", "add", "_parallel_variance")


@dataclass
class _Place:
    at: Moment
    info: Any = None
    """Of its only real step. More of those could draw from the trainer's random generators."""


class _Player:
    def __init__(self, log: Log, options: ProbeOptions, intervention: Intervention) -> None:
        self._log, self._options, self._intervention = log, options, intervention
        self._raised = {Moment(*each) for each in intervention.raised}
        self._falsified = {env: episode for env, episode in intervention.falsified}  # noqa: C416
        self._numbers = itertools.count()

    def reset(self, env: Any, info: Any) -> Any:
        if (place := vars(env).get(_PLACE)) is None:
            number = zlib.crc32(process_name(self._options).encode()) + next(self._numbers)
            setattr(env, _PLACE, place := _Place(Moment(number, -1, 0)))
            if self._intervention.isolates_samples:
                hold_normalisers()
        if place.at.step or place.at.episode < 0:
            self._begin_episode(env, place, steps_before=place.at.step)
        return self._observe(env, place.at), info

    def step(self, env: Any, place: _Place) -> Any:
        if place.at.step == script.length_of(*place.at[:2]):  # The trainer has ignored the end.
            self._begin_episode(env, place, steps_before=0)
        reward = script.reward_at(place.at) + script.RAISE * (place.at in self._raised)
        place.at = at = place.at._replace(step=place.at.step + 1)
        has_ended = at.step == script.length_of(at.env, at.episode)
        end = script.end_of(at.env, at.episode, self._intervention.has_time_limits)
        flags = has_ended and end != script.TIME_LIMIT, has_ended and end != script.TERMINATION
        return self._observe(env, at), reward, *flags, copy.deepcopy(place.info)

    def _begin_episode(self, env: Any, place: _Place, steps_before: int) -> None:
        place.at = Moment(place.at.env, place.at.episode + 1, 0)
        size = env.observation_space.low.size
        self._log.write(ScriptedEpisode(place.at.env, place.at.episode, steps_before, size))

    def _observe(self, env: Any, at: Moment) -> Any:
        space = env.observation_space
        values = sys.modules["numpy"].array(script.observation_at(at, space.low.size), space.dtype)
        is_false = at.episode >= self._falsified.get(at.env, at.episode + 1)
        return values.reshape(space.shape) + 3 * is_false


_players: list[_Player] = []


def script_environments(log: Log, options: ProbeOptions, intervention: Intervention) -> None:
    """Call before the environments are watched, so that the script is what gets recorded."""
    _players.append(_Player(log, options, intervention))
    alter_innermost({"reset": _reset, "step": _step})


def _reset(reset: Any, env: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = reset(env, *args, **kwargs)
    space: Any = getattr(env, "observation_space", None)
    is_real_valued = type(space).__name__ == "Box" and space.low.dtype.kind == "f"
    # In Gymnasium 0.29 a vector is an environment too.
    if not is_real_valued or "single_action_space" in vars(env):
        return result
    return _players[0].reset(env, result[1])


def _step(step: Any, env: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (place := vars(env).get(_PLACE)) is None:
        return step(env, *args, **kwargs)
    if place.info is None:
        place.info = step(env, *args, **kwargs)[-1]
    return _players[0].step(env, place)


def note_time_limits(log: Log) -> None:
    def watch(cls: Any) -> None:
        original = cls.__init__

        @functools.wraps(original)
        def init(self: Any, *args: Any, **kwargs: Any) -> None:
            original(self, *args, **kwargs)
            log.write(TimeLimitMade())

        cls.__init__ = init

    on_time_limits(watch)


def hold_normalisers() -> None:
    """Keep running statistics at a mean of 0 and a variance of 1, so that samples stay apart.

    One that this misses hides the observations or couples the samples, and both are noticed.
    """
    torch = sys.modules.get("torch")
    for parent in (object, *([torch.nn.Module] if torch and hasattr(torch, "nn") else [])):
        for cls in parent.__subclasses__():
            for name in _LEARNS_STATISTICS if _NORMALISER.search(cls.__name__) else ():
                if name in vars(cls):
                    setattr(cls, name, _do_nothing)
    transforms: Any = sys.modules.get("torchrl.envs.transforms")
    if hasattr(transforms, "VecNormV2"):
        transforms.VecNorm._update = lambda self, key, value, **_: value
        transforms.VecNormV2._norm = lambda self, data, *_: data


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass
