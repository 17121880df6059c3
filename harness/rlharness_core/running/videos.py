"""Encode frames as they come, so that a long film never has to fit in memory."""

import contextlib
import importlib.util
from pathlib import Path
from typing import Any

from rlharness_core.records.errors import UsageError
from rlharness_core.records.text import listed
from rlharness_core.running.stored_policies import Frame

_ENCODINGS: dict[str, dict[str, Any]] = {
    ".mp4": {"codec": "libx264"},
    ".gif": {"codec": "gif", "pix_fmt_out": "rgb8", "quality": None},
}


def check_video_path(path: Path) -> None:
    if path.suffix.lower() not in _ENCODINGS:
        raise UsageError(f"--video takes a file that ends in {listed(_ENCODINGS, 9, 'or')}")
    if not path.parent.is_dir() or path.is_dir():
        raise UsageError(f"cannot write {path}; name a file in a folder that exists")
    if importlib.util.find_spec("imageio_ffmpeg") is None:
        raise UsageError("--video needs an encoder: pip install imageio-ffmpeg")


class Video(contextlib.ExitStack):
    """The file is whole once the context has been left."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._encoder: Any = None

    def add(self, frame: Frame) -> None:
        if self._encoder is None:
            import imageio_ffmpeg

            self._encoder = imageio_ffmpeg.write_frames(
                str(self._path),
                (frame.width, frame.height),
                fps=frame.per_second,
                macro_block_size=2,  # H.264 needs an even width and height.
                ffmpeg_log_level="error",
                **_ENCODINGS[self._path.suffix.lower()],
            )
            self._encoder.send(None)
            self.callback(self._encoder.close)
        self._encoder.send(frame.pixels)
