"""Read a stored state, and check that it fits the trainer that is to load it."""

import hashlib
import io
from pathlib import Path
from typing import Any

import torch

from rlharness_trainers.arrays import Array
from rlharness_trainers.state_versions import check_version

STATE_VERSION = 1
_FILE_VERSION = 1


def as_tensors(arrays: dict[str, Array]) -> dict[str, torch.Tensor]:
    """The form that `torch.load` reads back by itself, without running code from the file."""
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def as_arrays(tensors: dict[str, torch.Tensor], prefix: str = "") -> dict[str, Array]:
    """The entries whose names start with `prefix`, without it."""
    return {
        name.removeprefix(prefix): tensor.numpy()
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }


def read_checkpoint(path: str) -> tuple[dict[str, Any], str]:
    """The state in a run's checkpoint file, and a digest of the file."""
    try:
        data = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise ValueError(f"{error.strerror}; give the path of a run's checkpoint.pt") from error
    try:
        stored = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        version, state = int(stored["version"]), dict(stored["state"])
    except Exception as error:
        raise ValueError("it is damaged, or is not the checkpoint.pt of a run") from error
    check_version(version, _FILE_VERSION)
    return state, hashlib.sha256(data).hexdigest()


def check_state(state: dict[str, Any], *, like: dict[str, Any]) -> None:
    """Refuse a state from another trainer, a later release or other networks."""
    if "ppo_version" not in state:
        raise ValueError("it was not saved by PPO")
    check_version(state["ppo_version"], STATE_VERSION)
    theirs, ours = (
        {name: list(tensor.shape) for name, tensor in one["parameters"].items()}
        for one in (state, like)
    )
    for name in ours | theirs:
        if theirs.get(name) != ours.get(name):
            raise ValueError(
                f"its {name} is {theirs.get(name, 'absent')}, but this run's is "
                f"{ours.get(name, 'absent')}; use the same spaces, hidden_sizes, actor and critic"
            )
    for key, value in like["model_settings"].items():
        if state["model_settings"][key] != value:
            saved = str(state["model_settings"][key]).lower()
            raise ValueError(f"it was trained with {key} = {saved}; set the same")
