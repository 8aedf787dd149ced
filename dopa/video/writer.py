"""Writing frames to an MP4 or a GIF, one at a time."""

import fractions
import os
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from dopa.errors import DopaError
from dopa.files import PARTIAL_SUFFIX

_CODECS = {"mp4": ("libx264", "yuv420p", {"preset": "veryfast"}), "gif": ("gif", "pal8", {})}
_FRAMES_BEFORE_PALETTE = 30  # many Atari games start in other colours
_FASTEST_GIF = 50  # frames a second; browsers slow down anything faster


class VideoWriter:
    """The file appears at `finish`, so that a failure leaves an earlier one as it was."""

    def __init__(self, path: str | os.PathLike[str], frames_per_second: float) -> None:
        self._path = Path(path).expanduser()
        self._format = self._path.suffix.lower().removeprefix(".")
        if self._format not in _CODECS or self._path.is_dir():
            raise DopaError(f"{self._path} is no name for a video. End it in .mp4 or .gif.")
        self._partial = self._path.with_name(self._path.name + PARTIAL_SUFFIX)
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._partial.open("wb")
        except OSError as error:
            raise DopaError(f"Cannot write {self._path}: {error.strerror}.") from None
        if self._format == "gif":
            frames_per_second = min(frames_per_second, _FASTEST_GIF)
        self._container = av.open(self._file, "w", format=self._format)
        codec, pixel_format, options = _CODECS[self._format]
        rate = fractions.Fraction(frames_per_second).limit_denominator(100)
        self._stream: Any = self._container.add_stream(codec, rate, options, pix_fmt=pixel_format)
        self._palette: Image.Image | None = None
        self._waiting: list[np.ndarray] = []
        self._frames = 0

    def write(self, picture: np.ndarray) -> None:
        """`picture` is RGB bytes, with even sides."""
        self._waiting.append(picture)
        if self._frames or len(self._waiting) == _FRAMES_BEFORE_PALETTE:
            self._encode_waiting()

    def finish(self) -> None:
        self._encode_waiting()
        self._container.mux(self._stream.encode())
        self._container.close()
        self._file.close()
        self._partial.replace(self._path)

    def close(self) -> None:
        self._container.close()
        self._file.close()
        self._partial.unlink(missing_ok=True)

    def _encode_waiting(self) -> None:
        for picture in self._waiting:
            if self._frames == 0:
                codec = self._stream.codec_context
                codec.height, codec.width = picture.shape[:2]
            if self._format == "gif":
                frame = self._indexed(picture)
            else:
                frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, self._frames = self._frames, self._frames + 1
            self._container.mux(self._stream.encode(frame))
        self._waiting.clear()

    def _indexed(self, picture: np.ndarray) -> av.VideoFrame:
        """With one palette throughout, a GIF stores only what changes from frame to frame."""
        if self._palette is None:
            self._palette = _palette_for(self._waiting[-1])
        indexed = Image.fromarray(picture).quantize(palette=self._palette, dither=Image.Dither.NONE)
        argb = np.zeros((256, 4), np.uint8)  # the last stays transparent, for "as before"
        colours = np.reshape(self._palette.getpalette() or [], (-1, 3))
        argb[: len(colours), 0], argb[: len(colours), 1:] = 255, colours
        planes: Any = np.asarray(indexed), argb
        return av.VideoFrame.from_ndarray(planes, format="pal8")


def _palette_for(picture: np.ndarray) -> Image.Image:
    """The picture's main colours, and a cube of others for whatever appears later."""
    colours, counts = np.unique(picture.reshape(-1, 3), axis=0, return_counts=True)
    cube = 51 * np.indices((6, 6, 6)).reshape(3, -1).T
    palette = Image.new("P", (1, 1))
    palette.putpalette(np.concatenate([colours[np.argsort(-counts)[:39]], cube]).ravel().tolist())
    return palette
