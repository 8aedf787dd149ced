"""Writing frames to an MP4 or a GIF, one at a time."""

import importlib.util
import os
from pathlib import Path

import numpy as np

from dopa.errors import DopaError
from dopa.files import PARTIAL_SUFFIX
from dopa.video import encoders


class VideoWriter:
    """The file appears at `finish`, so that a failure leaves an earlier one as it was.

    An MP4 is H.264 with the `video` extra, and otherwise AV1.
    """

    def __init__(self, path: str | os.PathLike[str], frames_per_second: float) -> None:
        self._path = Path(path).expanduser()
        suffix = self._path.suffix.lower()
        if suffix not in (".mp4", ".gif") or self._path.is_dir():
            raise DopaError(f"{self._path} is no name for a video. End it in .mp4 or .gif.")
        self._partial = self._path.with_name(self._path.name + PARTIAL_SUFFIX)
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._partial.open("wb")
        except OSError as error:
            raise DopaError(f"Cannot write {self._path}: {error.strerror}.") from None
        mp4 = encoders.H264 if importlib.util.find_spec("av") else encoders.AV1
        create = encoders.Gif if suffix == ".gif" else mp4
        self._encoder: encoders.Encoder = create(self._file, frames_per_second)

    def write(self, picture: np.ndarray) -> None:
        """`picture` is RGB bytes, with even sides."""
        self._encoder.add(picture)

    def finish(self) -> None:
        self._encoder.finish()
        self._file.close()
        self._partial.replace(self._path)

    def close(self) -> None:
        self._encoder.close()
        self._file.close()
        self._partial.unlink(missing_ok=True)
