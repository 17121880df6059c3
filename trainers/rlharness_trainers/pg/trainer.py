"""The batched policy gradient as a trainer that the harness can run."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rlharness_trainers.envs.global_streams import make_seeded_env, with_own_global_streams
from rlharness_trainers.envs.making import Env
from rlharness_trainers.envs.observations import flatten_observations, observation_size
from rlharness_trainers.envs.restorable import Restorable
from rlharness_trainers.pg.config import PGConfig
from rlharness_trainers.pg.episodes import Choice, State, env_action, play_episode
from rlharness_trainers.pg.learner import Learner, Report
from rlharness_trainers.pg.offline import Actor, Pipeline
from rlharness_trainers.pg.samplers import make_sampler, sample_with_probability
from rlharness_trainers.state_versions import check_version
from rlharness_trainers.streams import derived_seeds, restore_stream, stream, stream_state

STATE_VERSION = 1
_SUMMED_METRICS = ("new_episodes", "actor_blocked_seconds", "learner_blocked_seconds")
_EPISODE_METRICS = ("episode_return", "episode_length")


class PG:
    """One seed of the batched policy gradient. Call `close()` to end offline mode's threads."""

    Config = PGConfig

    def __init__(self, config: PGConfig, seed: int) -> None:
        self.config = config
        self.env_steps = 0
        """Steps of the episodes that `update` has reported on."""
        self.exact_resume = config.mode == "online"
        self._actors = _make_actors(config, seed)
        self._learner = Learner(config, seed, self._actors[0].env)
        self._unread: list[Report] = []
        self._pipeline: Pipeline | None = None

    @staticmethod
    def make_env(config: PGConfig) -> Env:
        """One environment. Refuses one that the networks or the sampler do not fit."""
        env = _make_env(config, seed=0)
        observation_size(env.observation_space)
        make_sampler(config.sampler, env.action_space)
        return env

    @staticmethod
    def reproducible(config: PGConfig) -> bool:
        """Offline, which episodes share a batch depends on how the threads are scheduled."""
        return config.mode == "online"

    def update(self) -> dict[str, float]:
        """Online, play one episode and learn. Offline, wait for the learner's next update."""
        report = self._play_and_learn() if self.config.mode == "online" else self._next_report()
        self.env_steps += report.env_steps
        return report.metrics

    def _play_and_learn(self) -> Report:
        learner, actor = self._learner, self._actors[0]
        frozen = learner.frozen_actor()

        def choose(state: State) -> Choice:
            drawn = sample_with_probability(learner.sampler, frozen(state)[0], actor.random)
            return Choice(*drawn, frozen.update_index)

        learner.buffer.add(play_episode(actor.env, choose, self.config.total_env_steps))
        return learner.learn(learner.take_batch())

    def _next_report(self) -> Report:
        """The call that reaches the budget also waits until every episode has been trained on."""
        try:
            pipeline = self._pipeline or self._start_pipeline()
            first = pipeline.wait_for_report()
            if first is None:
                raise RuntimeError("the trainer was closed while it was waiting for an update")
            if self.env_steps + first.env_steps < self.config.total_env_steps:
                return first
            reports = [first, *iter(pipeline.wait_for_report, None)]
        except BaseException:
            self._stop_pipeline()
            raise
        self._stop_pipeline()
        return _merged(reports)

    def _start_pipeline(self) -> Pipeline:
        played = self._learner.env_steps + self._learner.buffer.new_env_steps()
        to_play = max(self.config.total_env_steps - played, 1)
        self._pipeline = Pipeline(self._learner, self._actors, self._unread, to_play)
        # Also at exit: a daemon thread that is still inside torch then aborts the process.
        self._close_pipeline = weakref.finalize(self, self._pipeline.close)
        self._pipeline.start()
        return self._pipeline

    def _stop_pipeline(self) -> None:
        if self._pipeline is not None:
            self._pipeline.close()
            self._close_pipeline.detach()
            self._pipeline = None

    @contextlib.contextmanager
    def _between_updates(self) -> Iterator[None]:
        if self._pipeline is None:
            yield
        else:
            with self._pipeline.between_updates, self._pipeline.changed:
                yield

    def policy(self) -> Callable[[Any], Any]:
        """The greedy policy, on a copy of the weights."""
        with self._between_updates():
            frozen = self._learner.frozen_actor()
        env, sampler = self._actors[0].env, self._learner.sampler
        observation_space, action_space = env.observation_space, env.action_space

        def act(observation: Any) -> Any:
            output = frozen(flatten_observations(observation_space, [observation]))[0]
            return env_action(action_space, sampler.greedy(output))

        return act

    def state_dict(self) -> dict[str, Any]:
        """A copy of the whole state. Offline, episodes that are still being played are left out."""
        with self._between_updates():
            state = {
                "version": STATE_VERSION,
                **self._learner.state_dict(),
                "env_steps": self.env_steps,
                "unread_reports": [report._asdict() for report in self._unread],
            }
        if self.config.mode == "online":
            state["env"] = self._actors[0].env.snapshot()
            state["action_stream"] = stream_state(self._actors[0].random)
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        check_version(state["version"], STATE_VERSION, "this PG state")
        self._stop_pipeline()
        self._learner.load_state_dict(state)
        self.env_steps = state["env_steps"]
        self._unread = [Report(**report) for report in state["unread_reports"]]
        if self.config.mode == "online":
            self.exact_resume = self._actors[0].env.restore(state["env"])
            restore_stream(self._actors[0].random, state["action_stream"])

    def close(self) -> None:
        self._stop_pipeline()
        for actor in self._actors:
            actor.env.close()


def _make_env(config: PGConfig, seed: int) -> Env:
    """Offline, threads cannot take turns with the global streams, and nothing repeats anyway."""
    env = make_seeded_env(config, seed)
    return with_own_global_streams(env) if config.mode == "online" else env


def _make_actors(config: PGConfig, seed: int) -> list[Actor]:
    count = 1 if config.mode == "online" else config.actor_threads
    actors = []
    for index, env_seed in enumerate(derived_seeds(seed, "environments", count)):
        env = Restorable(_make_env(config, env_seed))
        env.reset(seed=env_seed)
        actors.append(Actor(env, stream(seed, f"actions {index}")))
    return actors


def _merged(reports: Sequence[Report]) -> Report:
    """Several updates as one: totals add up, episodes are averaged, the rest is the last one's."""
    rows = [report.metrics for report in reports]
    metrics = dict(rows[-1])
    metrics |= {name: sum(row[name] for row in rows) for name in _SUMMED_METRICS}
    for name in _EPISODE_METRICS:
        total = sum(row[name] * row["new_episodes"] for row in rows)
        metrics[name] = total / metrics["new_episodes"]
    return Report(sum(report.env_steps for report in reports), metrics)
