"""The `evaluations.npz` of Stable-Baselines3's EvalCallback: a row of episodes for each step."""

import zipfile
from pathlib import Path

import numpy as np

from rlharness_core.logs.log import Log, NotALogError, Points, ReadOptions
from rlharness_core.records.errors import UsageError

FILE_NAME = "evaluations.npz"
_METRICS = {
    "results": "eval/mean_reward",
    "ep_lengths": "eval/mean_ep_length",
    "successes": "eval/success_rate",
}


def read_evaluations(path: Path, most_bytes: int, reading: ReadOptions) -> Log:
    """The means over each evaluation's episodes, named as Stable-Baselines3's logger names them."""
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked_bytes = sum(entry.file_size for entry in archive.infolist())
        if unpacked_bytes > most_bytes:
            raise ValueError(f"it unpacks to over {most_bytes:,} bytes")
        with np.load(path, allow_pickle=False) as arrays:
            env_steps = arrays["timesteps"].astype(np.int64).reshape(-1)
            logged = {key: arrays[key] for key in _METRICS if key in arrays and arrays[key].size}
        means = {}
        for key, rows in logged.items():
            problem = f"`{key}` does not have one row for each of {len(env_steps)} evaluations"
            if rows.shape[:1] == env_steps.shape:
                means[_METRICS[key]] = rows.astype(np.float64).reshape(len(rows), -1).mean(axis=1)
            elif key == "successes":  # An evaluation in which no episode tells of any gets no row.
                reading.note(path, f"{problem}: left out")
            else:
                raise ValueError(problem)
    except KeyError:
        raise NotALogError(f"{path}: it has no array `timesteps`") from None
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path}: cannot be read ({error}); copy it again, or remove it") from None
    sessions = np.zeros_like(env_steps)
    return Log(path, "evaluations", {n: Points(env_steps, v, sessions) for n, v in means.items()})
