"""The state with which each seed of a group scored best, in files of the worker's own."""

import math
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlharness_core.records.histories import EVAL_RETURN, unpack_curves
from rlharness_core.records.snapshot import BEST_FOLDER, Snapshot
from rlharness_core.running.checkpoints import write_checkpoint


class BestCheckpoints:
    """Seeds are known by their index in the group. Of equal scores, the later one counts."""

    def __init__(self) -> None:
        self._scores: dict[int, float] = {}
        self._folders: dict[int, Path] = {}

    def go_on_from(self, index: int, start: Snapshot) -> None:
        if curve := unpack_curves(start.history).get(EVAL_RETURN):
            scores = curve.values[curve.env_steps <= start.checkpoint_env_steps]
            self._scores[index] = np.nanmax(scores, initial=-math.inf)
        if start.file_set and (kept := start.file_set.folder / BEST_FOLDER).exists():
            shutil.copytree(kept, self._new_folder(index), dirs_exist_ok=True)

    def is_beaten(self, index: int, score: float) -> bool:
        return score >= self._scores.get(index, -math.inf)

    def keep(self, index: int, score: float, state: Mapping[str, Any]) -> None:
        self._scores[index] = score
        write_checkpoint(state, self._new_folder(index))

    def folder(self, index: int) -> Path | None:
        return self._folders.get(index)

    def close(self) -> None:
        for folder in self._folders.values():
            shutil.rmtree(folder)

    def _new_folder(self, index: int) -> Path:
        if earlier := self._folders.get(index):
            shutil.rmtree(earlier)
        self._folders[index] = Path(tempfile.mkdtemp())
        return self._folders[index]
