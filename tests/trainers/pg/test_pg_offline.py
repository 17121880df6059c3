"""Offline mode: back-pressure, errors in threads, and Ctrl-C."""

import itertools
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest

from rlharness_trainers.pg import PG, PGConfig
from rlharness_trainers.pg.agent import FrozenActor
from rlharness_trainers.pg.learner import Learner


class Numbered(gym.Env):
    """Episodes of two steps. Their rewards are a number that no other episode has."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, numbers, finished):
        self.numbers, self.finished = numbers, finished

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number = None
        return np.zeros(1, np.float32), {}

    def step(self, action):
        ends = self.number is not None
        if ends:
            self.finished.append(self.number)
        else:
            self.number = next(self.numbers)
        return np.ones(1, np.float32), self.number, ends, False, {}


def offline(finished, **settings):
    env_kwargs = {"numbers": itertools.count(), "finished": finished}
    return PGConfig(
        env=f"{__name__}:Numbered",
        env_kwargs=env_kwargs,
        mode="offline",
        hidden_sizes=(4,),
        **settings,
    )


def run_to_the_end(trainer):
    metrics = []
    while trainer.env_steps < trainer.config.total_env_steps:
        metrics.append(trainer.update())
    return metrics


def threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("pg-")]


@pytest.mark.parametrize(
    ("actors", "batch", "capacity"), [(8, 3, 5), (16, 1, 1), (1, 4, 4), (6, 10, 50)]
)
def test_fast_actors_and_a_slow_learner_lose_no_episode(monkeypatch, actors, batch, capacity):
    finished, first_trained, sizes, ahead = [], [], [], []
    learn = Learner.learn

    def slow_learn(learner, taken):
        first_trained.extend(int(episode.rewards[0]) for episode in taken.new)
        # Slow on any machine: it waits until every actor holds an episode that finds no room.
        while len(finished) < min(len(first_trained) + capacity + actors, 150):
            time.sleep(0.001)
        time.sleep(0.002)
        sizes.append(len(learner.buffer))
        ahead.append(len(finished) - len(first_trained))
        return learn(learner, taken)

    monkeypatch.setattr(Learner, "learn", slow_learn)
    settings = {"actor_threads": actors, "batch_episodes": batch, "max_episodes": capacity}
    trainer = PG(offline(finished, total_env_steps=300, **settings), 0)
    metrics = run_to_the_end(trainer)

    assert Counter(first_trained) == Counter(range(len(finished)))
    assert 150 <= len(finished) <= 150 + actors
    assert trainer.env_steps == 2 * len(finished) == 2 * sum(m["new_episodes"] for m in metrics)
    assert sum(m["episode_return"] * m["new_episodes"] for m in metrics) == pytest.approx(
        2 * sum(finished)
    )
    assert max(sizes) == capacity and max(ahead) <= capacity + actors
    assert sum(row["actor_blocked_seconds"] for row in metrics) > 0
    assert max(row["policy_lag"] for row in metrics) >= 1
    assert not threads()


def test_waiting_actors_share_one_forward_pass(monkeypatch):
    forward = FrozenActor.__call__
    monkeypatch.setattr(FrozenActor, "__call__", lambda *a: time.sleep(0.005) or forward(*a))
    metrics = run_to_the_end(PG(offline([], total_env_steps=200, actor_threads=8), 0))
    assert max(row.get("inference_batch_size", 0) for row in metrics) > 1


@pytest.mark.parametrize("error", [ZeroDivisionError("the cause"), SystemExit("the cause")])
@pytest.mark.parametrize(
    ("owner", "method"), [(Numbered, "step"), (FrozenActor, "__call__"), (Learner, "learn")]
)
def test_an_error_in_any_thread_ends_the_run_with_it(monkeypatch, owner, method, error):
    original, calls = getattr(owner, method), itertools.count()

    def fails_once(*arguments):
        if next(calls) == 7:
            raise error
        return original(*arguments)

    monkeypatch.setattr(owner, method, fails_once)
    with pytest.raises(type(error)) as raised:
        run_to_the_end(PG(offline([], batch_episodes=2, max_episodes=2), 0))
    assert raised.value is error
    assert not threads()


def test_it_learns_and_goes_on_from_a_state_taken_while_it_ran():
    config = PGConfig(mode="offline", total_env_steps=15_000, actor_threads=2, batch_episodes=2)
    first, second = PG(config, 0), PG(config, 0)
    metrics = [first.update() for _ in range(10)]
    state = first.state_dict()
    first.close()
    assert not threads()

    second.load_state_dict(state)
    assert second.env_steps == first.env_steps
    metrics += run_to_the_end(second)

    assert sum(m["episode_length"] * m["new_episodes"] for m in metrics) == pytest.approx(
        second.env_steps
    )
    assert max(row["episode_return"] for row in metrics) > 150
    assert not PG.reproducible(config) and not second.exact_resume


STUCK = """
import threading, gymnasium
from rlharness_trainers.pg import PG, PGConfig

class Stuck(gymnasium.Wrapper):
    def step(self, action):
        print("stuck", flush=True)
        threading.Event().wait()

forgotten = PG(PGConfig(mode="offline"), 0)
forgotten.update()
PG(PGConfig(mode="offline", actor_threads=1, wrappers=("__main__:Stuck",)), 0).update()
"""


def test_ctrl_c_ends_a_process_with_a_stuck_environment_and_an_unclosed_trainer():
    def default_interrupt():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, "-c", STUCK], preexec_fn=default_interrupt, **pipes)
    try:
        assert process.stdout.readline() == "stuck\n"
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    finally:
        process.kill()
    assert errors.rstrip().endswith("KeyboardInterrupt")
    assert process.returncode == -signal.SIGINT
