"""A trainer's state as bytes that load without running code, and a digest of its parameters.

A trainer that uses torch gets a file that `torch.load(weights_only=True)` reads. Any other gets
JSON, so that its workers never import torch. What those cannot hold is stored as a tagged table.
"""

import base64
import hashlib
import io
import json
import math
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from rlharness_core.records.errors import UsageError
from rlharness_core.records.file_set import MAX_BYTES_IN_MEMORY
from rlharness_core.records.format_version import check_stamp, stamp
from rlharness_core.records.snapshot import JSON_FILE, TORCH_FILE, checkpoint_file_name

CHECKPOINT_VERSION = 1
_TAG = "__rlharness__"


def is_large(state: Mapping[str, Any]) -> bool:
    """Whether a `state_dict` should be saved with `write_checkpoint`."""
    sizes = (len(x) if isinstance(x, bytes) else getattr(x, "nbytes", 0) for x in _leaves(state))
    return sum(sizes) > MAX_BYTES_IN_MEMORY


def dump_checkpoint(state: Mapping[str, Any]) -> bytes:
    """Encode a `state_dict`. An entry that is not data is a `TypeError` that names it."""
    buffer = io.BytesIO()
    _write(state, buffer)
    return buffer.getvalue()


def write_checkpoint(state: Mapping[str, Any], folder: Path) -> None:
    """The same encoding, as a file in the folder."""
    with (folder / (TORCH_FILE if _has_tensors(state) else JSON_FILE)).open("wb") as stream:
        _write(state, stream)


def _write(state: Mapping[str, Any], stream: BinaryIO) -> None:
    stored = {**stamp("checkpoint", CHECKPOINT_VERSION), "state": _encode(state, "state_dict()")}
    if _has_tensors(state):
        sys.modules["torch"].save(stored, stream)
    else:
        stream.write(json.dumps(stored).encode())


def _has_tensors(state: Mapping[str, Any]) -> bool:
    return any(map(_is_tensor, _leaves(state)))


def load_checkpoint(checkpoint: bytes | Path) -> dict[str, Any]:
    """The inverse of `dump_checkpoint` and of `write_checkpoint`."""
    try:
        with (
            checkpoint.open("rb")
            if isinstance(checkpoint, Path)
            else io.BytesIO(checkpoint) as stream
        ):
            name = checkpoint_file_name(stream.read(1))
            stream.seek(0)
            if name == JSON_FILE:
                stored = json.load(stream)
            else:
                import torch

                stored = torch.load(stream, weights_only=True)
    except Exception as error:
        raise UsageError(
            f"the checkpoint is damaged or holds more than data ({type(error).__name__}); "
            "run the seed again"
        ) from error
    check_stamp(stored, "checkpoint", CHECKPOINT_VERSION)
    state: dict[str, Any] = _decode(stored["state"])
    return state


def fingerprint(state: Mapping[str, Any]) -> str:
    """A digest of the parameters' values, types and shapes in their order, without their names."""
    digest = hashlib.sha256()
    for leaf in _parameters(state):
        if _is_tensor(leaf):
            digest.update(f"{leaf.dtype}{tuple(leaf.shape)}".encode())
            flat = leaf.detach().cpu().contiguous().reshape(-1).clone()
            digest.update(flat.view(sys.modules["torch"].uint8).numpy().tobytes())
        elif isinstance(leaf, np.ndarray):
            digest.update(f"{leaf.dtype}{leaf.shape}".encode() + leaf.tobytes())
        else:
            digest.update(f"{leaf.item() if isinstance(leaf, np.generic) else leaf!r},".encode())
    return digest.hexdigest()[:32]


def has_diverged(state: Mapping[str, Any]) -> bool:
    """Whether a parameter is NaN or infinite.

    Without an entry `parameters` only NaN counts: other state may well start at infinity.
    """
    for leaf in _parameters(state):
        if _is_tensor(leaf):
            nan, infinite = leaf.isnan().any(), leaf.isinf().any()
        elif isinstance(leaf, np.ndarray | np.floating) and leaf.dtype.kind == "f":
            nan, infinite = np.isnan(leaf).any(), np.isinf(leaf).any()
        else:
            nan = isinstance(leaf, float) and math.isnan(leaf)
            infinite = isinstance(leaf, float) and math.isinf(leaf)
        if nan or (infinite and "parameters" in state):
            return True
    return False


def _parameters(state: Mapping[str, Any]) -> list[Any]:
    """The entry `parameters`, or else all tensors, or else everything."""
    if "parameters" in state:
        return list(_leaves(state["parameters"]))
    leaves = list(_leaves(state))
    return [leaf for leaf in leaves if _is_tensor(leaf)] or leaves


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple | deque):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value


def _encode(value: Any, place: str) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if _is_tensor(value):
        # A view would drag its whole storage, with every other seed in it, into the file.
        return value.detach().cpu().clone()
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return {_TAG: kind, "data": base64.b64encode(buffer.getvalue()).decode()}
    if isinstance(value, bytes):
        return {_TAG: "bytes", "data": base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        entries = {key: _encode(item, f"{place}[{key!r}]") for key, item in value.items()}
        if all(type(key) is str and key != _TAG for key in entries):
            return entries
        return {_TAG: "dict", "data": [[_encode(key, place), entries[key]] for key in entries]}
    if isinstance(value, list | tuple | deque):
        items = [_encode(item, place) for item in value]
        if isinstance(value, deque):
            return {_TAG: "deque", "data": items, "maxlen": value.maxlen}
        return items if isinstance(value, list) else {_TAG: "tuple", "data": items}
    raise TypeError(
        f"{place} holds a {type(value).__name__}, which a checkpoint cannot store; "
        "use tensors, arrays, numbers, text, lists and dicts"
    )


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    match value.get(_TAG):
        case None:
            return {key: _decode(item) for key, item in value.items()}
        case "dict":
            return dict(_decode(value["data"]))
        case "tuple":
            return tuple(_decode(value["data"]))
        case "deque":
            return deque(_decode(value["data"]), value["maxlen"])
        case "bytes":
            return base64.b64decode(value["data"])
        case kind:
            array = np.load(io.BytesIO(base64.b64decode(value["data"])), allow_pickle=False)
            return array if kind == "array" else array[()]
