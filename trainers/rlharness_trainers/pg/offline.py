"""Offline mode: actor threads, one inference thread and a learner thread.

    actors ──states──▶ inference ──outputs──▶ actors ──episodes──▶ buffer ──▶ learner ──▶ reports

One condition guards the buffer, the counts and the reports. Every wait also ends on `close`.
"""

import threading
import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from rlharness_trainers.envs.restorable import Restorable
from rlharness_trainers.pg.agent import FrozenActor
from rlharness_trainers.pg.episodes import Choice, Episode, State, play_episode
from rlharness_trainers.pg.learner import Learner, Report
from rlharness_trainers.pg.samplers import Output, sample_with_probability

# How far the learner may run ahead of whoever reads its reports.
_MAX_UNREAD_REPORTS = 2
# A thread that is stuck inside an environment is left behind after this long.
_JOIN_SECONDS = 2.0


class Actor(NamedTuple):
    """What one actor thread owns."""

    env: Restorable
    random: np.random.Generator


class _ClosedError(Exception):
    """Unwinds a thread when the pipeline closes."""


_Replies = SimpleQueue[tuple[Output, int] | None]


class Pipeline:
    """Plays `env_steps` more steps, rounded up to whole episodes, and trains on every episode."""

    def __init__(
        self, learner: Learner, actors: Sequence[Actor], reports: list[Report], env_steps: int
    ) -> None:
        self.between_updates = threading.Lock()
        """Held by the learner during an update."""
        self.changed = threading.Condition()
        self._learner, self._reports = learner, reports
        self._env_steps_left = env_steps
        self._actors_playing = len(actors)
        self._learning = True
        self._closed = False
        self._error: BaseException | None = None
        self._frozen: FrozenActor = learner.frozen_actor()
        self._requests: SimpleQueue[tuple[State, _Replies] | None] = SimpleQueue()
        self._replies: list[_Replies] = [SimpleQueue() for _ in actors]
        self._actor_blocked_seconds = 0.0
        self._inference_batch_sizes: list[int] = []
        self._threads = [
            self._thread("inference", self._infer),
            self._thread("learner", self._learn),
        ]
        for index, (actor, replies) in enumerate(zip(actors, self._replies, strict=True)):
            self._threads.append(self._thread(f"actor-{index}", self._act, actor, replies))

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def wait_for_report(self) -> Report | None:
        """The oldest unread report, None once all are read, or the first error of any thread."""
        with self.changed:
            self.changed.wait_for(lambda: self._reports or self._closed or not self._learning)
            if self._error is not None:
                raise self._error
            self.changed.notify_all()
            return self._reports.pop(0) if self._reports else None

    def close(self) -> None:
        self._stop()
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))

    def _stop(self, error: BaseException | None = None) -> None:
        with self.changed:
            if not self._closed:
                self._closed, self._error = True, error
            self.changed.notify_all()
        self._requests.put(None)
        for replies in self._replies:
            replies.put(None)

    def _thread(self, name: str, work: Callable[..., None], *arguments: Any) -> threading.Thread:
        def guarded() -> None:
            try:
                work(*arguments)
            except _ClosedError:
                pass
            except BaseException as error:  # `sys.exit` in an environment must end the run too.
                self._stop(error)

        return threading.Thread(target=guarded, name=f"pg-{name}", daemon=True)

    def _wait(self, ready: Callable[[], bool]) -> float:
        """Wait, with the condition held, and return the seconds spent."""
        started = time.monotonic()
        self.changed.wait_for(lambda: self._closed or ready())
        if self._closed:
            raise _ClosedError
        return time.monotonic() - started

    def _act(self, actor: Actor, replies: _Replies) -> None:
        def choose(state: State) -> Choice:
            self._requests.put((state, replies))
            reply = replies.get()
            if reply is None:
                raise _ClosedError
            output, update_index = reply
            drawn = sample_with_probability(self._learner.sampler, output, actor.random)
            return Choice(*drawn, update_index)

        while self._env_steps_left > 0:
            self._hand_over(play_episode(actor.env, choose, self._learner.config.total_env_steps))
        with self.changed:
            self._actors_playing -= 1
            self.changed.notify_all()

    def _hand_over(self, episode: Episode) -> None:
        with self.changed:
            self._env_steps_left -= episode.env_steps
            if not self._learner.buffer.has_room():
                blocked_seconds = self._wait(self._learner.buffer.has_room)
                self._actor_blocked_seconds += blocked_seconds
            self._learner.buffer.add(episode)
            self.changed.notify_all()

    def _infer(self) -> None:
        """Answer whoever is waiting in one forward pass; a slow environment holds nobody up."""
        while True:
            waiting = [self._requests.get()]
            while not self._requests.empty():
                waiting.append(self._requests.get())
            requests = [request for request in waiting if request is not None]
            if len(requests) < len(waiting):
                return
            frozen = self._frozen
            outputs = frozen(np.concatenate([state for state, _ in requests]))
            self._inference_batch_sizes.append(len(requests))
            for (_, replies), output in zip(requests, outputs, strict=True):
                replies.put((output, frozen.update_index))

    def _learn(self) -> None:
        buffer = self._learner.buffer
        while True:
            with self.changed:
                self._wait(lambda: len(self._reports) < _MAX_UNREAD_REPORTS)
                waited_seconds = self._wait(lambda: buffer.has_new() or not self._actors_playing)
                if not buffer.has_new():
                    self._learning = False
                    self.changed.notify_all()
                    return
            with self.between_updates:
                self._update(waited_seconds)

    def _update(self, waited_seconds: float) -> None:
        with self.changed:
            batch = self._learner.take_batch()
            self.changed.notify_all()
        report = self._learner.learn(batch)
        self._frozen = self._learner.frozen_actor()
        batch_sizes, self._inference_batch_sizes = self._inference_batch_sizes, []
        with self.changed:
            report.metrics["learner_blocked_seconds"] = waited_seconds
            report.metrics["actor_blocked_seconds"] = self._actor_blocked_seconds
            self._actor_blocked_seconds = 0.0
            if batch_sizes:
                report.metrics["inference_batch_size"] = sum(batch_sizes) / len(batch_sizes)
            self._reports.append(report)
            self.changed.notify_all()
