"""What other tools call the step, the return and the run. Case and punctuation do not matter."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TypeVar

from rlharness_core.records.histories import EPISODE_RETURN, EVAL_RETURN, RunHistory

T = TypeVar("T")

STEP_AXIS = "step_axis"
"""The config key that names a run's axis, present only if that is not environment steps."""

FINAL_SCORES = "final scores"
"""The axis of a run of which only the final score is known."""
ENV_STEP_AXIS, OPTIMIZER_STEPS, TRAINING_STEPS = "env steps", "optimizer steps", "training steps"
TOTAL_FRAMES = "counters/total_frames"
"""TorchRL logs environment steps under this name, and every metric against its iterations."""

# In each list the best name comes first.
ENV_STEPS = (
    "env_steps",
    "env_step",
    "environment_steps",
    "total_env_steps",
    "time/total_timesteps",
    "total_timesteps",
    "misc/total_timesteps",
    "num_timesteps",
    "num_env_steps_sampled_lifetime",
    "timesteps_total",
    "TotalEnvInteracts",
    TOTAL_FRAMES,
    "total_frames",
    "exploration/num steps total",
    "expl/num steps total",
    "Number of env steps total",
    "total/steps",
    "global_step",
    "global_steps",
    "train/global_step",
    "training/global_step",
    "total_steps",
    "timesteps",
    "timestep",
    "step",
    "steps",
    "frames",
    "frame",
)
SURE_ENV_STEPS = ENV_STEPS[: ENV_STEPS.index("timestep")]
"""Without the short names, which may as well count the steps of one episode."""
EPISODE_LENGTHS = ("episode_length", "episodic_length", "ep_len", "length", "l")
OTHER_COUNTERS = ("_step", "iteration", "iter", "update", "episode", "episodes", "epoch")
CLOCKS = ("wall_time", "timestamp", "runtime")

RETURNS = {
    EPISODE_RETURN: (
        EPISODE_RETURN,
        "rollout/ep_rew_mean",
        "charts/episodic_return",
        "charts/avg_episodic_return",
        "training/returns_stat/mean",
        "train/returns_stat/mean",
        "env_runners/episode_return_mean",
        "critic/score/mean",
        "objective/scores",
        "train/objective/scores",
        "AverageEpRet",
        "ray/tune/env_runners/episode_return_mean",
        "ray/tune/episode_reward_mean",
        "collection/reward/episode_reward_mean",
        "exploration/Average Returns",
        "expl/Average Returns",
        "rollout/return",
        "train/episode_return",
        "train/episode_reward",
        "train/return",
        "train/reward",
        "episode_returns",
        "episode_return_mean",
        "episode_reward_mean",
        "mean_episode_return",
        "mean_episode_reward",
        "episodic_return",
        "episodic_reward",
        "episode_reward",
        "ep_rew_mean",
        "ep_return",
        "ep_reward",
        "mean_return",
        "avg_return",
        "average_return",
        "return",
        "returns",
        "total_reward",
        "mean_reward",
        "avg_reward",
        "average_reward",
        "reward",
        "rewards",
        "score",
        "r",
        "average_episode_return",
        "final_return",
        "final_reward",
        "final_score",
    ),
    EVAL_RETURN: (
        EVAL_RETURN,
        "eval/mean_reward",
        "eval/episodic_return",
        "eval/episode_return",
        "eval/episode_reward",
        "eval/reward",
        "evaluation/env_runners/episode_return_mean",
        "test/returns_stat/mean",
        "test/episode_return",
        "test/return",
        "test/reward",
        "AverageTestEpRet",
        "average_test_episode_return",
        "evaluation/Average Returns",
        "eval/Average Returns",
        "evaluation/episode_reward_mean",
        "eval/reward/episode_reward_mean",
        "eval/return",
    ),
}

SUCCESS = ("success", "success_rate", "episode_success", "eval/success_rate", "is_success")
RUNS = ("run_id", "run_name", "run")
SEEDS = ("seed",)
ENVS = ("env_id", "env_name", "env", "environment", "gym_id")
TASKS = ("task", "task_name", "task_id", "game", "scenario", "map_name", "benchmark")
DOMAINS = ("domain", "domain_name")
ALGORITHMS = ("algorithm", "algo", "alg", "agent", "agent_name", "method")
VARIANTS = (*ALGORITHMS, "variant", "group", "model", "condition")
PHASES = ("phase", "split", "mode")
METRIC_NAMES = ("metric", "metric_name", "key", "tag", "variable")

_AXIS_OF_COLUMN = {
    "_step": "logging steps",
    "iteration": "iterations",
    "iter": "iterations",
    "update": "updates",
    "episode": "episodes",
    "epoch": "epochs",
}


@lru_cache(maxsize=10_000)
def key(name: str) -> str:
    """`Episode Return` and `episode_return` are one name; `_step` and `step` are two."""
    name = unicodedata.normalize("NFKC", name).strip().lower()
    return ("_" if name == "_step" else "") + re.sub(r"[\W_]+", "", name)


def find(wanted: Iterable[str], names: Iterable[str]) -> str | None:
    """The member of `names` that matches the earliest of `wanted`."""
    by_key = {key(name): name for name in reversed(list(names))}
    return next((by_key[key(name)] for name in wanted if key(name) in by_key), None)


@lru_cache(maxsize=10_000)
def is_return(name: str) -> bool:
    """Whether some tool logs a training or an evaluation return under this name."""
    return any(find(aliases, [name]) for aliases in RETURNS.values())


def with_standard_names(metrics: Mapping[str, T]) -> dict[str, T]:
    """The metrics, with their returns also under `episode_return` and `eval_return`."""
    named = dict(metrics)
    for standard, aliases in RETURNS.items():
        found = find(aliases, metrics)
        if found is not None and standard not in metrics:
            named[standard] = metrics[found]
    return named


def axis_of(runs: Iterable[RunHistory]) -> str:
    """What the runs' steps count, in the plural: `env steps`, unless some run's log shows more."""
    for run in runs:
        if column := run.config.get(STEP_AXIS):
            return _AXIS_OF_COLUMN.get(key(str(column)), str(column))
        if _is_hugging_faces(run):
            return OPTIMIZER_STEPS
        if "critic/score/mean" in run.curves:  # verl's
            return TRAINING_STEPS
    return ENV_STEP_AXIS


def _is_hugging_faces(run: RunHistory) -> bool:
    """Its Trainer logs these three, and unlike an RL loop it counts epochs in fractions."""
    for prefix in ("", "train/"):
        if all(prefix + name in run.curves for name in ("epoch", "learning_rate", "grad_norm")):
            return bool((run.curves[f"{prefix}epoch"].values % 1).any())
    return False
